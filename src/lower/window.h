// The sliding window that convolutions and pooling share.
#pragma once

#include "lower/node.h"

namespace octavo::lower {

/// One spatial axis.
struct WindowAxis {
  Dim size, outputs;
  int64_t taps = 1, stride = 1, dilation = 1, pad_before = 0, pad_after = 0;
  bool overhangs = false;  ///< ceil_mode lets the last window pass the padding

  int64_t extent() const { return (taps - 1) * dilation + 1; }
  Expr first_position(const Expr& output) const { return output * stride - pad_before; }
};

struct Window {
  std::vector<WindowAxis> axes;

  /// Reads strides, dilations and pads, and leaves `outputs` unset.
  static Window read(const Node& node, const Ref& x, const Shape& taps);
  /// Also applies auto_pad and ceil_mode, and sets `outputs`.
  static Window over(const Node& node, const Ref& x, const Shape& taps);

  Dims taps() const;
  Dims output_shape(const Dim& batch, const Dim& channels) const;

  /// The element of `x` under one tap. Outside it is `padding` or, if that is empty, the nearest element.
  Expr load(const Ref& x, Index output, std::span<const Expr> tap, const Expr& padding) const;
};

}  // namespace octavo::lower
