// Operators that pick elements at computed indices.
#include "lower/indices.h"

namespace octavo::lower {
namespace {

constexpr int64_t kFewIndices = 16;

// Whether the indices are known now, and so need no check at run time.
bool checks_now(const Node& node, const Dim& size) {
  const Ref indices = node[1];
  if (is_float(indices.dtype())) fail("its indices must be integers");
  Dims positions;
  if (const std::optional<Tensor> fixed = node->constant(indices)) {
    const auto [lowest, highest] = extremes_of(*fixed);
    if (fixed->elements() > 0) positions = {scalar::cast<int64_t>(lowest), scalar::cast<int64_t>(highest)};
  } else if (node->is_static(indices) && all_constant(indices.shape()) &&
             product(indices.shape()).sample() <= kFewIndices) {
    positions = node.sizes(1);
  } else {
    return false;
  }
  for (const Dim& position : positions) {
    if (!node->guards().less(position, size) || node->guards().less(position, 0 - size))
      fail("index {} is outside an axis of size {}", position.sample(), size.sample());
  }
  return true;
}

Outputs gather(const Node& node) {
  const Ref x = node[0], indices = node[1];
  const int axis = to_axis(node.integer("axis", 0), x.rank());
  const Dim size = x.size(axis);
  const bool is_checked = checks_now(node, size);
  Dims shape = x.shape();
  shape.insert(shape.erase(shape.begin() + axis), indices.shape().begin(), indices.shape().end());
  check_not_empty(node, shape);
  return node->map(x.dtype(), shape, [&](Index index) {
    const auto first = index.begin() + axis, last = first + indices.rank();
    const Expr given = indices({first, last}), narrow = cast(given, DType::Int32);
    index.insert(index.erase(first, last),
                 is_checked ? select(narrow < 0, narrow + size, narrow) : node.position(given, size));
    return x(index);
  });
}

Outputs gather_elements(const Node& node) {
  check_not_empty(node, node[1].shape());
  return node->map(node[0].dtype(), node[1].shape(),
                   [&](const Index& index) { return node[0](element_named(node, index)); });
}

Outputs gather_slices(const Node& node) {
  const Ref x = node[0], indices = node.with_rank(1, 1);
  const int batch_axes = to_axis(node.integer("batch_dims", 0), indices.rank()), rows = indices.rank() - 1;
  const Dims shape = joined(part_of(indices.shape(), 0, rows),
                            part_of(x.shape(), batch_axes + named_axes(node, batch_axes), x.rank()));
  check_not_empty(node, shape);
  return node->map(x.dtype(), shape, [&](const Index& index) {
    Index batch;
    for (int axis = 0; axis < batch_axes; ++axis)
      batch.push_back(node->guards().equal(x.size(axis), shape[axis]) ? index[axis]
                                                                      : node.position(index[axis], x.size(axis)));
    return x(joined(joined(batch, slice_named(node, part_of(index, 0, rows), batch_axes)),
                    part_of(index, rows, count_of(shape))));
  });
}

}  // namespace

Index element_named(const Node& node, const Index& index) {
  const Ref x = node[0], indices = node[1];
  const int along = to_axis(node.integer("axis", 0), x.rank());
  bool fits = indices.rank() == x.rank();
  for (int axis = 0; fits && axis < x.rank(); ++axis)
    fits = axis == along || !node->guards().less(x.size(axis), indices.size(axis));
  if (!fits)
    fail("indices {} do not fit data of shape {}", format_shape(samples(indices.shape())),
         format_shape(samples(x.shape())));
  Index named = index;
  named[along] = node.position(indices(index), x.size(along));
  return named;
}

int named_axes(const Node& node, int batch_axes) {
  const int64_t count = node->guards().pin(node.with_rank(1, 1).shape().back());
  if (batch_axes + count > node[0].rank()) fail("its indices name {} axes, which is more than its data has", count);
  return static_cast<int>(count);
}

Index slice_named(const Node& node, const Index& row, int batch_axes) {
  Index named;
  for (int i = 0; i < named_axes(node, batch_axes); ++i)
    named.push_back(node.position(node[1](joined(row, {i})), node[0].size(batch_axes + i)));
  return named;
}

void check_not_empty(const Node& node, const Dims& picked) {
  if (node->guards().equal(product(node[0].shape()), 0) && !node->guards().equal(product(picked), 0))
    fail("an index is out of range, since its data is empty");
}

void add_gathers(Operators& operators) {
  operators["Gather"] = {gather, first_input};
  operators["GatherElements"] = {gather_elements, first_input};
  operators["GatherND"] = {gather_slices, first_input};
}

}  // namespace octavo::lower
