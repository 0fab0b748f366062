// Operators that move elements without changing them.
#include <numeric>

#include "lower/node.h"

namespace octavo::lower {
namespace {

Outputs transpose(const Node& node) {
  const int rank = node[0].rank();
  const std::vector<int> axes = first_axes(rank);
  std::vector<int> order;
  for (const int64_t axis : node.list("perm", {axes.rbegin(), axes.rend()})) order.push_back(to_axis(axis, rank));
  if (!std::ranges::is_permutation(order, axes)) fail("[{}] is not an order of {} axes", fmt::join(order, ","), rank);
  const Quantization* steps = node->quantization_of(node[0]);
  if (steps == nullptr) return node->permute(node[0], order);
  // PyTorch writes a quantized Linear's weights this way.
  const auto axis = static_cast<int>(std::ranges::find(order, steps->axis) - order.begin());
  return node->dequantize({node->permute(steps->source, order), steps->scales, steps->zero_points, axis});
}

// Counts `position` from the end if it is negative, and brings it into [low, size + high].
Dim slice_bound(Guards& guards, const Dim& position, const Dim& size, int low, int high) {
  if (position.is_constant() && position.sample() >= kMaxElements) return size + high;
  if (position.is_constant() && position.sample() <= -kMaxElements) return guards.min(low, size + high);
  return guards.min(guards.max(guards.less(position, 0) ? position + size : position, low), size + high);
}

Outputs slice(const Node& node) {
  Ref x = node[0];
  Guards& guards = node->guards();
  const Dims starts = node.sizes(1), ends = node.sizes(2);
  const std::vector<int> axes = node.has(3) ? node.axes(3, x.rank()) : first_axes(count_of(starts));
  const Shape steps = node.has(4) ? node.integers(4) : Shape(starts.size(), 1);
  if (ends.size() != starts.size() || axes.size() != starts.size() || steps.size() != starts.size()) {
    fail("its starts, ends, axes and steps differ in length");
  }
  for (int i = 0; i < count_of(axes); ++i) {
    const int64_t step = std::clamp(steps[i], -kMaxElements, kMaxElements);
    if (step == 0) fail("its step is 0");
    const Dim size = x.size(to_axis(axes[i], x.rank()));
    const int back = step < 0 ? -1 : 0;
    const Dim start = slice_bound(guards, starts[i], size, 0, back),
              end = slice_bound(guards, ends[i], size, back, back);
    const Dim span = guards.max(step < 0 ? start - end : end - start, 0);
    x = node->slice(x, axes[i], start, span.parts_of(std::abs(step)), step);
  }
  return x;
}

Outputs split(const Node& node) {
  const Ref x = node[0];
  const int axis = to_axis(node.integer("axis", 0), x.rank()), parts = node.output_count();
  Dims sizes(parts, x.size(axis).parts_of(parts));
  sizes.back() = x.size(axis) - sizes[0] * (parts - 1);
  if (node.has(1)) sizes = node.sizes(1);
  if (count_of(sizes) != parts) fail("it has {} sizes for {} outputs", sizes.size(), parts);
  return split_along(node, axis, sizes);
}

Outputs tile(const Node& node) {
  const Ref x = node[0];
  const Dims repeats = node.sizes(1);
  if (count_of(repeats) != x.rank()) fail("it has {} repeats for {} axes", repeats.size(), x.rank());
  Dims shape;
  std::ranges::transform(x.shape(), repeats, std::back_inserter(shape), std::multiplies{});
  return node->map(x.dtype(), shape, [&](Index index) {
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (repeats[axis] != 1) index[axis] = index[axis] % x.size(axis);
    }
    return x(index);
  });
}

Expr padded_position(const std::string& mode, const Expr& position, const Dim& size) {
  const auto wrapped = [&](const Expr& period) { return (position % period + period) % period; };
  if (mode == "constant" || mode == "edge") return clamp(position, 0, size - 1);
  if (mode == "wrap") return wrapped(size);
  if (mode != "reflect") fail("its mode '{}' is unknown", mode);
  const Expr phase = wrapped(max(size * 2 - 2, 1));
  return min(phase, size * 2 - 2 - phase);
}

Outputs pad(const Node& node) {
  Ref x = node[0];
  Dims pads = node.sizes(1);
  const std::vector<int> axes = node.has(3) ? node.axes(3, x.rank()) : first_axes(x.rank());
  if (pads.size() != 2 * axes.size()) fail("it has {} pads for {} axes", pads.size(), axes.size());
  const std::string mode = node.text("mode", "constant");
  const Expr filler = node.has(2) ? node.scalar(2) : Expr(0);
  Dims shape = x.shape();
  for (int i = 0; i < count_of(axes); ++i) {
    Dim &before = pads[i], &after = pads[i + axes.size()];
    shape[axes[i]] = shape[axes[i]] + before + after;
    if (mode == "constant") continue;
    // Negative pads crop first, so the other side repeats only what is left.
    const Dim front = node->guards().max(0 - before, 0), back = node->guards().max(0 - after, 0);
    x = node->slice(x, axes[i], front, x.size(axes[i]) - front - back);
    before = before + front;
    after = after + back;
  }
  const bool empty = node->guards().equal(product(x.shape()), 0);
  return node->map(x.dtype(), shape, [&](Index index) {
    Expr inside = 1;
    for (int i = 0; i < count_of(axes); ++i) {
      if (pads[i] == 0 && pads[i + axes.size()] == 0) continue;
      const Expr position = index[axes[i]] - pads[i];
      index[axes[i]] = padded_position(mode, position, x.size(axes[i]));
      if (mode == "constant") inside = inside * equal(index[axes[i]], position);
    }
    return empty ? filler : select(inside, x(index), filler);
  });
}

Outputs triangle(const Node& node) {
  const Ref x = node.with_rank(0, 2);
  const Expr offset = node.has(1) ? node.scalar(1) : cast(0, DType::Int64);
  return node->map(x.dtype(), x.shape(), [&](const Index& index) {
    const Expr diagonal = cast(index.back() - index[x.rank() - 2], offset->type);
    return select(node.flag("upper", true) ? offset <= diagonal : diagonal <= offset, x(index), 0);
  });
}

Outputs reverse_sequence(const Node& node) {
  const Ref x = node.with_rank(0, 2);
  const int time = to_axis(node.integer("time_axis", 0), 2), batch = to_axis(node.integer("batch_axis", 1), 2);
  return node->map(x.dtype(), x.shape(), [&](Index index) {
    const Expr length = node.position(node->broadcast_load(node[1], {x.size(batch)}, {index[batch]}), x.size(time) + 1);
    index[time] = select(index[time] < length, length - 1 - index[time], index[time]);
    return x(index);
  });
}

// Both directions relate a pixel (y * block + dy, x * block + dx) of channel c to one channel of the deep tensor.
Outputs rearrange_blocks(const Node& node, bool to_space) {
  const Ref x = node[0];
  const int64_t block = node.integer("blocksize", 0);
  const bool channel_first = node.text("mode", "DCR") == "CRD";
  const auto divides = [&](const Dim& size, const Dim& by) { return node->guards().equal(size / by * by, size); };
  const Dim area = Dim(block) * block;
  if (x.rank() != 4 || block < 1 ||
      !(to_space ? divides(x.size(1), area) : divides(x.size(2), block) && divides(x.size(3), block))) {
    fail("blocks of {} do not fit the shape {}", block, format_shape(samples(x.shape())));
  }
  const Dim channels = to_space ? x.size(1) / area : x.size(1);
  if (to_space) {
    return node->map(x.dtype(), {x.size(0), channels, x.size(2) * block, x.size(3) * block}, [&](const Index& i) {
      const Expr cell = i[2] % block * block + i[3] % block;
      return x({i[0], channel_first ? i[1] * area + cell : cell * channels + i[1], i[2] / block, i[3] / block});
    });
  }
  return node->map(x.dtype(), {x.size(0), channels * area, x.size(2) / block, x.size(3) / block}, [&](const Index& i) {
    const Expr cell = channel_first ? i[1] % area : i[1] / channels,
               channel = channel_first ? i[1] / area : i[1] % channels;
    return x({i[0], channel, i[2] * block + cell / block, i[3] * block + cell % block});
  });
}

}  // namespace

