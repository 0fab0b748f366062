#include "lower/convolve.h"

#include <numeric>

namespace octavo::lower {
namespace {

// The deepest sum of products of 255 and a weight of 1 that fits 32 bits.
constexpr int64_t kMaxExactDepth = kMaxElements / 255;
// What kernels read and write at a time.
constexpr int64_t kUnit = 16;

// How many groups to treat as one, so that each fills whole tiles. If none does, all of them.
int64_t groups_per_bundle(int64_t channels, int64_t filters, int64_t groups) {
  const int64_t bundle = kUnit / std::gcd(std::gcd(channels, filters), kUnit);
  return groups % bundle == 0 || (channels * filters == 1 && groups > bundle) ? bundle : groups;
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
bool suits_tiles(const Factors& factors, int64_t groups) {
  const Shape shape = samples(factors.weights.shape());
  const bool in_float32 = factors.weights.dtype() == DType::Float32 && factors.input.dtype() == DType::Float32;
  const bool in_bytes = factors.weights.dtype() == DType::Int8 && is_byte(factors.input.dtype());
  if (element_count(shape) == 0 || !(in_bytes || in_float32)) return false;
  if (groups == 1) return shape[0] >= 4 || element_count(shape) > 64 || (factors.is_integer() && shape[1] >= kUnit);
  return groups_per_bundle(shape[1], shape[0] / groups, groups) <= 4 * kUnit;
}

DType result_type(const Factors& factors) {
  return !factors.is_integer() ? factors.input.dtype() : factors.scales.empty() ? DType::Int32 : DType::Float32;
}

// Weights too large for FP16, or so small that it would lose their digits, keep the layer in FP32.
bool suits_half(const Builder& builder, const Factors& factors, const Tensor& weights) {
  if (!builder.uses_half() || factors.is_integer() || factors.input.value().needs_fp32) return false;
  const auto [lowest, highest] = extremes_of(weights);
  const double largest = std::max(-lowest, highest);
  return largest <= Half::kLargest && largest >= Half::kLeastPrecise;
}

Ref as_matrix_product(Builder& builder, const Factors& factors, Tensor weights, Window window, int64_t groups,
                      const Builder::Epilogue& epilogue) {
  if (suits_half(builder, factors, weights)) weights = converted(weights, DType::Float16);
  const bool flat = window.axes.size() == 1;
  if (flat) window.axes.insert(window.axes.begin(), {1, 1});
  const int64_t bundle = groups_per_bundle(weights.shape()[1], weights.shape()[0] / groups, groups);
  Conv conv{.input = (flat ? builder.permute(factors.input, {0, 1, -1, 2}) : factors.input).id(),
            .weights = bundled_filters(
                weights.reshaped({weights.shape()[0], weights.shape()[1], window.axes[0].taps, window.axes[1].taps}),
                groups, bundle),
            .model_weights = weights.elements(),
            .groups = static_cast<int>(ceil_div(groups, bundle)),
            .is_depthwise = groups > 1 && weights.shape()[0] == groups && weights.shape()[1] == 1,
            .zero_point = factors.zero_point};
  for (const int i : {0, 1}) {
    conv.stride[i] = static_cast<int>(window.axes[i].stride);
    conv.dilation[i] = static_cast<int>(window.axes[i].dilation);
    conv.pad_before[i] = static_cast<int>(window.axes[i].pad_before);
    conv.pad_after[i] = static_cast<int>(window.axes[i].pad_after);
  }
  const Expr body = epilogue(Expr::accumulator(compute_type(weights.dtype())),
                             flat ? Index{Expr::index(0), Expr::index(1), Expr::index(3)} : loop_index(4));
  const Ref result =
      builder.add({{}, result_type(factors), window.output_shape(factors.input.size(0), conv.filters()), conv, body});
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
  return builder.reduce(result_type(factors), window.output_shape(x.size(0), weights.size(0)), Op::Add,
                        {weights.shape().begin() + 1, weights.shape().end()}, term, epilogue);
}

// A volume is a batch of planes, each with the planes under its window as further channels.
Ref by_planes(Builder& builder, Factors factors, const Window& window, int64_t groups) {
  const Ref x = factors.input;
  const WindowAxis& depth = window.axes[0];
  const Window along_depth{{depth}}, plane{part_of(window.axes, 1, count_of(window.axes))};
  const Dims image = part_of(x.shape(), 3, x.rank());
  factors.input = builder.map(
      x.dtype(), joined({x.size(0) * depth.outputs, x.size(1) * depth.taps}, image), [&](const Index& index) {
        const Index source = joined({index[0] / depth.outputs, index[1] / depth.taps, index[0] % depth.outputs},
                                    part_of(index, 2, count_of(index)));
        return along_depth.load(x, source, std::array{index[1] % depth.taps}, factors.zero_point);
      });
  builder.graph()[factors.input.id()].needs_fp32 = x.value().needs_fp32;
  factors.weights = builder.reshape(
      factors.weights, joined({factors.weights.size(0), factors.weights.size(1) * depth.taps}, plane.taps()));
  const Ref y = convolve(builder, factors, plane, groups);
  return builder.move_axis(builder.reshape(y, joined({x.size(0), depth.outputs}, part_of(y.shape(), 1, y.rank()))), 1,
                           2);
}

// Kernels pad with a zero point that they know beforehand.
Ref padded(Builder& builder, const Ref& x, Window& window, const Ref& zero) {
  Window identity = window;
  Dims shape = x.shape();
  for (int i = 0; i < count_of(window.axes); ++i) {
    WindowAxis& axis = window.axes[i];
    identity.axes[i].stride = 1;
    shape[2 + i] = axis.size = axis.size + std::exchange(axis.pad_before, 0) + std::exchange(axis.pad_after, 0);
  }
  if (shape == x.shape()) return x;
  return builder.map(x.dtype(), shape, [&](const Index& index) {
    return identity.load(x, index, Index(window.axes.size(), 0), zero({}));
  });
}

// The sum of (x - a) (w - b) is that of x w, less b times that of x, less a times that of w - b.
Builder::Epilogue without_zero_points(Builder& builder, const Factors& factors, const Window& window, int64_t groups) {
  const Ref& weights = factors.weights;
  const Dims filter = part_of(weights.shape(), 1, weights.rank());
  const auto weight_zero = [&builder, zeros = factors.weight_zeros](const Index& index, int axis) {
    return zeros.empty() ? Expr(0) : along_axis(builder, zeros, index, axis);
  };
  std::optional<Ref> pixel_sums, weight_sums;
  if (!factors.weight_zeros.empty()) {
    const Ref ones = builder.map(DType::Int8, joined({groups}, filter), [](const Index&) { return 1; });
    pixel_sums = convolve(builder, {factors.input, ones, factors.zero_point}, window, groups);
  }
  if (factors.computed_zero) {
    weight_sums = builder.reduce(
        DType::Int32, {weights.size(0)}, Op::Add, filter,
        [&](const Index& index, const Index& tap) { return weights(joined(index, tap)) - weight_zero(index, 0); });
  }
  return [=, zero = factors.computed_zero](Expr sum, Index index) {
    if (zero && weight_sums) sum = sum - (*zero)({}) * (*weight_sums)({index[1]});
    const Expr factor = weight_zero(index, 1);
    index[1] = index[1] / (weights.size(0) / groups);
    return pixel_sums ? sum - factor * (*pixel_sums)(index) : sum;
  };
}

// Sets the weights as int8, and says whether their sums fit 32 bits.
bool take_weights(Builder& builder, Factors& factors, Ref weights, std::vector<int> zeros, int filter_axis) {
  const std::optional<Tensor> fixed = is_byte(weights.dtype()) ? builder.constant(weights) : std::nullopt;
  if (!fixed) return false;
  if (fixed->dtype() == DType::UInt8) {
    const Tensor shifted(DType::Int8, fixed->shape());
    std::ranges::transform(elements_of<std::uint8_t>(*fixed), shifted.data<std::uint8_t>(),
                           [](int weight) { return weight ^ 128; });
    for (int& zero : zeros) zero -= 128;
    weights = builder.add_constant(shifted);
  }
  factors.weights = weights;
  if (std::ranges::count(zeros, 0) < std::ssize(zeros)) factors.weight_zeros = std::move(zeros);
  return fixed->elements() <= kMaxExactDepth / (factors.weight_zeros.empty() ? 128 : 255) * fixed->shape()[filter_axis];
}

// A zero point that has one axis runs along `axis`.
Ref centred(const Node& node, int input, int axis) {
  const Ref x = node[input];
  return node->map(DType::Int32, x.shape(), [&](const Index& index) {
    if (!node.has(input + 2)) return x(index);
    const Ref zero = node[input + 2];
    return x(index) - (zero.rank() == 1 ? node->broadcast_load(zero, {x.size(axis)}, {index[axis]})
                                        : node->broadcast_load(zero, x.shape(), index));
  });
}

}  // namespace

Factors Factors::of(Builder& builder, const Ref& input, const Ref& weights, int filter_axis, bool is_depthwise) {
  const Quantization *x = builder.quantization_of(input), *w = builder.quantization_of(weights);
  if (x == nullptr || w == nullptr || !is_byte(x->source.dtype()) || !(w->is_per_tensor() || w->axis == filter_axis))
    return {input, weights};
  // A depthwise filter reads one channel, so there each may have its own scale.
  const bool has_one_zero = std::ranges::count(x->zero_points, x->zero_points[0]) == std::ssize(x->zero_points);
  if (!x->is_per_tensor() && !(is_depthwise && x->axis == 1 && has_one_zero)) return {input, weights};
  Factors factors{x->source, w->source, x->zero_points[0]};
  for (std::size_t i = 0; i < std::max(x->scales.size(), w->scales.size()); ++i)
    factors.scales.push_back(w->scales[i % w->scales.size()] * x->scales[i % x->scales.size()]);
  return take_weights(builder, factors, w->source, w->zero_points, filter_axis) ? factors : Factors{input, weights};
}

Factors Factors::of_integers(const Node& node, int filter_axis) {
  Factors factors{node.with_rank(0, 1), node.with_rank(1, 1)};
  const std::optional<Tensor> zeros = node.has(3) ? node->constant(node[3]) : octavo::zeros(DType::Int8, {});
  const bool suits_kernels = is_byte(node[0].dtype()) && node[1].rank() >= 2 &&
                             (filter_axis == 0 || node[1].rank() == 2) &&
                             (!node.has(2) || product(node[2].shape()) == 1) && zeros &&
                             (zeros->elements() == 1 || node[1].size(filter_axis) == zeros->elements());
  if (!suits_kernels || !take_weights(node.builder(), factors, node[1], to_vector<int>(*zeros), filter_axis))
    return {centred(node, 0, std::max(node[0].rank() - 2, 0)),
            centred(node, 1, filter_axis == 0 ? 0 : node[1].rank() - 1)};
  if (!node.has(2)) return factors;
  if (const std::optional<Tensor> zero = node->constant(node[2])) {
    factors.zero_point = to_vector<int>(*zero)[0];
  } else {
    factors.computed_zero = node->reshape(node[2], {});
  }
  return factors;
}

Ref convolve(Builder& builder, Factors factors, Window window, int64_t groups) {
  if (factors.computed_zero) factors.input = padded(builder, factors.input, window, *factors.computed_zero);
  if (window.axes.size() > 2) return by_planes(builder, factors, window, groups);
  const Builder::Epilogue corrected = without_zero_points(builder, factors, window, groups);
  const auto epilogue = [&](const Expr& sum, const Index& index) {
    if (factors.scales.empty()) return corrected(sum, index);
    return cast(corrected(sum, index), DType::Float32) * along_axis(builder, factors.scales, index, 1);
  };
  const std::optional<Tensor> fixed = suits_tiles(factors, groups) ? builder.constant(factors.weights) : std::nullopt;
  return fixed ? as_matrix_product(builder, factors, *fixed, window, groups, epilogue)
               : as_reduction(builder, factors, window, groups, epilogue);
}

// With constant weights it is a 1x1 convolution whose pixels are the rows.
Ref times_matrix(Builder& builder, Factors factors, int filter_axis) {
  const Ref x = factors.input;
  Dims shape = x.shape(), rows = part_of(shape, 0, x.rank() - 1);
  shape.back() = factors.weights.size(filter_axis);
  const std::optional<Tensor> fixed = builder.constant(factors.weights);
  if (!fixed) {
    const Ref left = x.rank() == 1 ? builder.permute(x, {-1, 0}) : x;
    return builder.reshape(times_matrices(builder, left, builder.move_axis(factors.weights, filter_axis, 1)), shape);
  }
  if (rows.size() > 3) rows = {product(rows)};
  rows.resize(3, 1);
  factors.input = builder.permute(builder.reshape(x, joined(rows, {x.shape().back()})), {0, 3, 1, 2});
  builder.graph()[factors.input.id()].needs_fp32 = x.value().needs_fp32;
  const Tensor filters = transposed(*fixed, {filter_axis, 1 - filter_axis});
  factors.weights = builder.add_constant(filters.reshaped({filters.shape()[0], filters.shape()[1], 1, 1}));
  const Ref y = convolve(builder, factors, {{{rows[1], rows[1]}, {rows[2], rows[2]}}}, 1);
  return builder.reshape(builder.permute(y, {0, 2, 3, 1}), shape);
}

Ref times_matrices(Builder& builder, const Ref& a, const Ref& b) {
  const Dims batch = builder.broadcast(part_of(a.shape(), 0, a.rank() - 2), part_of(b.shape(), 0, b.rank() - 2));
  const Dim rows = a.size(a.rank() - 2), depth = a.shape().back(), columns = b.shape().back();
  const int row = count_of(batch);
  return builder.dot(
      a.dtype(), joined(batch, {rows, columns}), depth,
      [&](const Index& i, const Index& k) {
        return builder.broadcast_load(a, joined(batch, {rows, depth}), joined(part_of(i, 0, row + 1), k));
      },
      [&](const Index& i, const Index& k) {
        return builder.broadcast_load(b, joined(batch, {depth, columns}), joined(part_of(i, 0, row), {k[0], i.back()}));
      });
}

}  // namespace octavo::lower
