#include "lower/builder.h"

#include "ir/reference.h"
#include "lower/size_arithmetic.h"

namespace octavo::lower {
namespace {

// Larger constants fold only once they are known to be needed: dequantized weights usually are not.
constexpr int64_t kFoldAtOnce = 64;
constexpr int64_t kMostKnownElements = 1 << 16, kLongestSetting = 8;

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

// PyTorch transposes attention's keys by merging the batch axes, swapping the other two, and splitting the batch again.
std::optional<Ref> as_swap_of_last_axes(Builder& builder, const Ref& x, const Dims& shape) {
  const Graph& graph = builder.graph();
  const int rank = count_of(shape);
  if (x.rank() != 3 || rank < 3 || !graph.is_view(x.id())) return std::nullopt;
  const Ref merged(graph, x.value().body->slot);
  const auto* merge = merged.value().as<Reshape>();
  if (merge == nullptr || merged.rank() != 3 ||
      !same(x.value().body, merged({Expr::index(0), Expr::index(2), Expr::index(1)})))
    return std::nullopt;
  const Ref source(graph, merge->input);
  Dims swapped = source.shape();
  if (source.rank() != rank) return std::nullopt;
  std::swap(swapped[rank - 2], swapped[rank - 1]);
  const auto equal = [&](const Dim& a, const Dim& b) { return builder.guards().equal(a, b); };
  const bool fits = std::ranges::equal(swapped, shape, equal) &&
                    std::ranges::equal(part_of(swapped, rank - 2, rank), part_of(x.shape(), 1, 3), equal) &&
                    equal(merged.size(1), x.size(2)) && equal(merged.size(2), x.size(1));
  return fits ? std::optional(builder.move_axis(source, rank - 1, rank - 2)) : std::nullopt;
}

}  // namespace

Ref Builder::add(Value value) {
  element_count(samples(value.shape));
  if (const auto* reduce = value.as<Reduce>()) element_count(samples(reduce->window));
  value.name = name_;
  Origin origin = value.is<Input>() ? Origin::Inputs : depends_on_sizes(value) ? Origin::Sizes : Origin::Constants;
  for (const ValueId operand : value.operands()) origin = std::max(origin, origins_[operand]);
  origins_.push_back(origin);
  const bool small = product(value.shape).sample() <= kFoldAtOnce;
  const ValueId id = graph_.add(std::move(value));
  if (small) fold(graph_, id);
  return {graph_, id};
}

Ref Builder::add_input(const Given& input) {
  Dims shape;
  for (const int64_t size : input.shape)
    shape.push_back(input.is_fixed[shape.size()] ? size : Dim::symbol(symbols_++, size));
  set_name(input.name);
  const Ref result = add({{}, input.dtype, shape, Input{}});
  graph_.inputs.push_back(result.id());
  return result;
}

Ref Builder::map(DType dtype, const Dims& shape, const Element& element) {
  Expr body = cast(element(loop_index(count_of(shape))), dtype);
  if (product(shape) == 1) {
    // So that one entry of a Shape is a constant wherever that size is.
    body = rewrite(body, [&](const Expr& node) -> Expr {
      if (node->op == Op::Index) return cast(0, DType::Int32);
      if (node->op != Op::Load || !graph_[node->slot].is<Map>() || !graph_[node->slot].loads().empty()) return {};
      const Expr entry = substitute(graph_[node->slot].body, node.arguments());
      return entry.number() ? entry : Expr();
    });
  }
  return add({{}, dtype, shape, Map{}, body});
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

Ref Builder::dot(DType dtype, const Dims& shape, const Dim& depth, const Term& left, const Term& right) {
  const Index index = loop_index(count_of(shape)), k = loop_index(1, count_of(shape));
  const std::vector factors = {left(index, k), right(index, k)};
  const bool suits_kernel = depth != 1 && shape.back() != 1 && std::ranges::all_of(factors, [&](const Expr& factor) {
                              return factor->op == Op::Load && graph_[factor->slot].dtype == DType::Float32;
                            });
  if (!suits_kernel)
    return reduce(dtype, shape, Op::Add, {depth},
                  [&](const Index& i, const Index& j) { return left(i, j) * right(i, j); });
  return add({{}, dtype, shape, Reduce{Op::Dot, {depth}, Expr::make({Op::Dot}, factors)}, Expr::accumulator(dtype)});
}

Ref Builder::routine(DType dtype, const Dims& shape, routines::Kind kind, const std::vector<Ref>& inputs, Dims sizes,
                     Dim tasks) {
  Routine routine{kind, {}, std::move(sizes), std::move(tasks), compute_type(inputs[0].dtype())};
  for (const Ref& input : inputs) routine.inputs.push_back(input.id());
  return add({{}, dtype, shape, routine});
}

Ref Builder::converted(const Ref& x, DType dtype) {
  if (dtype == x.dtype()) return x;
  // Far quicker than folding a Map over a model's weights.
  if (const auto* weights = x.value().as<Constant>(); weights != nullptr && is_float(x.dtype()) && is_float(dtype))
    return add_constant(octavo::converted(weights->tensor, dtype));
  return map(dtype, x.shape(), [&](const Index& index) { return convert(x(index), dtype); });
}

Ref Builder::move_axis(const Ref& x, int from, int to) {
  std::vector<int> order = first_axes(x.rank());
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return from == to ? x : permute(x, order);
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
  if (const std::optional<Ref> swapped = as_swap_of_last_axes(*this, x, shape)) return *swapped;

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
  // Far quicker than folding a Map over a model's weights.
  if (const auto* weights = x.value().as<Constant>();
      weights != nullptr && std::ranges::is_permutation(order, first_axes(x.rank())))
    return add_constant(transposed(weights->tensor, order));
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
  return origins_[x.id()] == Origin::Constants ? constant_value(graph_, x.id()) : std::nullopt;
}

// Reading the inputs' values here saves a stage, but floats and long lists would call for a new plan at each run.
bool Builder::can_be_known(const std::vector<ValueId>& needed) const {
  const bool only_moves = std::ranges::all_of(
      needed, [&](ValueId id) { return graph_[id].is<Input>() || graph_[id].is<Reshape>() || graph_.is_view(id); });
  return std::ranges::all_of(needed, [&](ValueId id) {
    const Value& value = graph_[id];
    const auto* reduce = value.as<Reduce>();
    const int64_t work = product(value.shape).sample() * (reduce != nullptr ? product(reduce->window).sample() : 1);
    if (value.is<Conv>() || value.is<Routine>() || value.reduces_by(Op::Dot) || work > kMostKnownElements) return false;
    const bool is_setting =
        !is_float(value.dtype) && value.rank() <= 1 && all_constant(value.shape) && work <= kLongestSetting;
    return !value.is<Input>() || only_moves || is_setting;
  });
}

std::vector<Expr> Builder::read_input(ValueId id) {
  if (!read_) throw NeedsValue{.lacks_values = true};
  const int input = static_cast<int>(std::ranges::find(graph_.inputs, id) - graph_.inputs.begin());
  const Tensor sample = octavo::converted(read_(input), graph_[id].dtype);
  graph_.read_inputs.push_back({input, sample});
  const DType type = compute_type(sample.dtype());
  std::vector<Expr> elements;
  for (int64_t i = 0; i < sample.elements(); ++i, ++symbols_) {
    const Scalar value = read_element(sample, i);
    elements.push_back(ReadInput::can_vary(sample, i) ? cast(Dim::symbol(symbols_, value.to<int64_t>(type)), type)
                                                      : Expr::literal(type, value));
  }
  return elements;
}

std::vector<Expr> Builder::elements(const Ref& x) {
  if (product(x.shape()).sample() > kMostKnownElements) throw NeedsValue();
  constant(x);
  const std::vector<ValueId> needed = graph_.schedule({x.id()}, [&](ValueId id) { return elements_.contains(id); });
  if (!can_be_known(needed)) throw NeedsValue();
  for (const ValueId id : needed)
    elements_.emplace(id, graph_[id].is<Input>() ? read_input(id) : evaluate_symbolically(graph_, id, elements_));
  return elements_.at(x.id());
}

Ref Builder::sequence(std::vector<Ref> items) {
  const Ref result = add_constant({DType::Bool, {0}});
  sequences_.emplace(result.id(), std::move(items));
  return result;
}

const std::vector<Ref>* Builder::sequence_of(const Ref& x) const {
  const auto found = sequences_.find(x.id());
  return found == sequences_.end() ? nullptr : &found->second;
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

Expr flat_position(std::span<const Expr> index, std::span<const Dim> shape) {
  Expr position = cast(0, DType::Int32);
  for (int axis = 0; axis < count_of(index); ++axis) position = position * shape[axis] + index[axis];
  return position;
}

Index index_at(Expr position, std::span<const Dim> shape) {
  Index index(shape.size());
  for (int axis = count_of(shape) - 1; axis >= 0; --axis) {
    index[axis] = axis == 0 ? position : position % shape[axis];
    position = position / shape[axis];
  }
  return index;
}

Expr power(const Expr& base, const Expr& exponent) {
  if (exponent.number() == 1) return base;
  if (exponent.number() == 2) return base * base;
  if (exponent.number() == 3) return base * base * base;
  const DType type = base->type == DType::Float32 ? DType::Float32 : DType::Float64;
  return exponent.number() == 0.5 ? apply(Op::Sqrt, {cast(base, type)})
                                  : apply(Op::Pow, {cast(base, type), cast(exponent, type)});
}

Expr convert(const Expr& x, DType dtype) {
  switch (dtype) {
    case DType::Bool: return 1 - equal(x, 0);
    case DType::UInt8: return cast(x, dtype) & 255;
    case DType::Int8: return ((cast(x, dtype) + 128) & 255) - 128;
    case DType::UInt16: return cast(x, dtype) & 65535;
    case DType::Int16: return ((cast(x, dtype) + 32768) & 65535) - 32768;
    case DType::Float16: return apply(Op::ToHalf, {cast(x, dtype)});
    default: return cast(x, dtype);
  }
}

}  // namespace octavo::lower
