#pragma once

#include "cuda/launch.h"
#include "plan/backend.h"

namespace octavo::cuda {

/// A step with everything bound but the addresses of inputs and outputs.
struct BoundStep {
  struct Open {
    int slot;
    const plan::Buffer* buffer;
    int64_t offset;  ///< in bytes
  };

  std::span<const plan::Step> steps;  ///< one, or a pair
  Launch launch;
  std::vector<Open> open;
  int64_t multiply_adds;
};

std::unique_ptr<plan::Runner> make_runner(const DeviceContext& context, std::vector<BoundStep> steps,
                                          const plan::Binding& binding, bool overlap);

}  // namespace octavo::cuda
