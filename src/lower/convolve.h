// What convolutions and matrix products have in common: all become a Conv where they can, and a Reduce where not.
#pragma once

#include "lower/window.h"

namespace octavo::lower {

/// The two sides of a product: floats, or the integers behind both if they allow an exact 32-bit sum.
struct Factors {
  Ref input, weights;
  int zero_point = 0;
  std::vector<float> scales = {};  ///< from the integer sum to the float result: one, or one per filter

  static Factors of(Builder& builder, const Ref& input, const Ref& weights, int filter_axis);
  bool is_integer() const { return !scales.empty(); }
};

/// `factors.input` is [batch, channels, ...] and `factors.weights` [filters, channels / groups, ...].
Ref convolve(Builder& builder, const Factors& factors, const Window& window, int64_t groups);

}  // namespace octavo::lower
