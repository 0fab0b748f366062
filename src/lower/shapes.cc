// Operators that read shapes, change them, or make tensors from them.
#include <cmath>

#include "lower/node.h"
#include "lower/size_arithmetic.h"

namespace octavo::lower {
namespace {

Dims non_negative(const Node& node, Dims sizes) {
  for (const Dim& size : sizes) {
    if (node->guards().less(size, 0)) fail("it is given the negative size {}", size.sample());
  }
  return sizes;
}

Outputs shape_of(const Node& node) {
  const int64_t rank = node[0].rank();
  const auto position = [&](int64_t at) { return std::clamp<int64_t>(at < 0 ? at + rank : at, 0, rank); };
  const int64_t start = position(node.integer("start", 0)), end = std::max(start, position(node.integer("end", rank)));
  const Dims& shape = node[0].shape();
  return node->sizes_tensor({end - start}, {shape.begin() + start, shape.begin() + end});
}

Outputs reshape(const Node& node) {
  const Ref x = node[0];
  Dims shape = node.sizes(1);
  Dim* inferred = nullptr;
  for (int axis = 0; axis < count_of(shape); ++axis) {
    if (!node.flag("allowzero") && node->guards().equal(shape[axis], 0)) {
      shape[axis] = x.size(to_axis(axis, x.rank()));
    } else if (inferred == nullptr && shape[axis].sample() == -1) {
      node->guards().pin(shape[axis]);
      inferred = &(shape[axis] = 1);
    }
  }
  non_negative(node, shape);
  if (inferred != nullptr) {
    if (node->guards().equal(product(shape), 0)) fail("it cannot infer a size beside a size of 0");
    *inferred = product(x.shape()) / product(shape);
  }
  return node->reshape(x, shape);
}

Outputs flatten(const Node& node) {
  const Ref x = node[0];
  const int64_t given = node.integer("axis", 1);
  const int axis = given == x.rank() ? x.rank() : to_axis(given, x.rank());
  const std::span shape(x.shape());
  return node->reshape(x, {product(shape.first(axis)), product(shape.subspan(axis))});
}

Outputs squeeze(const Node& node) {
  const Ref x = node[0];
  const std::vector<int> axes = node.axes(1, x.rank());
  std::vector<int> kept;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const bool named = std::ranges::count(axes, axis) > 0;
    if ((named || axes.empty()) && node->guards().equal(x.size(axis), 1)) continue;
    if (named) fail("it drops axis {} of {}, whose size is not 1", axis, format_shape(samples(x.shape())));
    kept.push_back(axis);
  }
  return node->permute(x, kept);
}

Outputs unsqueeze(const Node& node) {
  const int rank = node[0].rank() + count_of(node.sizes(1));
  element_count(Shape(rank));
  std::vector<int> order(rank);
  for (const int axis : node.axes(1, rank)) order[axis] = -1;
  int next = 0;
  for (int& source : order) source = source < 0 ? source : next++;
  return node->permute(node[0], order);
}

Outputs expand(const Node& node) {
  const Dims shape = node->broadcast(node[0].shape(), non_negative(node, node.sizes(1)));
  return node->map(node[0].dtype(), shape,
                   [&](const Index& index) { return node->broadcast_load(node[0], shape, index); });
}

Outputs constant_of_shape(const Node& node) {
  const auto* given = node.attribute("value");
  const Ref value =
      node->add_constant(given != nullptr ? model::to_tensor(given->t()).reshaped({}) : zeros(DType::Float32, {}));
  return node->map(value.dtype(), non_negative(node, node.sizes(0)), [&](const Index&) { return value({}); });
}

Dim range_length(const Node& node) {
  const auto whole = [&](int input) { return whole_number(node->elements(node->reshape(node[input], {}))[0]); };
  const auto start = whole(0), limit = whole(1);
  const bool whole_step = whole(2).has_value();
  const double delta = node.numbers(2)[0];
  if (delta == 0) fail("its step is 0");
  if (!start || !limit || !whole_step) {
    return scalar::cast<int64_t>(std::max(std::ceil((node.numbers(1)[0] - node.numbers(0)[0]) / delta), 0.0));
  }
  const auto step = static_cast<int64_t>(std::abs(delta));
  return node->guards().max((delta > 0 ? *limit - *start : *start - *limit).parts_of(step), 0);
}

Outputs range(const Node& node) {
  const Ref start = node->reshape(node[0], {}), delta = node->reshape(node[2], {});
  return node->map(start.dtype(), {range_length(node)},
                   [&](const Index& index) { return start({}) + cast(index[0], start.dtype()) * delta({}); });
}

Outputs eye_like(const Node& node) {
  if (node[0].rank() != 2) fail("its input must be a matrix");
  const int type = static_cast<int>(node.integer("dtype", 0));
  return node->map(type != 0 ? model::to_dtype(type) : node[0].dtype(), node[0].shape(),
                   [&](const Index& index) { return equal(index[1] - index[0], node.integer("k", 0)); });
}

Outputs one_hot(const Node& node) {
  const Ref indices = node[0], values = node->reshape(node[2], {2});
  const Dim depth = is_float(node[1].dtype()) ? scalar::cast<int64_t>(node.only_number(1)) : node.size(1);
  const int axis = to_axis(node.integer("axis", -1), indices.rank() + 1);
  Dims shape = indices.shape();
  shape.insert(shape.begin() + axis, depth);
  return node->map(values.dtype(), non_negative(node, shape), [&](Index index) {
    const Expr here = cast(index[axis], DType::Int64);
    index.erase(index.begin() + axis);
    const Expr hot = cast(indices(index), DType::Int64);
    return select(equal(select(hot < 0, hot + depth, hot), here), values({1}), values({0}));
  });
}

}  // namespace

void add_shapes(Operators& operators) {
  operators["Shape"] = {shape_of};
  operators["Size"] = {[](const Node& node) { return node->sizes_tensor({}, {product(node[0].shape())}); }};
  operators["Reshape"] = {reshape, first_input};
  operators["Flatten"] = {flatten, first_input};
  operators["Squeeze"] = {squeeze, first_input};
  operators["Unsqueeze"] = {unsqueeze, first_input};
  operators["Expand"] = {expand, first_input};
  operators["ConstantOfShape"] = {constant_of_shape};
  operators["Range"] = {range};
  operators["EyeLike"] = {eye_like};
  operators["OneHot"] = {one_hot};
}

}  // namespace octavo::lower
