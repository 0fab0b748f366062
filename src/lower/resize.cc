#include <cmath>

#include "lower/node.h"

namespace octavo::lower {
namespace {

struct Axis {
  int index;
  Dim from, to;
  Expr scale;
  int64_t whole_factor;  // 0 unless `to` is a constant multiple of `from`
};

struct Tap {
  Expr position, weight;
};

Expr to_float(const Expr& x) { return cast(x, DType::Float32); }

Dim scaled_size(Guards& guards, const Dim& size, double scale) {
  if (!(scale > 0 && scale < kMaxElements)) fail("its scale {} is not a positive number", scale);
  // Sixteenths cover the usual scales and keep the size symbolic.
  if (scale * 16 == std::floor(scale * 16)) return size * static_cast<int64_t>(scale * 16) / 16;
  return static_cast<int64_t>(static_cast<float>(guards.pin(size)) * static_cast<float>(scale));
}

std::vector<Axis> resized_axes(const Node& node) {
  const Ref x = node[0];
  const bool by_sizes = node.has(3) && product(node[3].shape()) != 0;
  const Dims sizes = by_sizes ? node.sizes(3) : Dims();
  const std::vector<double> scales = by_sizes ? std::vector<double>() : node.numbers(2);
  const std::vector<int> named = node.axes(node.input_count(), x.rank());
  const int count = count_of(sizes) + count_of(scales);
  if (count != (named.empty() ? x.rank() : count_of(named)))
    fail("it has {} sizes or scales for {} axes", count, x.rank());

  std::vector<Axis> axes;
  for (int i = 0; i < count; ++i) {
    const int axis = named.empty() ? i : named[i];
    const Dim from = x.size(axis), to = by_sizes ? sizes[i] : scaled_size(node->guards(), from, scales[i]);
    if (by_sizes ? node->guards().equal(from, to) : scales[i] == 1) continue;
    if (node->guards().equal(from, 0)) fail("it resizes an empty axis");
    const int64_t factor = to.sample() / from.sample();
    const bool whole = to == from * factor && (by_sizes || scales[i] == static_cast<double>(factor));
    axes.push_back(
        {axis, from, to, by_sizes ? to_float(to) / to_float(from) : to_float(scales[i]), whole ? factor : 0});
  }
  return axes;
}

Expr source_coordinate(const std::string& mode, const Axis& axis, const Expr& index) {
  const Expr x = to_float(index), from = to_float(axis.from), to = to_float(axis.to);
  const Expr centred = (x + 0.5) / axis.scale - 0.5;
  if (mode == "half_pixel") return centred;
  if (mode == "half_pixel_symmetric") return from * 0.5 * (1 - to / (axis.scale * from)) + centred;
  if (mode == "pytorch_half_pixel") return select(1 < to, centred, 0);
  if (mode == "align_corners") return select(1 < to, x * (from - 1) / (to - 1), 0);
  if (mode == "asymmetric") return x / axis.scale;
  if (mode == "tf_half_pixel_for_nn") return (x + 0.5) / axis.scale;
  fail("its coordinate_transformation_mode '{}' is not supported", mode);
}

Expr cubic_weight(const Expr& distance, bool inner, double a) {
  const Expr d = apply(Op::Abs, {distance});
  return inner ? (d * (a + 2) - (a + 3)) * d * d + 1 : ((d * a - 5 * a) * d + 8 * a) * d - 4 * a;
}

std::vector<Tap> taps_of(const Node& node, const Axis& axis, const Expr& index) {
  const std::string mode = node.text("mode", "nearest"), rounding = node.text("nearest_mode", "round_prefer_floor");
  const std::string coordinates = node.text("coordinate_transformation_mode", "half_pixel");
  const auto inside = [&](const Expr& position) { return clamp(cast(position, DType::Int32), 0, axis.from - 1); };
  const auto floor = [](const Expr& x) { return apply(Op::Floor, {x}); };
  const Expr x = source_coordinate(coordinates, axis, index);
  if (mode == "nearest") {
    const bool repeats = coordinates == "asymmetric" ? rounding == "floor"
                                                     : coordinates == "half_pixel" && rounding.starts_with("round");
    if (repeats && axis.whole_factor > 0) return {{index / axis.whole_factor, 1}};
    if (rounding == "floor") return {{inside(floor(x)), 1}};
    if (rounding == "round_prefer_ceil") return {{inside(floor(x + 0.5)), 1}};
    return {{inside(apply(Op::Ceil, {rounding == "ceil" ? x : x - 0.5})), 1}};
  }
  const Expr left = floor(x), fraction = x - left;
  if (mode == "linear") return {{inside(left), 1 - fraction}, {inside(left + 1), fraction}};
  if (mode != "cubic") fail("its mode '{}' is unknown", mode);

  std::vector<Tap> taps;
  Expr total = 0;
  for (int offset = -1; offset <= 2; ++offset) {
    const Expr position = inside(left + offset);
    Expr weight = cubic_weight(fraction - offset, offset == 0 || offset == 1, node.number("cubic_coeff_a", -0.75));
    if (node.flag("exclude_outside")) weight = select(equal(to_float(position), left + offset), weight, 0);
    total = total + weight;
    taps.push_back({position, weight});
  }
  for (Tap& tap : taps) tap.weight = tap.weight / (node.flag("exclude_outside") ? total : 1);
  return taps;
}

Expr interpolate(const Node& node, std::span<const Axis> axes, Index index) {
  if (axes.empty()) return node[0](index);
  Expr sum = 0;
  for (const Tap& tap : taps_of(node, axes[0], Expr(index[axes[0].index]))) {
    index[axes[0].index] = tap.position;
    sum = sum + interpolate(node, axes.subspan(1), index) * cast(tap.weight, node[0].dtype());
  }
  return sum;
}

bool is_nearest(const Node& node) { return node.text("mode", "nearest") == "nearest"; }

Outputs resize(const Node& node) {
  if (node.flag("antialias") || node.text("keep_aspect_ratio_policy", "stretch") != "stretch") {
    fail("antialias and keep_aspect_ratio_policy are not supported");
  }
  const std::vector<Axis> axes = resized_axes(node);
  if (!is_nearest(node) && (!is_float(node[0].dtype()) || axes.size() > 3))
    fail("it can only interpolate floats, along up to 3 axes");
  Dims shape = node[0].shape();
  for (const Axis& axis : axes) shape[axis.index] = axis.to;
  return node->map(node[0].dtype(), shape, [&](const Index& index) { return interpolate(node, axes, index); });
}

}  // namespace

void add_resize(Operators& operators) {
  operators["Resize"] = {resize, [](const Node& node) { return is_nearest(node) ? 1 : 0; }};
}

}  // namespace octavo::lower
