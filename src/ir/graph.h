// The primitives that all ONNX operators lower to. Shapes are logical: where elements lie is the planner's business.
#pragma once

#include <array>
#include <deque>
#include <variant>

#include "ir/expr.h"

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
/// of the weights; for 8-bit operands, exactly, in 32 bits.
struct Conv {
  ValueId input = 0;
  Tensor weights;             ///< [filters, height, width, channels of a group]
  int64_t model_weights = 0;  ///< how many of them are the model's, and not zeros that fill tiles
  int groups = 1;             ///< if more, each has a multiple of 16 channels and of 16 filters
  std::array<int, 2> stride = {1, 1}, dilation = {1, 1}, pad_before = {}, pad_after = {};
  int zero_point = 0;  ///< of the input; padding stands for this value

  int filters() const { return static_cast<int>(weights.shape()[0]); }
  int group_filters() const { return filters() / groups; }
  int taps(int axis) const { return static_cast<int>(weights.shape()[1 + axis]); }
  /// That one filter reads.
  int channels() const { return static_cast<int>(weights.shape()[3]); }
  bool is_integer() const { return weights.dtype() == DType::Int8; }
  bool is_padded() const { return pad_before != std::array{0, 0} || pad_after != std::array{0, 0}; }
};

struct Concat {
  int axis;
  std::vector<ValueId> parts;
};

struct Reshape {
  ValueId input;
};

/// A tensor and the primitive that computes it.
struct Value {
  std::string name;  ///< of the ONNX node, for messages and profiles
  DType dtype = DType::Float32;
  Dims shape;
  std::variant<Input, Constant, Map, Reduce, Conv, Concat, Reshape> primitive;
  Expr body = {};  ///< for Map, Reduce and Conv

  int rank() const { return count_of(shape); }
  template <class Primitive>
  const Primitive* as() const {
    return std::get_if<Primitive>(&primitive);
  }
  template <class Primitive>
  bool is() const {
    return std::holds_alternative<Primitive>(primitive);
  }

  /// The Loads in the body and in a Reduce's term.
  std::vector<Expr> loads() const;
  /// What it reads, each once.
  std::vector<ValueId> operands() const;
  /// Applies `change` to the body and to a Reduce's term.
  void transform(const std::function<Expr(const Expr&)>& change);
};

struct Graph {
  std::deque<Value> values;  ///< in no particular order; references stay valid as it grows
  std::vector<ValueId> inputs, outputs;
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

  /// The symbols' values for inputs of these shapes, if the graph is right for them.
  std::optional<Sizes> match(const std::vector<Shape>& input_shapes) const;

  /// A listing, for debugging.
  std::string text() const;
};

/// A Reduce keeps this many interleaved partial results, and joins them by halving. Every device follows that
/// order, so float sums agree to the bit and do not depend on the batch.
int reduction_ways(const Dims& window);

/// The value that `combine` leaves unchanged.
Scalar identity_of(Op combine, DType type);

}  // namespace octavo::ir
