#pragma once

#include "cuda/compiler.h"
#include "cuda/tile_costs.h"
#include "plan/backend.h"

namespace octavo::cuda {

constexpr plan::Options kPlanOptions{.fold_narrow_inputs = true, .has_half = true, .runs_side_by_side = true};

/// Overrides the cost model: picks one of a step's tiles, which come quickest first.
struct Choice {
  const plan::Step& step;
  const Workload& workload;
  std::vector<Tile> ranked;
  /// Among the images, this key may give the `text` of the tile to use.
  std::string key;
};
using TileChooser = std::function<Tile(const Choice&)>;

/// `images` are kernels compiled earlier; those for other GPUs or releases are ignored.
std::shared_ptr<plan::Backend> make_backend(int device, KernelImages images = {}, TileChooser choose = {});

/// Adds the kernels that run `plan` at these sizes on `target`. It needs NVRTC, but no GPU.
void precompile(const plan::Plan& plan, const plan::Binding& binding, const Target& target, KernelImages& images,
                int ranks = 1);

}  // namespace octavo::cuda
