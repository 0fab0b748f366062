// The C++ column of bench/interfaces.py, which prepares the current folder: time_feature FEATURE DEVICE
#include <octavo/octavo.h>

#include <chrono>
#include <iostream>

int main(int argc, char** argv) try {  // NOLINT(bugprone-exception-escape)
  if (argc != 3) throw octavo::Error("usage: time_feature FEATURE DEVICE");
  octavo::BuildOptions fp32;
  fp32.device = octavo::Device::parse(argv[2]);
  octavo::BuildOptions fp16 = fp32, cached = fp32;
  fp16.precision = octavo::Precision::FP16;
  cached.precision = octavo::Precision::INT8;
  cached.max_error.reset();
  cached.cache = "m.cache";
  octavo::BuildOptions calibrated = cached;
  calibrated.input_files = {"samples.npz"};
  octavo::CompareOptions comparing;
  comparing.device = fp32.device;
  comparing.input_files = {"x.npz"};

  const octavo::Tensors x = octavo::load_tensors("x.npz");
  const octavo::Engine engine = octavo::load("m.engine", fp32);
  const std::map<std::string, std::function<void()>> features = {
      {"fp32", [&] { octavo::build("m.onnx", fp32).save("new.engine"); }},
      {"fp16", [&] { octavo::build("m.onnx", fp16).save("new.engine"); }},
      {"calibrate", [&] { octavo::build("m.onnx", calibrated).save("new.engine"); }},
      {"cached", [&] { octavo::build("m.onnx", cached).save("new.engine"); }},
      {"start", [&] { octavo::load("m.engine", fp32).run(x); }},
      {"run", [&] { engine.run(x); }},
      {"compare", [&] { octavo::compare("m.onnx", "m.engine", comparing); }},
      {"export", [&] { octavo::load("m.engine", fp32).export_onnx("q.onnx"); }},
      {"inspect", [&] { octavo::inspect("m.engine"); }}};

  using Clock = std::chrono::steady_clock;
  std::chrono::duration<double, std::milli> least = std::chrono::hours(1);
  for (const auto end = Clock::now() + std::chrono::seconds(1); Clock::now() < end;) {
    const auto start = Clock::now();
    features.at(argv[1])();
    least = std::min<decltype(least)>(least, Clock::now() - start);
  }
  std::cout << least.count() << '\n';
  return 0;
} catch (const octavo::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
