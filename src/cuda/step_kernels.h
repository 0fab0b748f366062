#pragma once

#include "cuda/compiler.h"
#include "cuda/source.h"
#include "cuda/tile_costs.h"

namespace octavo::cuda {

/// The kernels that could run one step.
class StepKernels {
 public:
  StepKernels(const plan::Plan& plan, const plan::Step& step, const Target& target);

  const StepSource source;
  const std::vector<Tile> tiles;

  /// The key of a tile's kernel.
  const std::string& key(int tile);
  /// The key under which a measured choice for these sizes is kept.
  std::string choice_key(const plan::Binding& binding);
  /// Positions in `tiles`: the measured choice, if `images` has one, and then the quickest by the cost model.
  std::vector<int> rank(const Workload& workload, const plan::Binding& binding, const KernelImages& images);

 private:
  const Target& target_;
  std::vector<std::string> keys_;
};

}  // namespace octavo::cuda
