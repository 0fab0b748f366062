#include "lower/taps.h"

namespace octavo::lower {

Expr cubic_weight(const Expr& distance, bool inner, double a) {
  const Expr d = apply(Op::Abs, {distance});
  return inner ? (d * (a + 2) - (a + 3)) * d * d + 1 : ((d * a - 5 * a) * d + 8 * a) * d - 4 * a;
}

Taps linear_taps(const Expr& x) {
  const Expr left = apply(Op::Floor, {x}), fraction = x - left;
  return {{left, 1 - fraction}, {left + 1, fraction}};
}

Taps cubic_taps(const Expr& x, double a) {
  const Expr left = apply(Op::Floor, {x}), fraction = x - left;
  Taps taps;
  for (int offset = -1; offset <= 2; ++offset)
    taps.push_back({left + offset, cubic_weight(fraction - offset, offset == 0 || offset == 1, a)});
  return taps;
}

Taps inside(Taps taps, const Dim& size, bool zero_outside) {
  for (Tap& tap : taps) {
    const Expr given = cast(tap.position, DType::Int32);
    tap.position = clamp(given, 0, size - 1);
    if (zero_outside) tap.weight = select(equal(tap.position, given), tap.weight, 0);
  }
  return taps;
}

Expr interpolate(const Ref& x, Index index, std::map<int, Taps> taps_by_axis) {
  if (taps_by_axis.empty()) return x(index);
  const auto first = taps_by_axis.extract(taps_by_axis.begin());
  Expr sum = 0;
  for (const Tap& tap : first.mapped()) {
    index[first.key()] = tap.position;
    sum = sum + interpolate(x, index, taps_by_axis) * cast(tap.weight, x.dtype());
  }
  return sum;
}

}  // namespace octavo::lower
