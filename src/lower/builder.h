// The vocabulary in which operators are lowered.
#pragma once

#include "lower/lower.h"

namespace octavo::lower {

using namespace ir;  // NOLINT(google-build-using-namespace): lowerings are written in these terms

/// A value of the graph being built.
class Ref {
 public:
  Ref(const Graph& graph, ValueId id) : graph_(&graph), id_(id) {}

  ValueId id() const { return id_; }
  const Value& value() const { return (*graph_)[id_]; }
  DType dtype() const { return value().dtype; }
  const Dims& shape() const { return value().shape; }
  int rank() const { return value().rank(); }
  const Dim& size(int axis) const { return shape()[axis]; }
  Expr operator()(Index index) const { return graph_->load(id_, std::move(index)); }

 private:
  const Graph* graph_;
  ValueId id_;
};

/// How a float value came from integers: (source - zero_point) * scale, per tensor or along `axis`.
struct Quantization {
  Ref source;
  std::vector<float> scales;
  std::vector<int> zero_points;
  int axis = 0;

  bool is_per_tensor() const { return scales.size() == 1; }
  bool same_steps(const Quantization& other) const {
    return source.dtype() == other.source.dtype() && scales == other.scales && zero_points == other.zero_points &&
           (is_per_tensor() || axis == other.axis);
  }
};

/// Thrown to end a stage before the node that is being lowered.
struct NeedsValue {
  bool lacks_values = false;  ///< the value is an input's, but there is no data
};

class Builder {
 public:
  Builder(Read read, bool half) : read_(std::move(read)), half_(half) {}

  using Element = std::function<Expr(const Index& index)>;
  using Term = std::function<Expr(const Index& index, const Index& window)>;
  using Epilogue = std::function<Expr(const Expr& sum, const Index& index)>;

  Graph& graph() { return graph_; }
  Guards& guards() { return graph_.guards; }
  /// The name that new values get.
  void set_name(std::string name) { name_ = std::move(name); }

  /// Whether products take FP16 operands.
  bool uses_half() const { return half_; }

  Ref add(Value value);
  Ref add_input(const Given& input);
  Ref add_constant(const Tensor& tensor) {
    return add({{}, tensor.dtype(), to_dims(tensor.shape()), Constant{tensor}});
  }
  Ref map(DType dtype, const Dims& shape, const Element& element);
  Ref reduce(DType dtype, const Dims& shape, Op combine, const Dims& window, const Term& term,
             const Epilogue& epilogue = {});
  /// The sums of left(index, k) * right(index, k). It runs on a matrix kernel if both are plain loads of float32, and
  /// the last two axes are a row of `left` and a column of `right`.
  Ref dot(DType dtype, const Dims& shape, const Dim& depth, const Term& left, const Term& right);
  Ref routine(DType dtype, const Dims& shape, routines::Kind kind, const std::vector<Ref>& inputs, Dims sizes,
              Dim tasks = 1);
  /// What ONNX's Cast does.
  Ref converted(const Ref& x, DType dtype);
  /// Moves one axis to another position.
  Ref move_axis(const Ref& x, int from, int to);
  Ref concat(const std::vector<Ref>& parts, int axis);
  /// The element counts must agree.
  Ref reshape(const Ref& x, const Dims& shape);
  /// Axis i of the result is axis order[i] of `x`; -1 adds an axis of size 1, and axes left out have size 1.
  Ref permute(const Ref& x, const std::vector<int>& order);
  Ref slice(const Ref& x, int axis, const Dim& start, const Dim& count, int64_t step = 1);
  /// An int64 tensor of these sizes.
  Ref sizes_tensor(const Dims& shape, const Dims& sizes);

  /// The shape that NumPy's broadcasting gives.
  Dims broadcast(const Dims& a, const Dims& b);
  /// The element of `x`, broadcast to `shape`.
  Expr broadcast_load(const Ref& x, const Dims& shape, const Index& index);

  /// Whether `x` can be known without running the model, given the inputs' shapes.
  bool is_static(const Ref& x) const { return origins_[x.id()] != Origin::Inputs; }
  /// Nothing if `x` depends on an input or on a size.
  std::optional<Tensor> constant(const Ref& x);
  /// The elements of a small tensor, as literals and sizes. Throws NeedsValue if they must be computed first.
  std::vector<Expr> elements(const Ref& x);

  Ref dequantize(const Quantization& quantization);
  /// Null unless `x` came from `dequantize`.
  const Quantization* quantization_of(const Ref& x) const;

  /// A stand-in for a list of tensors.
  Ref sequence(std::vector<Ref> items);
  /// Null unless `x` came from `sequence`.
  const std::vector<Ref>* sequence_of(const Ref& x) const;

 private:
  enum class Origin : std::uint8_t { Constants, Sizes, Inputs };

  bool can_be_known(const std::vector<ValueId>& needed) const;
  std::vector<Expr> read_input(ValueId id);

  Read read_;
  bool half_;
  int symbols_ = 0;
  std::unordered_map<ValueId, std::vector<Ref>> sequences_;
  Graph graph_;
  std::string name_;
  std::vector<Origin> origins_;  // by value
  std::unordered_map<ValueId, std::vector<Expr>> elements_;
  std::unordered_map<ValueId, Quantization> quantizations_;
};

/// The element of `values` that belongs to `index` along `axis`; a single value serves every index.
template <class T>
Expr along_axis(Builder& builder, const std::vector<T>& values, const Index& index, int axis) {
  constexpr DType kType = std::is_same_v<T, float> ? DType::Float32 : DType::Int32;
  if (std::ranges::count(values, values[0]) == std::ssize(values)) return Expr::literal(kType, Scalar::of(values[0]));
  return builder.add_constant(make_tensor(kType, {std::ssize(values)}, values))({index[axis]});
}

/// The row-major position of `index`, and the index at a position.
Expr flat_position(std::span<const Expr> index, std::span<const Dim> shape);
Index index_at(Expr position, std::span<const Dim> shape);

template <class T>
std::vector<T> joined(std::vector<T> front, const std::vector<T>& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

/// Items [first, last).
template <class T>
std::vector<T> part_of(const std::vector<T>& all, int first, int last) {
  return {all.begin() + first, all.begin() + last};
}

Expr power(const Expr& base, const Expr& exponent);

/// What ONNX's Cast does: integers wrap, and any number but 0 is true.
Expr convert(const Expr& x, DType dtype);

}  // namespace octavo::lower
