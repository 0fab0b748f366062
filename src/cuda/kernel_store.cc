#include "cuda/kernel_store.h"

namespace octavo::cuda {

std::vector<KernelStore::Kernel> KernelStore::get(const std::vector<Request>& requests) {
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

KernelStore::Kernel KernelStore::load(const Request& request) {
  const auto& [key, tile, source] = request;
  const Driver& api = driver();
  Handle module = nullptr;
  if (api.cuModuleLoadData(&module, images_.at(key).data()) != 0) {
    // The engine may have been built with an NVRTC newer than this driver.
    images_.erase(key);
    compile_missing({source()}, target_, images_);
    check(api.cuModuleLoadData(&module, images_.at(key).data()), "loading a kernel");
  }
  modules_.push_back(context_.own(module, api.cuModuleUnload));
  Kernel kernel;
  check(api.cuModuleGetFunction(&kernel.function, module, "octavo_step"), "loading a kernel");
  check(api.cuFuncSetAttribute(kernel.function, kMaxDynamicSharedBytes, tile.shared_bytes), "loading a kernel");
  check(api.cuOccupancyMaxActiveBlocksPerMultiprocessor(&kernel.resident_blocks, kernel.function, tile.threads,
                                                        tile.shared_bytes),
        "loading a kernel");
  return kernel;
}

}  // namespace octavo::cuda
