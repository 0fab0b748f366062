// The primitives that all ONNX operators lower to. Shapes are logical: where elements lie is the planner's business.
#pragma once

#include <array>
#include <deque>
#include <set>
#include <unordered_map>
#include <variant>

#include "ir/expr.h"
#include "ir/routines.h"

namespace octavo::ir {

using ValueId = int;

struct Input {};

struct Constant {
  Tensor tensor;
};

/// Each element is `body` at its index. A Map that only loads at affine indices is a view, and costs nothing.
struct Map {};

/// Combines `term` over a window, whose axes follow the output's, and hands the result to `body`.
struct Reduce {
  Op combine;
  Dims window;
  Expr term;
};

/// A 2-D convolution of an NCHW input with constant weights. It hands `body` the sum: in FP32, by FMAs in the order
/// of the weights; for 8-bit operands, exactly, in 32 bits; for FP16 ones, in FP32 in any order.
struct Conv {
  ValueId input = 0;
  Tensor weights;             ///< [filters, height, width, channels of a group]
  int64_t model_weights = 0;  ///< how many of them are the model's, and not zeros that fill tiles
  /// If more, each has a multiple of 16 channels and of 16 filters. The last of a depthwise layer's may be short.
  int groups = 1;
  bool is_depthwise = false;  ///< each filter has weights for its own channel only
  std::array<int, 2> stride = {1, 1}, dilation = {1, 1}, pad_before = {}, pad_after = {};
  int zero_point = 0;  ///< of the input; padding stands for this value

  int filters() const { return static_cast<int>(weights.shape()[0]); }
  int group_filters() const { return is_depthwise ? channels() : filters() / groups; }
  int all_channels() const { return is_depthwise && groups > 1 ? filters() : channels() * groups; }
  int taps(int axis) const { return static_cast<int>(weights.shape()[1 + axis]); }
  /// That one filter reads.
  int channels() const { return static_cast<int>(weights.shape()[3]); }
  bool is_integer() const { return weights.dtype() == DType::Int8; }
  bool is_half() const { return weights.dtype() == DType::Float16; }
  /// How far its last tap lies from its first.
  int64_t reach(int axis) const { return int64_t{taps(axis) - 1} * dilation[axis]; }
  bool is_pointwise() const { return taps(0) * taps(1) == 1 && stride == std::array{1, 1} && !is_padded(); }
  bool is_padded() const { return pad_before != std::array{0, 0} || pad_after != std::array{0, 0}; }
};

struct Concat {
  int axis;
  std::vector<ValueId> parts;
};

struct Reshape {
  ValueId input;
};

/// One of the algorithms in routines.h.
struct Routine {
  routines::Kind kind;
  std::vector<ValueId> inputs;
  Dims sizes;
  Dim tasks = 1;
  DType type = DType::Float32;  ///< of the first input
};

/// A tensor and the primitive that computes it.
struct Value {
  std::string name;  ///< of the ONNX node, for messages and profiles
  DType dtype = DType::Float32;
  Dims shape;
  std::variant<Input, Constant, Map, Reduce, Conv, Concat, Reshape, Routine> primitive;
  Expr body = {};           ///< for Map, Reduce and Conv
  bool needs_fp32 = false;  ///< its values were seen to leave the range of FP16

  int rank() const { return count_of(shape); }
  template <class Primitive>
  const Primitive* as() const {
    return std::get_if<Primitive>(&primitive);
  }
  template <class Primitive>
  bool is() const {
    return std::holds_alternative<Primitive>(primitive);
  }

  /// Whether it is a Reduce whose `combine` is `op`.
  bool reduces_by(Op op) const { return is<Reduce>() && as<Reduce>()->combine == op; }

  bool is_product() const { return reduces_by(Op::Dot) || reduces_by(Op::Attend); }
  /// The axis of its row reductions; -1 if it has none.
  int row_axis() const;

  /// The Loads in the body and in a Reduce's term.
  std::vector<Expr> loads() const;
  /// What it reads, each once.
  std::vector<ValueId> operands() const;
  /// Reads `to` wherever it read `from`.
  void redirect(ValueId from, ValueId to);
  /// Applies `change` to the body and to a Reduce's term.
  void transform(const std::function<Expr(const Expr&)>& change);
};

/// An input whose values the lowering looked at. Its elements are symbols too, numbered after the inputs' sizes.
struct ReadInput {
  int input;
  Tensor sample;

  /// Whether the element may change from run to run, as a size may. Others are fixed at their sample.
  static bool can_vary(const Tensor& tensor, int64_t element);
};

struct Graph {
  std::deque<Value> values;  ///< in no particular order; references stay valid as it grows
  std::vector<ValueId> inputs, outputs;
  std::vector<ReadInput> read_inputs;
  Guards guards;

  const Value& operator[](ValueId id) const { return values[id]; }
  Value& operator[](ValueId id) { return values[id]; }
  ValueId add(Value value);
  ValueId add_constant(const Tensor& tensor);
  bool is_view(ValueId id) const;

  /// The element of `id` at `index`; a literal if it is a constant with one element.
  Expr load(ValueId id, Index index) const;

  /// What `roots` need, operands first, without looking past values for which `known` holds.
  std::vector<ValueId> schedule(const std::vector<ValueId>& roots,
                                const std::function<bool(ValueId)>& known = {}) const;

  /// The symbols' values for inputs of these shapes, if the graph is right for them. `read` gives the `read_inputs`.
  std::optional<Sizes> match(const std::vector<Shape>& input_shapes,
                             const std::function<Tensor(int input)>& read = {}) const;

  /// The values that the outputs need, by what they read. The caller counts as kCaller.
  std::unordered_map<ValueId, std::set<ValueId>> readers() const;
  static constexpr ValueId kCaller = -1;

  /// A listing, for debugging.
  std::string text() const;
};

/// A Reduce keeps this many interleaved partial results, and joins them by halving. Every device follows that
/// order, so float sums agree to the bit and do not depend on the batch.
int reduction_ways(const Dims& window);

/// The value that `combine` leaves unchanged.
Scalar identity_of(Op combine, DType type);

}  // namespace octavo::ir
