// Loads what examples/torch_hybrid.py saves, and runs it on one value in every pixel: run_module hybrid.ts 0.5 [cuda]
#include <ATen/ops/full.h>
#include <torch/csrc/jit/serialization/import.h>

#include <iostream>

int main(int argc, char** argv) try {
  if (argc < 3) throw std::invalid_argument("usage: run_module MODULE VALUE [DEVICE]");
  const c10::Device device(argc > 3 ? argv[3] : "cpu");
  torch::jit::Module module = torch::jit::load(argv[1], device);
  const at::Tensor image = at::full({1, 3, 64, 64}, std::stod(argv[2]), at::TensorOptions(device));
  std::cout << module.forward({image}).toTensor().sum().item<double>() << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