Outputs split_along(const Node& node, int axis, const Dims& sizes) {
  const Ref x = node[0];
  const bool fits = node->guards().equal(std::accumulate(sizes.begin(), sizes.end(), Dim(0)), x.size(axis)) &&
                    std::ranges::none_of(sizes, [&](const Dim& size) { return node->guards().less(size, 0); });
  if (!fits) fail("it cannot split a size of {} into [{}]", x.size(axis).sample(), fmt::join(samples(sizes), ","));
  Outputs outputs;
  Dim start = 0;
  for (const Dim& size : sizes) {
    outputs.push_back(node->slice(x, axis, start, size));
    start = start + size;
  }
  return outputs;
}

void add_movement(Operators& operators) {
  operators["Transpose"] = {transpose};
  operators["Slice"] = {slice, first_input};
  operators["Split"] = {split, first_input};
  operators["Trilu"] = {triangle};
  operators["ReverseSequence"] = {reverse_sequence};
  operators["Tile"] = {tile, first_input};
  operators["Pad"] = {pad};
  operators["DepthToSpace"] = {[](const Node& node) { return rearrange_blocks(node, true); }, first_input};
  operators["SpaceToDepth"] = {[](const Node& node) { return rearrange_blocks(node, false); }, first_input};
  operators["Concat"] = {
      [](const Node& node) { return node->concat(node.inputs(), to_axis(node.integer("axis", 0), node[0].rank())); },
      &Node::input_count};
}

}  // namespace octavo::lower
