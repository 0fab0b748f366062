#include "lower/builder.h"

#include "ir/reference.h"
#include "lower/size_arithmetic.h"

namespace octavo::lower {
namespace {

// Larger constants fold only once they are known to be needed: dequantized weights usually are not.
constexpr int64_t kFoldAtOnce = 64;

// If `second` continues `first` along `axis` within one tensor, the view of both.
std::optional<Value> joined_views(const Graph& graph, ValueId first, ValueId second, int axis) {
  if (!graph.is_view(first) || !graph.is_view(second)) return std::nullopt;
  const Expr &a = graph[first].body, &b = graph[second].body;
  if (a->slot != b->slot) return std::nullopt;
  for (int i = 0; i < count_of(a.arguments()); ++i) {
    Affine x = to_affine(a[i]);
    const Affine y = to_affine(b[i]);
    if (x.steps != y.steps || x.constant + x.steps[axis] * graph[first].shape[axis] != y.constant) return std::nullopt;
  }
  Value joined = graph[first];
  joined.shape[axis] = joined.shape[axis] + graph[second].shape[axis];
  return joined;
}

}  // namespace

Ref Builder::add(Value value) {
  element_count(samples(value.shape));
  value.name = name_;
  from_input_.push_back(value.is<Input>() ||
                        std::ranges::any_of(value.operands(), [&](ValueId operand) { return from_input_[operand]; }));
  const bool small = product(value.shape).sample() <= kFoldAtOnce;
  const ValueId id = graph_.add(std::move(value));
  if (small) fold(graph_, id);
  return {graph_, id};
}

Ref Builder::map(DType dtype, const Dims& shape, const Element& element) {
  return add({{}, dtype, shape, Map{}, cast(element(loop_index(count_of(shape))), dtype)});
}

Ref Builder::reduce(DType dtype, const Dims& shape, Op combine, const Dims& window, const Term& term,
                    const Epilogue& epilogue) {
  const Index index = loop_index(count_of(shape));
  Index position = loop_index(count_of(window), count_of(shape));
  for (int axis = 0; axis < count_of(window); ++axis) {
    if (window[axis] == 1) position[axis] = cast(0, DType::Int32);
  }
  const Reduce reduce{combine, window, term(index, position)};
  const Expr sum = Expr::accumulator(reduce.term->type);
  return add({{}, dtype, shape, reduce, cast(epilogue ? epilogue(sum, index) : sum, dtype)});
}

Ref Builder::concat(const std::vector<Ref>& parts, int axis) {
  Dims shape = parts[0].shape();
  shape[axis] = 0;
  std::vector<ValueId> ids;
  for (const Ref& part : parts) {
    bool fits = part.rank() == count_of(shape) && part.dtype() == parts[0].dtype();
    for (int i = 0; fits && i < part.rank(); ++i) fits = i == axis || guards().equal(part.size(i), shape[i]);
    if (!fits) {
      fail("cannot join {} {} and {} {} on axis {}", name_of(parts[0].dtype()), format_shape(samples(parts[0].shape())),
           name_of(part.dtype()), format_shape(samples(part.shape())), axis);
    }
    shape[axis] = shape[axis] + part.size(axis);
    // The halves of a Split that meet again are the tensor they came from, which can then be written in place.
    if (auto joined = ids.empty() ? std::nullopt : joined_views(graph_, ids.back(), part.id(), axis)) {
      ids.back() = add(std::move(*joined)).id();
    } else if (part.size(axis) != 0) {
      ids.push_back(part.id());
    }
  }
  if (ids.size() <= 1) return ids.empty() ? parts[0] : Ref(graph_, ids[0]);
  return add({{}, parts[0].dtype(), shape, Concat{axis, ids}});
}

Ref Builder::reshape(const Ref& x, const Dims& shape) {
  if (!guards().equal(product(x.shape()), product(shape))) {
    fail("cannot reshape {} to {}", format_shape(samples(x.shape())), format_shape(samples(shape)));
  }
  if (x.shape() == shape) return x;
  if (const auto* earlier = x.value().as<Reshape>()) return reshape({graph_, earlier->input}, shape);

  // One that only adds or drops axes of size 1 is a Map, which fuses with its neighbours.
  std::vector<int> order;
  int next = 0;
  for (const Dim& size : shape) {
    while (size != 1 && next < x.rank() && x.size(next) == 1) ++next;
    if (size != 1 && (next == x.rank() || x.size(next) != size)) return add({{}, x.dtype(), shape, Reshape{x.id()}});
    order.push_back(size == 1 ? -1 : next++);
  }
  return permute(x, order);
}

Ref Builder::permute(const Ref& x, const std::vector<int>& order) {
  Dims shape;
  for (const int axis : order) shape.push_back(axis < 0 ? 1 : x.size(axis));
  return map(x.dtype(), shape, [&](const Index& index) {
    Index source(x.rank(), 0);
    for (int i = 0; i < count_of(order); ++i) {
      if (order[i] >= 0) source[order[i]] = index[i];
    }
    return x(source);
  });
}

Ref Builder::slice(const Ref& x, int axis, const Dim& start, const Dim& count, int64_t step) {
  if (start == 0 && step == 1 && count == x.size(axis)) return x;
  Dims shape = x.shape();
  shape[axis] = count;
  return map(x.dtype(), shape, [&](Index index) {
    index[axis] = index[axis] * step + start;
    return x(index);
  });
}

Ref Builder::sizes_tensor(const Dims& shape, const Dims& sizes) {
  return map(DType::Int64, shape, [&](const Index& index) {
    Expr element = cast(sizes.empty() ? 0 : sizes.back(), DType::Int64);
    for (int i = count_of(sizes) - 2; i >= 0; --i) element = select(equal(index[0], i), sizes[i], element);
    return element;
  });
}

Dims Builder::broadcast(const Dims& a, const Dims& b) {
  Dims shape = a.size() >= b.size() ? a : b;
  const Dims& shorter = a.size() >= b.size() ? b : a;
  for (std::size_t i = 0; i < shorter.size(); ++i) {
    Dim& size = shape[shape.size() - shorter.size() + i];
    const Dim& other = shorter[i];
    if (other == 1) continue;
    if (size == 1 || (size.sample() != other.sample() && guards().equal(size, 1))) {
      size = other;
    } else if (guards().equal(size, other)) {
      if (other.is_constant()) size = other;
    } else if (!guards().equal(other, 1)) {
      fail("the shapes {} and {} do not broadcast", format_shape(samples(a)), format_shape(samples(b)));
    }
  }
  return shape;
}

Expr Builder::broadcast_load(const Ref& x, const Dims& shape, const Index& index) {
  const int skipped = count_of(shape) - x.rank();
  Index source;
  for (int axis = 0; axis < x.rank() && skipped >= 0; ++axis) {
    if (x.size(axis) != 1 && guards().equal(x.size(axis), shape[skipped + axis])) {
      source.push_back(index[skipped + axis]);
    } else if (guards().equal(x.size(axis), 1)) {
      source.emplace_back(0);
    }
  }
  if (count_of(source) != x.rank()) {
    fail("the shape {} does not broadcast to {}", format_shape(samples(x.shape())), format_shape(samples(shape)));
  }
  return x(source);
}

std::optional<Tensor> Builder::constant(const Ref& x) {
  return is_static(x) ? constant_value(graph_, x.id()) : std::nullopt;
}

std::vector<Expr> Builder::elements(const Ref& x) {
  if (!is_static(x)) fail("it needs a value that is computed from the model's inputs; export that as a constant");
  constant(x);
  for (const ValueId id : graph_.schedule({x.id()}, [&](ValueId id) { return elements_.contains(id); })) {
    elements_[id] = evaluate_symbolically(graph_, id, elements_);
  }
  return elements_.at(x.id());
}

Ref Builder::dequantize(const Quantization& quantization) {
  const Ref result = map(DType::Float32, quantization.source.shape(), [&](const Index& index) {
    const Expr steps =
        quantization.source(index) - along_axis(*this, quantization.zero_points, index, quantization.axis);
    return cast(steps, DType::Float32) * along_axis(*this, quantization.scales, index, quantization.axis);
  });
  quantizations_.emplace(result.id(), quantization);
  return result;
}

const Quantization* Builder::quantization_of(const Ref& x) const {
  const auto found = quantizations_.find(x.id());
  return found == quantizations_.end() ? nullptr : &found->second;
}

Expr convert(const Expr& x, DType dtype) {
  switch (dtype) {
    case DType::Bool: return 1 - equal(x, 0);
    case DType::UInt8: return cast(x, dtype) & 255;
    case DType::Int8: return ((cast(x, dtype) + 128) & 255) - 128;
    default: return cast(x, dtype);
  }
}

}  // namespace octavo::lower
