#include "lower/window.h"

namespace octavo::lower {
namespace {

constexpr int64_t kMaxWindowSetting = 1 << 15;

Shape setting(const Node& node, std::string_view name, int count, int64_t least) {
  const Shape values = node.list(name, Shape(count, least));
  const auto fits = [&](int64_t value) { return value >= least && value <= kMaxWindowSetting; };
  if (count_of(values) != count || !std::ranges::all_of(values, fits)) {
    fail("its {} are [{}], but it needs {} values from {} to {}", name, fmt::join(values, ","), count, least,
         kMaxWindowSetting);
  }
  return values;
}

}  // namespace

Window Window::read(const Node& node, const Ref& x, const Shape& taps) {
  const int count = count_of(taps);
  if (count == 0 || x.rank() != count + 2 || element_count(taps) == 0) {
    fail("a window of {} does not fit an input of shape {}", format_shape(taps), format_shape(samples(x.shape())));
  }
  const Shape strides = setting(node, "strides", count, 1), dilations = setting(node, "dilations", count, 1);
  const Shape pads = setting(node, "pads", 2 * count, 0);
  Window window;
  for (int i = 0; i < count; ++i) {
    window.axes.push_back({x.size(2 + i), 0, taps[i], strides[i], dilations[i], pads[i], pads[count + i]});
  }
  return window;
}

Window Window::over(const Node& node, const Ref& x, const Shape& taps) {
  Window window = read(node, x, taps);
  Guards& guards = node->guards();
  const std::string auto_pad = node.text("auto_pad", "NOTSET");
  for (WindowAxis& axis : window.axes) {
    if (auto_pad.starts_with("SAME")) {
      const Dim covered = (axis.size - 1) / axis.stride * axis.stride + axis.extent();
      const int64_t total = guards.pin(guards.max(covered - axis.size, 0));
      if (total > 2 * kMaxWindowSetting) fail("its padding is past the limit of {}", kMaxWindowSetting);
      axis.pad_before = auto_pad == "SAME_UPPER" ? total / 2 : total - total / 2;
      axis.pad_after = total - axis.pad_before;
    }
    axis.overhangs = node.flag("ceil_mode") && axis.stride > 1;
    const Dim slack =
        axis.size + axis.pad_before + axis.pad_after - axis.extent() + (axis.overhangs ? axis.stride - 1 : 0);
    if (guards.less(slack, 0) || guards.less(axis.size, 1)) {
      fail("its input {} is smaller than its window {}; use a larger input", format_shape(samples(x.shape())),
           format_shape(taps));
    }
    axis.outputs = slack / axis.stride + 1;
    const bool starts_in_padding =
        node.flag("ceil_mode") && !guards.less((axis.outputs - 1) * axis.stride, axis.size + axis.pad_before);
    if (starts_in_padding) axis.outputs = axis.outputs - 1;
  }
  return window;
}

Dims Window::taps() const {
  Dims taps;
  for (const WindowAxis& axis : axes) taps.emplace_back(axis.taps);
  return taps;
}

Dims Window::output_shape(const Dim& batch, const Dim& channels) const {
  Dims shape = {batch, channels};
  for (const WindowAxis& axis : axes) shape.push_back(axis.outputs);
  return shape;
}

Expr Window::load(const Ref& x, Index output, std::span<const Expr> tap, const Expr& padding) const {
  Expr inside = 1;
  for (int i = 0; i < count_of(axes); ++i) {
    const WindowAxis& axis = axes[i];
    const Expr position = axis.first_position(output[2 + i]) + tap[i] * axis.dilation;
    output[2 + i] = position;
    if (axis.pad_before == 0 && axis.pad_after == 0 && !axis.overhangs) continue;
    output[2 + i] = clamp(position, 0, axis.size - 1);
    inside = inside * equal(output[2 + i], position);
  }
  return padding ? select(inside, x(output), padding) : x(output);
}

}  // namespace octavo::lower
