// Fourier transforms, as matrix products.
#include <cmath>
#include <numbers>

#include "lower/convolve.h"

namespace octavo::lower {
namespace {

constexpr int64_t kLongestSignal = 1 << 24;

// Longer transforms are split into two rounds of shorter ones, if their length has a factor.
constexpr int64_t kLongestMatrix = 512, kLongestPrime = 8192;

// [n][part][k][part]: what a real or imaginary 1 at n adds to frequency k. The angle is a share of `period`.
Tensor rotations(DType dtype, int64_t length, int64_t parts, int64_t frequencies, int64_t period, int sign) {
  Tensor table(DType::Float64, {length, parts, frequencies, 2});
  Shape at(4);
  for (double& entry : elements_of<double>(table)) {
    const double angle =
        2 * std::numbers::pi * static_cast<double>(sign * at[0] * at[2] % period) / static_cast<double>(period);
    entry = at[1] == at[3] ? std::cos(angle) : static_cast<double>(at[3] - at[1]) * std::sin(angle);
    next_index(at, table.shape());
  }
  return converted(table, dtype);
}

// The first `frequencies` of [rows, length, 1 or 2], as [rows, frequencies, 2].
Ref transform(Builder& builder, const Ref& x, int64_t frequencies, int sign) {
  const Dim rows = x.size(0);
  const int64_t length = x.size(1).sample(), parts = x.size(2).sample();
  auto first = static_cast<int64_t>(std::sqrt(length));
  while (length % first != 0) --first;
  if (length <= kLongestMatrix || first == 1) {
    if (length > kLongestPrime)
      fail("its length has the prime factor {}, past the limit of {}; pad the signal", length, kLongestPrime);
    const Ref flat = builder.reshape(x, {rows, length * parts});
    builder.graph()[flat.id()].needs_fp32 = true;
    const Tensor basis =
        rotations(x.dtype(), length, parts, frequencies, length, sign).reshaped({length * parts, frequencies * 2});
    return builder.reshape(times_matrix(builder, {flat, builder.add_constant(basis)}, 1), {rows, frequencies, 2});
  }
  const int64_t second = length / first;
  const auto along_columns = [&](const Ref& y, int64_t height, int64_t width) {
    const Ref columns = builder.permute(builder.reshape(y, {rows, height, width, y.shape().back()}), {0, 2, 1, 3});
    return builder.reshape(
        transform(builder, builder.reshape(columns, {rows * width, height, y.shape().back()}), height, sign),
        {rows, width, height, 2});
  };
  const Ref half_done = along_columns(x, first, second),
            turns = builder.add_constant(rotations(x.dtype(), second, 2, first, length, sign));
  const Ref turned = builder.map(x.dtype(), half_done.shape(), [&](const Index& i) {
    return half_done({i[0], i[1], i[2], 0}) * turns({i[1], 0, i[2], i[3]}) +
           half_done({i[0], i[1], i[2], 1}) * turns({i[1], 1, i[2], i[3]});
  });
  return builder.slice(
      builder.reshape(builder.permute(along_columns(turned, second, first), {0, 2, 1, 3}), {rows, length, 2}), 1, 0,
      frequencies);
}

// Along the last axis but one.
Ref spectrum(const Node& node, const Ref& x, bool one_sided, int sign) {
  const Dims batch = part_of(x.shape(), 0, x.rank() - 2);
  const int64_t length = node->guards().pin(x.size(x.rank() - 2)), parts = node->guards().pin(x.shape().back());
  if (length < 1 || parts < 1 || parts > 2 || !is_float(x.dtype()))
    fail("it needs real or complex floats, and a length of 1 or more");
  if (length > kLongestSignal) fail("its length {} is past the limit of {}", length, kLongestSignal);
  const int64_t frequencies = one_sided ? length / 2 + 1 : length;
  return node->reshape(transform(node.builder(), node->reshape(x, {product(batch), length, parts}), frequencies, sign),
                       joined(batch, {frequencies, 2}));
}

Outputs dft(const Node& node) {
  const int rank = node.with_rank(0, 2).rank(), last = rank - 2;
  const int axis = to_axis(
      node.has(2) ? node->guards().pin(node.size(2)) : node.integer("axis", node.stage().outline.opset() < 20 ? 1 : -2),
      rank);
  const Ref x = node->move_axis(node[0], axis, last);
  const bool inverse = node.flag("inverse"), mirrors = inverse && node.flag("onesided");
  if (axis > last || node->guards().equal(x.size(last), 0)) fail("it cannot transform axis {}", axis);
  Dims shape = x.shape();
  const Dim length = shape[last] = node.has(1) ? node.size(1) : mirrors ? x.size(last) * 2 - 2 : x.size(last);
  const Ref signal = node->map(x.dtype(), shape, [&](Index index) {
    const Expr position = mirrors ? min(index[last], length - index[last]) : index[last];
    const Expr conjugates = mirrors ? (position < index[last]) & index.back() : 0;
    index[last] = min(position, x.size(last) - 1);
    return select(equal(index[last], position), select(conjugates, 0 - x(index), x(index)), 0) / (inverse ? length : 1);
  });
  const Ref y = spectrum(node, signal, node.flag("onesided") && !inverse, inverse ? 1 : -1);
  return node->move_axis(mirrors ? node->slice(y, rank - 1, 0, 1) : y, last, axis);
}

Outputs stft(const Node& node) {
  const Ref x = node[0].rank() == 2 ? node->permute(node[0], {0, 1, -1}) : node.with_rank(0, 3);
  const Dim step = node.size(1), length = node.has(3)   ? node.size(3)
                                          : node.has(2) ? node.with_rank(2, 1).size(0)
                                                        : x.size(1);
  if (node->guards().less(step, 1) || node->guards().less(x.size(1), length))
    fail("its signal is shorter than a frame, or its step is not positive");
  const Ref frames =
      node->map(x.dtype(), {x.size(0), (x.size(1) - length) / step + 1, length, x.size(2)}, [&](const Index& i) {
        return x({i[0], i[1] * step + i[2], i[3]}) *
               (node.has(2) ? node->broadcast_load(node[2], {length}, {i[2]}) : 1);
      });
  return spectrum(node, frames, node.flag("onesided", true), -1);
}

// Triangles whose corners are evenly spaced in mels.
Outputs mel_weights(const Node& node) {
  const int64_t bands = node->guards().pin(node.size(0)), length = node->guards().pin(node.size(1));
  if (bands > kLongestSignal) fail("its {} bands are past the limit of {}", bands, kLongestSignal);
  const double rate = node.only_number(2), lowest = std::log1p(node.only_number(3) / 700),
               highest = std::log1p(node.only_number(4) / 700);
  const Dims shape = {length / 2 + 1, bands};
  element_count(samples(shape));
  std::vector<double> corners;
  for (int64_t i = 0; i < bands + 2; ++i) {
    const double hertz =
        700 * std::expm1(lowest + (highest - lowest) * static_cast<double>(i) / static_cast<double>(bands + 2));
    corners.push_back(std::floor(static_cast<double>(length + 1) * hertz / rate));
  }
  const Ref corner = node->add_constant(make_tensor(DType::Float32, {bands + 2}, corners));
  return node->map(model::to_dtype(static_cast<int>(node.integer("output_datatype", 1))), shape, [&](const Index& i) {
    const Expr bin = cast(i[0], DType::Float32), low = corner({i[1]}), peak = corner({i[1] + 1}),
               high = corner({i[1] + 2});
    return select(equal(bin, peak), 1,
                  max(select(bin < peak, (bin - low) / (peak - low), (high - bin) / (high - peak)), 0));
  });
}

}  // namespace

void add_signals(Operators& operators) {
  operators["DFT"] = {dft};
  operators["STFT"] = {stft};
  operators["MelWeightMatrix"] = {mel_weights};
}

}  // namespace octavo::lower
