// Interpolation, for operators that read between pixels.
#pragma once

#include "lower/node.h"

namespace octavo::lower {

struct Tap {
  Expr position, weight;
};
using Taps = std::vector<Tap>;

inline Expr to_float(const Expr& x) { return cast(x, DType::Float32); }

/// Keys's cubic kernel. `inner` says that the distance is at most 1.
Expr cubic_weight(const Expr& distance, bool inner, double a);

/// The pixels around `x`, at positions that are floats and may lie outside the image.
Taps linear_taps(const Expr& x);
Taps cubic_taps(const Expr& x, double a);

/// Brings the positions inside an axis, as integers. With `zero_outside`, those that it moves lose their weight.
Taps inside(Taps taps, const Dim& size, bool zero_outside = false);

/// The weighted sum of `x` over the taps of some axes, at `index` on the others.
Expr interpolate(const Ref& x, Index index, std::map<int, Taps> taps_by_axis);

}  // namespace octavo::lower
