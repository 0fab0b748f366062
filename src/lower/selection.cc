// Operators that sort elements or choose among them. Most have a size that depends on data.
#include <cmath>

#include "lower/node.h"

namespace octavo::lower {
namespace {

using routines::Kind;

// For each row along the last axis, the positions of its first `k` elements in order.
Ref first_in_order(Builder& builder, const Ref& x, const Dim& k, bool descending) {
  Dims shape = x.shape();
  const Dim length = shape.back(), room = shape.back() = builder.guards().min(length, k * 2 + routines::kLargestTeam);
  const Ref order = builder.routine(DType::Int32, shape, Kind::TopK, {builder.converted(x, compute_type(x.dtype()))},
                                    {length, k, room, descending ? 1 : 0},
                                    builder.guards().equal(k, 0) ? 0 : product(part_of(shape, 0, x.rank() - 1)));
  return builder.slice(order, x.rank() - 1, 0, k);
}

// The row-major positions at which `test` holds.
Ref positions_where(const Node& node, const Dims& shape, const Builder::Element& test) {
  const Dim length = product(shape);
  const Ref found = node.checkpoint(
      node->routine(DType::Int32, {length + 1}, Kind::Positions, {node->map(DType::Bool, shape, test)}, {length}));
  return node->slice(found, 0, 1, node.measured(node->slice(found, 0, 0, 1)));
}

Ref positions_of_true(const Node& node, const Ref& x) {
  return positions_where(node, x.shape(), [&](const Index& index) { return convert(x(index), DType::Bool); });
}

Outputs top_k(const Node& node) {
  const int axis = to_axis(node.integer("axis", -1), node[0].rank()), last = node[0].rank() - 1;
  const Ref x = node->move_axis(node[0], axis, last);
  const Dim k = node.size(1);
  if (node->guards().less(k, 0) || node->guards().less(x.size(last), k))
    fail("it cannot take {} of {} elements; use a larger input", k.sample(), x.size(last).sample());
  const Ref order = first_in_order(node.builder(), x, k, node.flag("largest", true));
  const Ref values = node->map(x.dtype(), order.shape(),
                               [&](const Index& index) { return x(joined(part_of(index, 0, last), {order(index)})); });
  return {node->move_axis(values, last, axis), node->move_axis(node->converted(order, DType::Int64), last, axis)};
}

// The coordinate on `axis`, which is itself computed, of a row-major position.
Expr coordinate(const Expr& position, const Dims& shape, const Expr& axis) {
  const Index index = index_at(position, shape);
  Expr result = index.empty() ? position : index[0];
  for (int i = 1; i < count_of(index); ++i) result = select(equal(axis, i), index[i], result);
  return result;
}

Outputs non_zero(const Node& node) {
  const Ref found = positions_of_true(node, node[0]);
  return node->map(DType::Int64, {node[0].rank(), found.size(0)},
                   [&](const Index& index) { return coordinate(found({index[1]}), node[0].shape(), index[0]); });
}

Outputs compress(const Node& node) {
  const bool is_flat = node.attribute("axis") == nullptr;
  const Ref x = is_flat ? node->reshape(node[0], {product(node[0].shape())}) : node[0];
  const int axis = to_axis(node.integer("axis", 0), x.rank());
  const Ref condition = node[1];
  if (condition.rank() != 1) fail("its condition must have one axis");
  const Ref found =
      positions_of_true(node, node->slice(condition, 0, 0, node->guards().min(condition.size(0), x.size(axis))));
  Dims shape = x.shape();
  shape[axis] = found.size(0);
  return node->map(x.dtype(), shape, [&](Index index) {
    index[axis] = found({index[axis]});
    return x(index);
  });
}

Ref corners_of(const Node& node, const Ref& boxes) {
  return node->map(DType::Float32, boxes.shape(), [&](const Index& index) {
    const Expr a = boxes({index[0], index[1], index[2] % 2}), b = boxes({index[0], index[1], index[2] % 2 + 2});
    return node.flag("center_point_box") ? select(index[2] < 2, a - b / 2, a + b / 2)
                                         : select(index[2] < 2, min(a, b), max(a, b));
  });
}

Outputs non_max_suppression(const Node& node) {
  const Ref boxes = node[0], scores = node[1];
  Guards& guards = node->guards();
  if (boxes.rank() != 3 || scores.rank() != 3 || scores.dtype() != DType::Float32 || !guards.equal(boxes.size(2), 4) ||
      !guards.equal(boxes.size(0), scores.size(0)) || !guards.equal(boxes.size(1), scores.size(2))) {
    fail("boxes {} do not fit scores {}", format_shape(samples(boxes.shape())), format_shape(samples(scores.shape())));
  }
  const auto setting = [&](int input, double otherwise) {
    return cast(node.has(input) ? node.scalar(input) : otherwise, DType::Float32);
  };
  const Ref limits = node->map(DType::Float32, {3}, [&](const Index& index) {
    return select(index[0] < 1, setting(3, 0), select(index[0] < 2, setting(4, -INFINITY), setting(2, 0)));
  });
  const Ref kept = node.checkpoint(node->routine(DType::Int32, scores.shape(), Kind::Suppress,
                                                 {corners_of(node, boxes), scores, limits},
                                                 {scores.size(2), scores.size(1)}, scores.size(0) * scores.size(1)));
  const Ref found = positions_where(node, kept.shape(), [&](const Index& index) { return 0 <= kept(index); });
  return node->map(DType::Int64, {found.size(0), 3}, [&](const Index& index) {
    const Index at = index_at(found({index[0]}), kept.shape());
    return select(index[1] < 1, at[0], select(index[1] < 2, at[1], kept(at)));
  });
}

Ref running_total(Builder& builder, const Ref& x, int axis, routines::Combine how) {
  const DType wide = compute_type(x.dtype());
  const Dim inner = product(part_of(x.shape(), axis + 1, x.rank())),
            lines = product(part_of(x.shape(), 0, axis)) * inner;
  return builder.routine(wide, x.shape(), Kind::Scan, {builder.converted(x, wide)}, {lines, x.size(axis), inner, how},
                         lines.parts_of(routines::kLargestTeam));
}

Operator cumulative(routines::Combine how) {
  return {[=](const Node& node) {
    const int axis = to_axis(node->guards().pin(node.size(1)), node[0].rank());
    const Dim length = node[0].size(axis);
    const auto in_direction = [&](const Ref& x) {
      return node.flag("reverse") ? node->slice(x, axis, length - 1, length, -1) : x;
    };
    const Ref totals = running_total(node.builder(), in_direction(node[0]), axis, how);
    return in_direction(node->map(node[0].dtype(), totals.shape(), [&](Index index) {
      if (!node.flag("exclusive")) return convert(totals(index), node[0].dtype());
      const Expr step = std::exchange(index[axis], max(index[axis] - 1, 0));
      return select(step < 1, how == routines::kMultiply ? 1 : 0, convert(totals(index), node[0].dtype()));
    }));
  }};
}

Outputs unique(const Node& node) {
  if (node.attribute("axis") != nullptr && node[0].rank() != 1) fail("it finds unique elements, but not unique slices");
  const Dim length = product(node[0].shape());
  const Ref x = node->reshape(node[0], {length});
  const auto list = [&](DType dtype, const Dim& count, const std::function<Expr(const Expr&)>& item) {
    return node->map(dtype, {count}, [&](const Index& index) { return item(index[0]); });
  };
  const auto inverse = [&](const Ref& order) {
    return node->routine(DType::Int32, order.shape(), Kind::LastWriter, {order}, {order.size(0), order.size(0)});
  };
  const Ref order = node.checkpoint(first_in_order(node.builder(), x, length, false));
  const auto starts_run = [&](const Expr& i) {
    return max(i < 1, 1 - equal(x({order({i})}), x({order({max(i - 1, 0)})})));
  };
  const Ref starts = positions_where(node, {length}, [&](const Index& index) { return starts_run(index[0]); });
  const Dim count = starts.size(0);
  const Ref firsts = list(DType::Int32, count, [&](const Expr& run) { return order({starts({run})}); });
  const Ref runs = node.flag("sorted", true) ? list(DType::Int32, count, std::identity{})
                                             : first_in_order(node.builder(), firsts, count, false);
  const Ref runs_so_far = running_total(node.builder(), list(DType::Int32, length, starts_run), 0, routines::kAdd);
  const Ref ranks = inverse(order), places = inverse(runs);
  return {list(x.dtype(), count, [&](const Expr& i) { return x({firsts({runs({i})})}); }),
          list(DType::Int64, count, [&](const Expr& i) { return firsts({runs({i})}); }),
          list(DType::Int64, length, [&](const Expr& i) { return places({runs_so_far({ranks({i})}) - 1}); }),
          list(DType::Int64, count, [&](const Expr& i) {
            const Expr next = runs({i}) + 1;
            return select(next < count, starts({min(next, count - 1)}), length) - starts({runs({i})});
          })};
}

}  // namespace

void add_selection(Operators& operators) {
  operators["TopK"] = {top_k};
  operators["NonZero"] = {non_zero};
  operators["Compress"] = {compress};
  operators["NonMaxSuppression"] = {non_max_suppression};
  operators["Unique"] = {unique};
  operators["CumSum"] = cumulative(routines::kAdd);
  operators["CumProd"] = cumulative(routines::kMultiply);
}

}  // namespace octavo::lower
