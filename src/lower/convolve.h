// What convolutions and matrix products have in common: all become a Conv where they can, and a Reduce where not.
#pragma once

#include "lower/window.h"

namespace octavo::lower {

/// The two sides of a product: floats, or the integers behind both if they allow an exact 32-bit sum.
struct Factors {
  Ref input, weights;
  int zero_point = 0;
  /// From the integer sum to a float result: one, or one per filter. With none, the result is the sum.
  std::vector<float> scales = {};
  std::vector<int> weight_zeros = {};     ///< likewise; with none they are 0
  std::optional<Ref> computed_zero = {};  ///< the input's zero point, if only a run can tell it

  static Factors of(Builder& builder, const Ref& input, const Ref& weights, int filter_axis, bool is_depthwise = false);
  /// From the inputs of ConvInteger or MatMulInteger.
  static Factors of_integers(const Node& node, int filter_axis);
  bool is_integer() const { return is_byte(weights.dtype()); }
};

/// `factors.input` is [batch, channels, ...] and `factors.weights` [filters, channels / groups, ...].
Ref convolve(Builder& builder, Factors factors, Window window, int64_t groups);

/// `factors.input` is [..., depth], and `factors.weights` a matrix.
Ref times_matrix(Builder& builder, Factors factors, int filter_axis);

/// [..., rows, depth] times [..., depth, columns], with the leading axes broadcast.
Ref times_matrices(Builder& builder, const Ref& a, const Ref& b);

}  // namespace octavo::lower
