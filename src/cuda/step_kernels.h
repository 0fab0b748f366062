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

/// The kernel that runs a step and the next one.
struct PairKernel {
  /// Nothing if there can be none.
  static std::optional<PairKernel> of(const plan::Plan& plan, int first, const Target& target);

  /// Whether it pays at these sizes, and the two steps' memory lies apart.
  bool suits(const plan::Binding& binding, const Target& target) const;

  std::span<const plan::Step> steps;
  std::array<Tile, 2> tiles;
  StepSource second;
  bool stores_first;
  std::string source, key;
};

}  // namespace octavo::cuda
