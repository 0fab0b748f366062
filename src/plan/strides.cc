#include <numeric>

#include "plan/passes.h"

namespace octavo::plan {

Dims dense_strides(const Dims& shape, int innermost, const Dim& inner_extent) {
  Dims strides(shape.size(), 1);
  Dim next = inner_extent;
  for (int axis = count_of(shape) - 1; axis >= 0; --axis) {
    if (axis != innermost) strides[axis] = std::exchange(next, next * shape[axis]);
  }
  return strides;
}

Dims row_major(const Dims& shape) { return dense_strides(shape, -1, 1); }

std::optional<std::vector<Group>> matching_groups(ir::Guards& guards, const Dims& a, const Dims& b) {
  std::vector<Group> groups;
  const int a_rank = count_of(a), b_rank = count_of(b);
  for (int i = 0, j = 0;;) {
    while (i < a_rank && a[i] == 1) ++i;
    while (j < b_rank && b[j] == 1) ++j;
    if (i == a_rank || j == b_rank) return i == a_rank && j == b_rank ? std::optional(groups) : std::nullopt;
    Group group{i, 0, j, 0};
    Dim left = a[i++], right = b[j++];
    while (left != right) {
      // A size that is 1 only on the sample belongs to the group that it completes.
      const bool grow_left =
          left.sample() < right.sample() || (left.sample() == right.sample() && i < a_rank && a[i].sample() == 1);
      const bool grow_right = !grow_left && (right.sample() < left.sample() || (j < b_rank && b[j].sample() == 1));
      if (!grow_left && !grow_right && guards.equal(left, right)) break;
      if (grow_left ? i == a_rank : j == b_rank) return std::nullopt;
      (grow_left ? left : right) = grow_left ? left * a[i++] : right * b[j++];
    }
    group.last = i;
    group.other_last = j;
    groups.push_back(group);
  }
}

std::optional<Placement> reshaped(ir::Guards& guards, const Placement& placement, const Dims& from, const Dims& to) {
  if (placement.strides == row_major(from)) return Placement{placement.buffer, placement.offset, row_major(to)};
  const auto groups = matching_groups(guards, from, to);
  if (!groups) return std::nullopt;
  Placement result{placement.buffer, placement.offset, Dims(to.size(), 0)};
  for (const Group& group : *groups) {
    std::optional<Dim> unit;
    Dim span = 1;
    for (int axis = group.last - 1; axis >= group.first; --axis) {
      if (from[axis] == 1) continue;
      if (!unit) unit = placement.strides[axis];
      if (!guards.equal(placement.strides[axis], *unit * span)) return std::nullopt;
      span = span * from[axis];
    }
    Dim stride = unit.value_or(1);
    for (int axis = group.other_last - 1; axis >= group.other_first; --axis) {
      result.strides[axis] = std::exchange(stride, stride * to[axis]);
    }
  }
  return result;
}

Access locate(const ir::Expr& load, const Placement& source, int axis_count, ir::Expr& rest) {
  Access access{{source.buffer, source.offset, Dims(axis_count, 0)}};
  for (int axis = 0; axis < count_of(source.strides); ++axis) {
    const ir::Affine index = to_affine(load[axis]);
    const Dim& stride = source.strides[axis];
    access.offset = access.offset + index.constant * stride;
    for (const auto& [loop_axis, step] : index.steps)
      access.strides[loop_axis] = access.strides[loop_axis] + step * stride;
    if (!index.rest) continue;
    rest = rest ? rest + index.rest * stride : index.rest * stride;
    access.granule = std::gcd(access.granule, stride.known_divisor());
  }
  return access;
}

std::optional<int64_t> pixel_pitch(Plan& plan, const ir::Value& input, const Placement& placement) {
  const Dims &shape = input.shape, &strides = placement.strides;
  if (plan.buffers[placement.buffer].kind != Buffer::Kind::Scratch || (shape[1] != 1 && strides[1] != 1))
    return std::nullopt;
  const int alignment = piece_elements(input.dtype);
  std::optional<Dim> pitch;
  Dim pixels = 1;
  for (const int axis : {3, 2, 0}) {
    if (shape[axis] == 1) continue;
    if (!pitch) pitch = strides[axis];
    if (!plan.graph.guards.equal(strides[axis], *pitch * pixels)) return std::nullopt;
    pixels = pixels * shape[axis];
  }
  if (!pitch) pitch = (shape[1] + 15) / 16 * 16;
  const bool aligned = pitch->sample() % alignment == 0 && placement.offset.known_divisor() % alignment == 0;
  if (!pitch->is_constant() || pitch->sample() < shape[1].sample() || !aligned) return std::nullopt;
  return pitch->sample();
}

}  // namespace octavo::plan
