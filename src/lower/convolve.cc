#include "lower/convolve.h"

#include <numeric>

namespace octavo::lower {
namespace {

// The deepest sum of products of 255 and 128 that fits 32 bits.
constexpr int64_t kMaxExactDepth = kMaxElements / (int64_t{255} * 128);
// What kernels read and write at a time.
constexpr int64_t kUnit = 16;

// How many groups to treat as one, so that each fills whole tiles. If none does, all of them.
int64_t groups_per_bundle(int64_t channels, int64_t filters, int64_t groups) {
  const int64_t bundle = kUnit / std::gcd(std::gcd(channels, filters), kUnit);
  return groups % bundle == 0 ? bundle : groups;
}

// [filters, channels, height, width] to [filters, height, width, channels of a bundle], with zeros between groups.
Tensor bundled_filters(const Tensor& weights, int64_t groups, int64_t bundle) {
  Tensor grouped = transposed(weights, {0, 2, 3, 1});
  if (bundle == 1) return grouped;
  Shape shape = grouped.shape();
  const int64_t run = shape[3] * size_of(weights.dtype()), runs = shape[0] * shape[1] * shape[2];
  shape[3] *= bundle;
  Tensor dense = zeros(weights.dtype(), shape);
  for (int64_t i = 0; i < runs; ++i) {
    std::copy_n(grouped.data<char>() + i * run, run,
                dense.data<char>() + (i * bundle + i / (runs / groups) % bundle) * run);
  }
  return dense;
}

// Not if the tiles would be nearly all padding, or zeros between groups.
bool suits_tiles(const Factors& factors, const Window& window, int64_t groups) {
  const Shape shape = samples(factors.weights.shape());
  const bool in_float32 = factors.weights.dtype() == DType::Float32 && factors.input.dtype() == DType::Float32;
  if (window.axes.size() > 2 || element_count(shape) == 0 || !(factors.is_integer() || in_float32)) return false;
  if (groups == 1) return shape[0] >= 4 || element_count(shape) > 64;
  return groups_per_bundle(shape[1], shape[0] / groups, groups) <= 4 * kUnit;
}

Ref as_matrix_product(Builder& builder, const Factors& factors, const Tensor& weights, Window window, int64_t groups,
                      const Builder::Epilogue& epilogue) {
  const bool flat = window.axes.size() == 1;
  if (flat) window.axes.insert(window.axes.begin(), {1, 1});
  const int64_t bundle = groups_per_bundle(weights.shape()[1], weights.shape()[0] / groups, groups);
  Conv conv{.input = (flat ? builder.permute(factors.input, {0, 1, -1, 2}) : factors.input).id(),
            .weights = bundled_filters(
                weights.reshaped({weights.shape()[0], weights.shape()[1], window.axes[0].taps, window.axes[1].taps}),
                groups, bundle),
            .model_weights = weights.elements(),
            .groups = static_cast<int>(groups / bundle),
            .zero_point = factors.zero_point};
  for (const int i : {0, 1}) {
    conv.stride[i] = static_cast<int>(window.axes[i].stride);
    conv.dilation[i] = static_cast<int>(window.axes[i].dilation);
    conv.pad_before[i] = static_cast<int>(window.axes[i].pad_before);
    conv.pad_after[i] = static_cast<int>(window.axes[i].pad_after);
  }
  const Expr body = epilogue(Expr::accumulator(compute_type(weights.dtype())), loop_index(4));
  const Ref result =
      builder.add({{}, DType::Float32, window.output_shape(factors.input.size(0), conv.filters()), conv, body});
  return flat ? builder.permute(result, {0, 1, 3}) : result;
}

Ref as_reduction(Builder& builder, const Factors& factors, const Window& window, int64_t groups,
                 const Builder::Epilogue& epilogue) {
  const Ref &x = factors.input, &weights = factors.weights;
  const auto term = [&](Index index, Index position) {
    const Expr filter = index[1];
    index[1] = (groups == 1 ? 0 : filter / (weights.size(0) / groups)) * weights.size(1) + position[0];
    const Expr pixel = window.load(x, index, std::span(position).subspan(1), factors.zero_point) - factors.zero_point;
    position.insert(position.begin(), filter);
    return pixel * weights(position);
  };
  return builder.reduce(factors.is_integer() ? DType::Float32 : x.dtype(),
                        window.output_shape(x.size(0), weights.size(0)), Op::Add,
                        {weights.shape().begin() + 1, weights.shape().end()}, term, epilogue);
}

}  // namespace

Factors Factors::of(Builder& builder, const Ref& input, const Ref& weights, int filter_axis) {
  const Quantization *x = builder.quantization_of(input), *w = builder.quantization_of(weights);
  const bool exact = x != nullptr && w != nullptr && x->is_per_tensor() && is_byte(x->source.dtype()) &&
                     w->source.dtype() == DType::Int8 && (w->is_per_tensor() || w->axis == filter_axis) &&
                     std::ranges::count(w->zero_points, 0) == std::ssize(w->zero_points) &&
                     all_constant(weights.shape()) &&
                     product(weights.shape()).sample() <= kMaxExactDepth * weights.size(filter_axis).sample();
  if (!exact) return {input, weights};
  Factors factors{x->source, w->source, x->zero_points[0], w->scales};
  for (float& scale : factors.scales) scale *= x->scales[0];
  return factors;
}

Ref convolve(Builder& builder, const Factors& factors, const Window& window, int64_t groups) {
  const auto epilogue = [&](const Expr& sum, const Index& index) {
    return factors.is_integer() ? cast(sum, DType::Float32) * along_axis(builder, factors.scales, index, 1) : sum;
  };
  const std::optional<Tensor> fixed =
      suits_tiles(factors, window, groups) ? builder.constant(factors.weights) : std::nullopt;
  return fixed ? as_matrix_product(builder, factors, *fixed, window, groups, epilogue)
               : as_reduction(builder, factors, window, groups, epilogue);
}

}  // namespace octavo::lower
