#include "engine/devices.h"

#include "cpu/backend.h"
#include "cuda/backend.h"

namespace octavo::engine {
namespace {

std::string problem_with(int index, const EngineFile* file) {
  if (std::string problem = cuda::problem_with_device(index); !problem.empty()) return problem;
  const std::string prefix = cuda::Target::of_device(index).name() + "/";
  const bool has_kernels = file != nullptr && std::ranges::any_of(file->kernels, [&](const auto& kernel) {
                             return kernel.first.starts_with(prefix);
                           });
  return has_kernels ? "" : cuda::problem_with_compiler();
}

}  // namespace

Device choose_device(const LoadOptions& options, const EngineFile* file) {
  constexpr int kMostThreads = 1024;
  if (options.threads < 0 || options.threads > kMostThreads)
    fail("cannot use {} threads; give 1 to {}", options.threads, kMostThreads);
  if (options.device && !options.device->is_cuda()) return Device::cpu();
  const Device gpu = options.device ? *options.device : Device::cuda(cuda::current_device());
  const std::string problem = problem_with(gpu.index, file);
  if (problem.empty()) return gpu;
  constexpr std::string_view kRemedy = "use --device cpu (device=\"cpu\" in Python) to run on the CPU";
  if (options.device) fail("cannot use {}: {}; {}", gpu.name(), problem, kRemedy);
  if (file != nullptr && file->built_for_gpu) fail("the engine was built for a GPU, but {}; {}", problem, kRemedy);
  if (options.log) options.log(fmt::format("no usable GPU: {}", problem));
  return Device::cpu();
}

std::shared_ptr<plan::Backend> make_backend(Device device, int threads, const cuda::KernelImages& kernels) {
  return device.is_cuda() ? cuda::make_backend(device.index, kernels) : cpu::make_backend(threads);
}

void log_device(const LoadOptions& options, const plan::Backend& backend) {
  if (options.log) options.log(fmt::format("device: {} ({})", backend.device().name(), backend.description()));
}

}  // namespace octavo::engine
