#include <cmath>

#include "lower/taps.h"

namespace octavo::lower {
namespace {

struct Axis {
  int index;
  Dim from, to;
  Expr scale;
  int64_t whole_factor;  // 0 unless `to` is a constant multiple of `from`
  std::optional<std::array<double, 2>> crop = {};
};

Dim scaled_size(Guards& guards, const Dim& size, double scale) {
  if (!(scale > 0 && scale < kMaxElements)) fail("its scale {} is not a positive number", scale);
  // Sixteenths cover the usual scales and keep the size symbolic.
  if (scale * 16 == std::floor(scale * 16)) return size * static_cast<int64_t>(scale * 16) / 16;
  return static_cast<int64_t>(static_cast<float>(guards.pin(size)) * static_cast<float>(scale));
}

std::string coordinate_mode(const Node& node) { return node.text("coordinate_transformation_mode", "half_pixel"); }

// One scale for all axes, which the sizes bound from above or below.
void keep_aspect_ratio(Guards& guards, std::vector<Axis>& axes, bool not_larger) {
  std::vector<float> scales;
  for (const Axis& axis : axes)
    scales.push_back(static_cast<float>(guards.pin(axis.to)) / static_cast<float>(guards.pin(axis.from)));
  const float scale = not_larger ? std::ranges::min(scales) : std::ranges::max(scales);
  for (Axis& axis : axes)
    axis = {axis.index, axis.from, std::lround(scale * static_cast<float>(axis.from.sample())), to_float(scale), 0};
}

std::vector<Axis> resized_axes(const Node& node) {
  const Ref x = node[0];
  const bool by_sizes = node.has(3) && product(node[3].shape()) != 0,
             crops = coordinate_mode(node) == "tf_crop_and_resize";
  const Dims sizes = by_sizes ? node.sizes(3) : Dims();
  const std::vector<double> scales = by_sizes ? std::vector<double>() : node.numbers(2);
  const std::vector<double> region = crops ? node.numbers(1) : std::vector<double>();
  const std::vector<int> named = node.axes(node.input_count(), x.rank());
  const int count = count_of(sizes) + count_of(scales);
  if (count != (named.empty() ? x.rank() : count_of(named)) || (crops && count_of(region) != 2 * count))
    fail("its sizes, scales or region do not fit {} axes", x.rank());

  std::vector<Axis> axes;
  const std::string policy = by_sizes ? node.text("keep_aspect_ratio_policy", "stretch") : "stretch";
  for (int i = 0; i < count; ++i) {
    const int axis = named.empty() ? i : named[i];
    const bool is_cropped = crops && (region[i] != 0 || region[count + i] != 1);
    const Dim from = x.size(axis), to = by_sizes ? sizes[i] : scaled_size(node->guards(), from, scales[i]);
    if (!is_cropped && policy == "stretch" && (by_sizes ? node->guards().equal(from, to) : scales[i] == 1)) continue;
    if (node->guards().equal(from, 0)) fail("it resizes an empty axis");
    const int64_t factor = to.sample() / from.sample();
    const bool whole = to == from * factor && (by_sizes || scales[i] == static_cast<double>(factor));
    axes.push_back(
        {axis, from, to, by_sizes ? to_float(to) / to_float(from) : to_float(scales[i]), whole ? factor : 0});
    if (crops) axes.back().crop = {region[i], region[count + i]};
  }
  if (policy != "stretch" && !axes.empty()) keep_aspect_ratio(node->guards(), axes, policy == "not_larger");
  return axes;
}

Expr source_coordinate(const std::string& mode, const Axis& axis, const Expr& index) {
  const Expr x = to_float(index), from = to_float(axis.from), to = to_float(axis.to);
  const Expr centred = (x + 0.5) / axis.scale - 0.5;
  if (axis.crop) {
    const auto [start, end] = *axis.crop;
    return select(1 < to, x * (end - start) * (from - 1) / (to - 1) + (from - 1) * start,
                  (from - 1) * ((start + end) / 2));
  }
  if (mode == "half_pixel") return centred;
  if (mode == "half_pixel_symmetric") return from * 0.5 * (1 - to / (axis.scale * from)) + centred;
  if (mode == "pytorch_half_pixel") return select(1 < to, centred, 0);
  if (mode == "align_corners") return select(1 < to, x * (from - 1) / (to - 1), 0);
  if (mode == "asymmetric") return x / axis.scale;
  if (mode == "tf_half_pixel_for_nn") return (x + 0.5) / axis.scale;
  fail("its coordinate_transformation_mode '{}' is not supported", mode);
}

bool is_nearest(const Node& node) { return node.text("mode", "nearest") == "nearest"; }

Expr nearest(const Node& node, const Axis& axis, const Expr& index) {
  const std::string rounding = node.text("nearest_mode", "round_prefer_floor"), coordinates = coordinate_mode(node);
  const bool repeats =
      coordinates == "asymmetric" ? rounding == "floor" : coordinates == "half_pixel" && rounding.starts_with("round");
  if (repeats && axis.whole_factor > 0) return index / axis.whole_factor;
  const Expr x = source_coordinate(coordinates, axis, index);
  const Expr rounded = rounding == "floor" || rounding == "round_prefer_ceil"
                           ? apply(Op::Floor, {rounding == "floor" ? x : x + 0.5})
                           : apply(Op::Ceil, {rounding == "ceil" ? x : x - 0.5});
  return inside({{rounded, 1}}, axis.from)[0].position;
}

Taps taps_of(const Node& node, const Axis& axis, const Expr& index) {
  if (is_nearest(node)) return {{nearest(node, axis, index), 1}};
  const Expr x = source_coordinate(coordinate_mode(node), axis, index);
  if (node.text("mode", "") == "linear") return inside(linear_taps(x), axis.from);
  Taps taps = inside(cubic_taps(x, node.number("cubic_coeff_a", -0.75)), axis.from, node.flag("exclude_outside"));
  Expr total = 0;
  for (const Tap& tap : taps) total = total + tap.weight;
  for (Tap& tap : taps) tap.weight = tap.weight / (node.flag("exclude_outside") ? total : 1);
  return taps;
}

// Shrinks one axis with a filter that is as much wider as the result is smaller.
Ref antialiased(const Node& node, const Ref& x, const Axis& axis) {
  const double scale = std::min(axis.scale.number().value_or(static_cast<double>(node->guards().pin(axis.to)) /
                                                             static_cast<double>(node->guards().pin(axis.from))),
                                1.0);
  if (!(scale > 1e-6)) fail("it cannot antialias at a scale of {}", scale);
  const bool is_cubic = node.text("mode", "") == "cubic";
  const auto reach = static_cast<int64_t>(std::ceil((is_cubic ? 2 : 1) / scale));
  const auto tap_at = [&](const Expr& output, const Expr& number) {
    const Expr centre = source_coordinate(coordinate_mode(node), axis, output);
    const Expr position = apply(Op::Floor, {centre}) + to_float(number + (1 - reach)),
               d = apply(Op::Abs, {position - centre}) * scale;
    const double a = node.number("cubic_coeff_a", -0.75);
    const Expr weight = is_cubic ? select(d <= 1, cubic_weight(d, true, a), select(d < 2, cubic_weight(d, false, a), 0))
                                 : max(1 - d, 0);
    return inside({{position, weight}}, axis.from, node.flag("exclude_outside"))[0];
  };
  const Ref totals = node->reduce(DType::Float32, {axis.to}, Op::Add, {2 * reach},
                                  [&](const Index& i, const Index& k) { return tap_at(i[0], k[0]).weight; });
  Dims shape = x.shape();
  shape[axis.index] = axis.to;
  return node->reduce(
      x.dtype(), shape, Op::Add, {2 * reach},
      [&](const Index& index, const Index& k) {
        return interpolate(x, index, {{axis.index, {tap_at(index[axis.index], k[0])}}});
      },
      [&](const Expr& sum, const Index& index) { return sum / cast(totals({index[axis.index]}), x.dtype()); });
}

Outputs resize(const Node& node) {
  std::vector<Axis> axes = resized_axes(node);
  if (!is_nearest(node) && (!is_float(node[0].dtype()) || axes.size() > 3))
    fail("it can only interpolate floats, along up to 3 axes");
  if (!is_nearest(node) && node.text("mode", "") != "linear" && node.text("mode", "") != "cubic")
    fail("its mode is unknown");
  const bool smooths = node.flag("antialias") && !is_nearest(node);
  Ref x = node[0];
  Dims shape = x.shape();
  for (const Axis& axis : axes) {
    shape[axis.index] = axis.to;
    if (smooths) x = antialiased(node, x, axis);
  }
  return node->map(x.dtype(), shape, [&](const Index& index) {
    std::map<int, Taps> taps;
    Expr is_inside = 1;
    for (const Axis& axis : axes) {
      if (!smooths) taps[axis.index] = taps_of(node, axis, index[axis.index]);
      if (!axis.crop) continue;
      const Expr source = source_coordinate("", axis, index[axis.index]);
      is_inside = is_inside & (0 <= source) & (source <= axis.from - 1);
    }
    return select(is_inside, interpolate(x, index, taps), node.number("extrapolation_value", 0));
  });
}

}  // namespace

void add_resize(Operators& operators) {
  operators["Resize"] = {resize, [](const Node& node) {
                           return is_nearest(node) && coordinate_mode(node) != "tf_crop_and_resize" ? 1 : 0;
                         }};
}

}  // namespace octavo::lower
