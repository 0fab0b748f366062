#pragma once

#include <mutex>

#include "cuda/compiler.h"
#include "cuda/driver.h"
#include "cuda/tiles.h"

namespace octavo::cuda {

/// The kernels of one engine on one GPU, compiled and loaded on demand. Threads may share it.
class KernelStore {
 public:
  struct Kernel {
    Handle function = nullptr;
    int resident_blocks = 0;  ///< that fit one multiprocessor
  };

  KernelStore(const DeviceContext& context, const Target& target, KernelImages images)
      : context_(context), target_(target), images_(std::move(images)) {}

  bool has(const std::string& source);
  std::vector<Kernel> get(const std::vector<std::string>& sources, const std::vector<Tile>& tiles);

 private:
  Kernel load(const std::string& key, const std::string& source, const Tile& tile);

  const DeviceContext& context_;
  Target target_;
  std::mutex mutex_;
  KernelImages images_;
  std::map<std::string, Kernel> loaded_;
  std::vector<Owned> modules_;
};

}  // namespace octavo::cuda
