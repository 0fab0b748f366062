// Operators that write elements at computed indices. Of several updates to one place the last wins, on every device.
#include "lower/indices.h"
#include "lower/window.h"

namespace octavo::lower {
namespace {

using routines::Kind;

// `data` is [rows, columns], `updates` [count, columns], and `targets` has a row for each.
Ref overwritten(Builder& builder, const Ref& data, const Ref& targets, const Ref& updates) {
  const Ref writers =
      builder.routine(DType::Int32, {data.size(0)}, Kind::LastWriter, {targets}, {data.size(0), targets.size(0)});
  return builder.map(data.dtype(), data.shape(), [&](const Index& index) {
    const Expr writer = writers({index[0]});
    return select(writer < 0, data(index), updates({max(writer, 0), index[1]}));
  });
}

Ref accumulated(Builder& builder, const Ref& data, const Ref& targets, const Ref& updates, routines::Combine how) {
  const DType wide = compute_type(data.dtype());
  return builder.routine(
      wide, data.shape(), Kind::Accumulate, {builder.converted(data, wide), targets, builder.converted(updates, wide)},
      {data.size(0), targets.size(0), data.size(1), how}, data.size(1).parts_of(routines::kTaskColumns));
}

// Each element of `targets` is a position in the first `axes` axes of `data`.
Ref scatter(const Node& node, const Ref& data, int axes, Ref targets, Ref updates) {
  const Dim count = product(targets.shape()), columns = product(part_of(data.shape(), axes, data.rank()));
  if (data.dtype() != updates.dtype()) fail("its data and updates have two types");
  updates = node->reshape(updates, {count, columns});
  if (node->guards().equal(count * columns, 0)) return data;
  check_not_empty(node, {count, columns});
  targets = node->reshape(targets, {count});
  const Ref rows = node->reshape(data, {product(part_of(data.shape(), 0, axes)), columns});

  const std::string reduction = node.text("reduction", "none");
  if (reduction == "none") return node->reshape(overwritten(node.builder(), rows, targets, updates), data.shape());
  const std::map<std::string, routines::Combine> ways = {
      {"add", routines::kAdd}, {"mul", routines::kMultiply}, {"min", routines::kLeast}, {"max", routines::kGreatest}};
  if (!ways.contains(reduction)) fail("its reduction '{}' is not supported", reduction);
  return node->reshape(
      node->converted(accumulated(node.builder(), rows, targets, updates, ways.at(reduction)), data.dtype()),
      data.shape());
}

Outputs scatter_elements(const Node& node) {
  const Ref targets = node->map(DType::Int32, node[1].shape(), [&](const Index& index) {
    return flat_position(element_named(node, index), node[0].shape());
  });
  return scatter(node, node[0], node[0].rank(), targets, node[2]);
}

Outputs scatter_slices(const Node& node) {
  const int axes = named_axes(node, 0);
  const Ref targets = node->map(DType::Int32, part_of(node[1].shape(), 0, node[1].rank() - 1), [&](const Index& row) {
    return flat_position(slice_named(node, row, 0), node[0].shape());
  });
  return scatter(node, node[0], axes, targets, node[2]);
}

Outputs max_unpool(const Node& node) {
  const Ref x = node[0];
  Dims shape = part_of(node.with_rank(0, 2).shape(), 0, 2);
  for (const WindowAxis& axis : Window::read(node, x, node.list("kernel_shape")).axes)
    shape.push_back((axis.size - 1) * axis.stride + axis.taps - axis.pad_before - axis.pad_after);
  if (node.has(2)) shape = node.sizes(2);
  const Ref targets = node->map(DType::Int32, node[1].shape(),
                                [&](const Index& index) { return node.position(node[1](index), product(shape)); });
  return scatter(node, node->map(x.dtype(), shape, [](const Index&) { return 0; }), count_of(shape), targets, x);
}

// Writes each sample's updates into a cache, from its own position on.
Outputs tensor_scatter(const Node& node) {
  const Ref cache = node.with_rank(0, 2), updates = node[1];
  const int axis = to_axis(node.integer("axis", -2), cache.rank());
  Dims expected = cache.shape();
  const Dim room = cache.size(axis), length = expected[axis] = node.with_rank(1, cache.rank()).size(axis);
  if (node->guards().equal(length, 0)) return cache;
  if (node->guards().less(room, length)) fail("its update is longer than its cache");
  return node->map(cache.dtype(), cache.shape(), [&](Index index) {
    const Expr old = cache(index),
               start = node.has(2) ? node->broadcast_load(node[2], {cache.size(0)}, {index[0]}) : cast(0, DType::Int32);
    const Expr step = node.text("mode", "linear") == "circular"
                          ? (index[axis] - node.position(start % room, room) + room) % room
                          : index[axis] - node.position(start, room - length + 1);
    index[axis] = clamp(step, 0, length - 1);
    return select(equal(index[axis], step), node->broadcast_load(updates, expected, index), old);
  });
}

// Sums, for each pixel, the blocks that cover it.
Outputs columns_to_image(const Node& node) {
  const Ref x = node.with_rank(0, 3);
  const Shape block = node.integers(2);
  const Dim area = element_count(block);
  const Dims shape = joined({x.size(0), x.size(1) / area}, node.sizes(1));
  const Window window = Window::over(node, node->map(x.dtype(), shape, [](const Index&) { return 0; }), block);
  const Dims blocks = part_of(window.output_shape(1, 1), 2, count_of(shape));
  const Ref columns = node->reshape(x, {shape[0], shape[1] * area, product(blocks)});
  return node->reduce(x.dtype(), shape, Op::Add, window.taps(), [&](const Index& index, const Index& tap) {
    Index source;
    Expr covers = 1;
    for (int i = 0; i < count_of(block); ++i) {
      const WindowAxis& axis = window.axes[i];
      const Expr start = index[2 + i] + axis.pad_before - tap[i] * axis.dilation;
      source.push_back(clamp(start / axis.stride, 0, axis.outputs - 1));
      covers = covers * equal(source.back() * axis.stride, start);
    }
    return select(
        covers, columns({index[0], index[1] * area + flat_position(tap, window.taps()), flat_position(source, blocks)}),
        0);
  });
}

}  // namespace

void add_scatters(Operators& operators) {
  operators["ScatterElements"] = {scatter_elements};
  operators["ScatterND"] = {scatter_slices};
  operators["MaxUnpool"] = {max_unpool};
  operators["TensorScatter"] = {tensor_scatter};
  operators["Col2Im"] = {columns_to_image};
}

}  // namespace octavo::lower
