#pragma once

#include "cuda/compiler.h"
#include "cuda/tiles.h"
#include "plan/backend.h"

namespace octavo::cuda {

constexpr plan::Options kPlanOptions{.fold_narrow_inputs = true, .has_half = true};

/// Overrides the cost model: picks one of a step's tiles, which come quickest first.
using TileChooser = std::function<Tile(const plan::Step& step, const std::vector<Tile>& ranked)>;

/// `images` are kernels compiled earlier; those for other GPUs or releases are ignored.
std::shared_ptr<plan::Backend> make_backend(int device, KernelImages images = {}, TileChooser choose = {});

/// Adds the kernels that run `plan` at these sizes on `target`. It needs NVRTC, but no GPU.
void precompile(const plan::Plan& plan, const plan::Binding& binding, const Target& target, KernelImages& images);

}  // namespace octavo::cuda
