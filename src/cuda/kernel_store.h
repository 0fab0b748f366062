#pragma once

#include <functional>

#include "cuda/compiler.h"
#include "cuda/driver.h"
#include "cuda/tiles.h"

namespace octavo::cuda {

/// The kernels of one engine on one GPU, compiled and loaded on demand.
class KernelStore {
 public:
  struct Kernel {
    Owned module;  ///< whoever launches the kernel keeps this
    Handle function = nullptr;
    int resident_blocks = 0;  ///< that fit one multiprocessor
  };
  struct Request {
    std::string key;
    Tile tile;
    std::function<std::string()> source;
  };

  KernelStore(const DeviceContext& context, const Target& target, KernelImages images)
      : context_(context), target_(target), images_(std::move(images)) {}

  const KernelImages& images() const { return images_; }
  std::vector<Kernel> get(const std::vector<Request>& requests);

 private:
  // A model whose sizes are baked into its kernels asks for new ones without end.
  static constexpr std::size_t kMostKernels = 4096;

  Kernel load(const Request& request);
  void forget_unused();

  const DeviceContext& context_;
  Target target_;
  KernelImages images_;
  std::map<std::string, Kernel> loaded_;
};

}  // namespace octavo::cuda
