#include "cuda/kernel_store.h"

namespace octavo::cuda {

bool KernelStore::has(const std::string& source) {
  const std::scoped_lock lock(mutex_);
  return images_.contains(kernel_key(source, target_));
}

std::vector<KernelStore::Kernel> KernelStore::get(const std::vector<std::string>& sources,
                                                  const std::vector<Tile>& tiles) {
  const std::scoped_lock lock(mutex_);
  compile_missing(sources, target_, images_);
  std::vector<Kernel> kernels;
  for (int i = 0; i < count_of(sources); ++i) {
    const std::string key = kernel_key(sources[i], target_);
    if (!loaded_.contains(key)) loaded_.emplace(key, load(key, sources[i], tiles[i]));
    kernels.push_back(loaded_.at(key));
  }
  return kernels;
}

KernelStore::Kernel KernelStore::load(const std::string& key, const std::string& source, const Tile& tile) {
  const Driver& api = driver();
  Handle module = nullptr;
  if (api.cuModuleLoadData(&module, images_.at(key).data()) != 0) {
    // The engine may have been built with an NVRTC newer than this driver.
    images_.erase(key);
    compile_missing({source}, target_, images_);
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
