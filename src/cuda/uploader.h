#pragma once

#include <mutex>

#include "base/thread_pool.h"
#include "cuda/driver.h"
#include "octavo/tensor.h"

namespace octavo::cuda {

/// Copies large tensors from the host. The driver would stage them on one thread, at a fraction of the bus's speed.
class Uploader {
 public:
  static constexpr std::size_t kLeastBytes = 4 << 20;

  explicit Uploader(const DeviceContext& context) : context_(context) {}

  /// The bytes are on the device when this returns.
  void upload(const Tensor& to, const Tensor& from);

 private:
  struct Lane {
    Owned pinned, stream;
  };

  const DeviceContext& context_;
  std::mutex mutex_;
  std::optional<ThreadPool> pool_;
  std::vector<Lane> lanes_;  // by worker
};

}  // namespace octavo::cuda
