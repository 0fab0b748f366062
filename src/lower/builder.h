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

class Builder {
 public:
  using Element = std::function<Expr(const Index& index)>;
  using Term = std::function<Expr(const Index& index, const Index& window)>;
  using Epilogue = std::function<Expr(const Expr& sum, const Index& index)>;

  Graph& graph() { return graph_; }
  Guards& guards() { return graph_.guards; }
  /// The name that new values get.
  void set_name(std::string name) { name_ = std::move(name); }

  Ref add(Value value);
  Ref add_constant(const Tensor& tensor) {
    return add({{}, tensor.dtype(), to_dims(tensor.shape()), Constant{tensor}});
  }
  Ref map(DType dtype, const Dims& shape, const Element& element);
  Ref reduce(DType dtype, const Dims& shape, Op combine, const Dims& window, const Term& term,
             const Epilogue& epilogue = {});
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
  bool is_static(const Ref& x) const { return !from_input_[x.id()]; }
  /// Nothing if `x` depends on an input or on a size.
  std::optional<Tensor> constant(const Ref& x);
  /// The elements of a small static tensor, as literals and sizes.
  std::vector<Expr> elements(const Ref& x);

  Ref dequantize(const Quantization& quantization);
  /// Null unless `x` came from `dequantize`.
  const Quantization* quantization_of(const Ref& x) const;

 private:
  Graph graph_;
  std::string name_;
  std::vector<bool> from_input_;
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

/// What ONNX's Cast does: integers wrap, and any number but 0 is true.
Expr convert(const Expr& x, DType dtype);

}  // namespace octavo::lower
