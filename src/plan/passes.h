// The stages of make_plan, in its order.
#pragma once

#include "plan/plan.h"

namespace octavo::plan {

/// Of one program. It bounds the registers and the compile time of a kernel.
constexpr int kMaxLines = 400;
/// Of a Conv's input and result.
constexpr int kChannelAxis = 1;
/// Passes follow no longer a chain of views, Reshapes and Concats.
constexpr int kLongestMoves = 64;

/// The values of an expression as [1, channels], if it depends on the channel alone.
std::optional<Tensor> by_channel(const ir::Graph& graph, const ir::Expr& root, const Dim& channels);

/// Gives a strided 8-bit or FP16 Conv with very few channels, such as a network's stem, an input whose pixels each hold
/// a whole stride's block. The sums are the same. Other FP16 inputs are filled up to whole pieces of 16 bytes.
void fold_narrow_inputs(ir::Graph& graph);

/// Has the readers of Maps and Reshapes that are alike read the first of them.
void share_duplicates(ir::Graph& graph);

/// Merges Maps into their readers, and into the Conv or Reduce before them.
void fuse(ir::Graph& graph);

/// If `reader` reads each element of the load's source exactly once, its index in terms of the source's.
std::optional<ir::Index> inverse_index(ir::Graph& graph, const ir::Value& reader, const ir::Expr& load);

/// Moves Maps back past Reshape, Concat and pixel shuffles, to where `fuse` makes them epilogues. Says if it moved any.
bool hoist_maps(ir::Graph& graph);

/// Gives GELU and SiLU quicker forms, once each is one expression.
void simplify_activations(ir::Graph& graph);

/// Merges reductions along one axis into the Map that uses them, so that a Softmax or a normalisation is one step
/// however it was spelt.
void fuse_rows(ir::Graph& graph);

/// Makes one Map of short reductions that build on each other, such as the mean of a Softmax over a few bins.
void unroll_reductions(ir::Graph& graph);

/// Makes one step of a product, a Softmax over its rows, and a product with that. Its factors are FP16.
void fuse_attention(ir::Graph& graph);
/// The queries, keys and values of such a step; none for other values.
std::vector<ir::ValueId> attention_factors(const ir::Value& value);

/// Makes one Conv of those that give an attention its queries, keys and values from the same input.
void merge_projections(ir::Graph& graph);

/// Stores as FP16 what products read as FP16. A value that overflows there fails the run.
void store_halves(ir::Graph& graph);

/// Multiplies out the per-channel constants in the epilogue of each integer sum, leaving as few FMAs as it can.
void fold_scales(ir::Graph& graph);

struct ScaleAndBias {
  std::vector<float> scale, bias;  ///< by filter
};
/// Nothing if the Conv's epilogue does more than that.
std::optional<ScaleAndBias> as_scale_and_bias(ir::Graph& graph, const ir::Value& conv);

/// Places every value, so that views, Reshape and Concat are addressing, and adds copies where that cannot be.
/// Returns the values that need a step, in order.
/// With `reads_planes`, a Conv with a few channels takes NCHW too.
std::vector<ir::ValueId> lay_out(Plan& plan, bool reads_planes);

/// Tensor cores are fed in pieces of 16 bytes.
inline int piece_elements(DType dtype) { return is_byte(dtype) || dtype == DType::Float16 ? 16 / size_of(dtype) : 1; }

/// The distance between pixels if `placement` suits a Conv as its input.
std::optional<int64_t> pixel_pitch(Plan& plan, const ir::Value& input, const Placement& placement);

/// Where the elements that `load` reads lie, along `axis_count` loop axes. What is not affine goes to `rest`.
Access locate(const ir::Expr& load, const Placement& source, int axis_count, ir::Expr& rest);

/// The axes [first, last) of one shape hold the same elements as [other_first, other_last) of another.
struct Group {
  int first, last, other_first, other_last;
};
/// Leaves out axes that are always 1. Fails for empty tensors and shapes that only agree by chance.
std::optional<std::vector<Group>> matching_groups(ir::Guards& guards, const Dims& a, const Dims& b);

/// The same elements under another shape, if strides can express that.
std::optional<Placement> reshaped(ir::Guards& guards, const Placement& placement, const Dims& from, const Dims& to);

/// Dense strides with `innermost` moved last and given `inner_extent` elements.
Dims dense_strides(const Dims& shape, int innermost, const Dim& inner_extent);
Dims row_major(const Dims& shape);

Step make_step(Plan& plan, ir::ValueId id);

}  // namespace octavo::plan
