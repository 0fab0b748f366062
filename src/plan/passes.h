// The stages of make_plan, in its order.
#pragma once

#include "plan/plan.h"

namespace octavo::plan {

/// Gives a strided 8-bit Conv with very few channels, such as a network's stem, an input whose pixels each hold a
/// whole stride's block. The sums are the same.
void fold_narrow_inputs(ir::Graph& graph);

/// Merges Maps into their readers, and into the Conv or Reduce before them.
void fuse(ir::Graph& graph);

/// Multiplies out the per-channel constants in the epilogue of each integer sum, leaving as few FMAs as it can.
void fold_scales(ir::Graph& graph);

/// Places every value, so that views, Reshape and Concat are addressing, and adds copies where that cannot be.
/// Returns the values that need a step, in order.
std::vector<ir::ValueId> lay_out(Plan& plan);

/// The distance between pixels if `placement` suits a Conv as its input.
std::optional<int64_t> pixel_pitch(Plan& plan, const ir::Value& input, const Placement& placement);

/// Where the elements that `load` reads lie, along `axis_count` loop axes. What is not affine goes to `rest`.
Access locate(const ir::Expr& load, const Placement& source, int axis_count, ir::Expr& rest);

/// Dense strides with `innermost` moved last and given `inner_extent` elements.
Dims dense_strides(const Dims& shape, int innermost, const Dim& inner_extent);
Dims row_major(const Dims& shape);

Step make_step(Plan& plan, ir::ValueId id);

}  // namespace octavo::plan
