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
