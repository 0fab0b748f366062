#include "cuda/kernel_store.h"

#include "base/error.h"

namespace octavo::cuda {

std::vector<KernelStore::Kernel> KernelStore::get(const std::vector<Request>& requests) {
  if (loaded_.size() > kMostKernels && problem_with_compiler().empty()) forget_unused();
  std::vector<std::string> missing;
  for (const Request& request : requests) {
    if (!images_.contains(request.key)) missing.push_back(request.source());
  }
  compile_missing(missing, target_, images_);
  std::vector<Kernel> kernels;
  for (const Request& request : requests) {
    if (!loaded_.contains(request.key)) loaded_.emplace(request.key, load(request));
    kernels.push_back(loaded_.at(request.key));
  }
  return kernels;
}

void KernelStore::forget_unused() {
  std::erase_if(loaded_, [&](const auto& entry) {
    return entry.second.module.use_count() == 1 && images_.erase(entry.first) > 0;
  });
}

KernelStore::Kernel KernelStore::load(const Request& request) {
  const auto& [key, tile, source] = request;
  const Driver& api = driver();
  Handle module = nullptr;
  if (const Status status = api.cuModuleLoadData(&module, images_.at(key).data()); status != 0) {
    if (status == kOutOfMemory) check(status, "loading a kernel");
    // The engine may have been built with an NVRTC newer than this driver.
    if (const std::string problem = problem_with_compiler(); !problem.empty()) {
      fail("this driver cannot load the engine's kernels, which need version {} or later; upgrade it. Otherwise: {}",
           oldest_driver_for(key, images_.at(key)), problem);
    }
    images_.erase(key);
    compile_missing({source()}, target_, images_);
    check(api.cuModuleLoadData(&module, images_.at(key).data()), "loading a kernel");
  }
  Kernel kernel{context_.own(module, api.cuModuleUnload)};
  check(api.cuModuleGetFunction(&kernel.function, module, "octavo_step"), "loading a kernel");
  check(api.cuFuncSetAttribute(kernel.function, kMaxDynamicSharedBytes, tile.shared_bytes), "loading a kernel");
  check(api.cuOccupancyMaxActiveBlocksPerMultiprocessor(&kernel.resident_blocks, kernel.function, tile.threads,
                                                        tile.shared_bytes),
        "loading a kernel");
  return kernel;
}

}  // namespace octavo::cuda
