#include "cuda/weights.h"

#include <numeric>

#include "cuda/source.h"

namespace octavo::cuda {
namespace {

using plan::Convolution;

// A thread holds two of every eight columns. This makes those of one span adjacent filters.
int64_t filter_in_column(int64_t column, const Tile& tile) {
  const int span = tile.span;
  return column / span * span + column % 8 / 2 * (span / 4) + column % span / 8 * 2 + column % 2;
}

Tensor pack_floats(const Convolution& conv, const Tile& tile) {
  const int64_t depth = conv.weights.elements() / conv.filters(), padded = depth_steps(conv, tile) * tile.depth / 4;
  Tensor packed = zeros(DType::Float32, {ceil_div(conv.filters(), tile.columns), padded, tile.columns});
  for (int64_t filter = 0; filter < conv.filters(); ++filter) {
    float* column = packed.data<float>() + filter / tile.columns * padded * tile.columns + filter % tile.columns;
    for (int64_t k = 0; k < depth; ++k) column[k * tile.columns] = conv.weights.data<float>()[filter * depth + k];
  }
  return packed;
}

// [line of the window][four taps][channel][tap]
Tensor pack_depthwise(const Convolution& conv) {
  const int64_t words = ceil_div(conv.taps(1), 4), channels = round_up(conv.filters(), 4);
  Tensor packed = zeros(DType::Int8, {conv.taps(0), words, channels, 4});
  Shape at(3);
  for (int64_t from = 0; from < conv.weights.elements();
       from += conv.channels(), next_index(at, std::span(conv.weights.shape()).first(3))) {
    packed.data<std::int8_t>()[((at[1] * words + at[2] / 4) * channels + at[0]) * 4 + at[2] % 4] =
        conv.weights.data<std::int8_t>()[from + at[0] % conv.channels()];
  }
  return packed;
}

// A thread gives `wgmma` 16 adjacent bytes of a row, as every fourth word of the 64. The weights follow suit, swizzled.
void order_for_registers(const Tensor& packed) {
  for (int64_t column = 0; column < packed.elements() / 64; ++column) {
    int* const words = packed.data<int>() + column * 16;
    std::array<int, 16> given;
    std::copy_n(words, given.size(), given.begin());
    for (int word = 0; word < 16; ++word) words[(word % 4 ^ column / 2 % 4) * 4 + word / 4] = given[word];
  }
}

}  // namespace

std::array<int, 4> packing_key(const Tile& tile) {
  return {tile.family == Family::Wgmma ? tile.shifts : tile.in_groups ? -1 : 0, tile.columns, tile.span, tile.depth};
}

Tensor pack_weights(const Convolution& conv, const Tile& tile) {
  if (!uses_tensor_cores(conv)) return pack_floats(conv, tile);
  if (tile.family == Family::Depthwise) return pack_depthwise(conv);
  const bool swizzles = tile.family == Family::Wgmma;
  const int64_t steps = depth_steps(conv, tile), columns = round_up(conv.filters(), tile.columns);
  const int64_t taps = int64_t{conv.taps(0)} * conv.taps(1), channels = channel_bytes(conv),
                tap_bytes = round_up(channels, swizzles ? tile.depth : 16);
  Tensor packed = zeros(DType::Int8, {columns, steps, tile.depth});
  for (int64_t column = 0; column < columns; ++column) {
    const int64_t filter = filter_in_column(column, tile);
    for (int64_t tap = 0; tap < taps && filter < conv.filters(); ++tap) {
      for (int64_t channel = 0; channel < channels; channel += 16) {
        // Taps that share a stage follow each other.
        const int64_t k = tap / tile.shifts * tile.shifts * tap_bytes +
                          (channel / tile.depth * tile.shifts + tap % tile.shifts) * tile.depth + channel % tile.depth;
        int64_t within = column % tile.columns * tile.depth + k % tile.depth;
        if (swizzles) within ^= (within >> 7) % (tile.depth / 16) * 16;
        std::copy_n(conv.weights.data<char>() + (filter * taps + tap) * channels + channel,
                    std::min<int64_t>(16, channels - channel),
                    packed.data<char>() + (column / tile.columns * steps + k / tile.depth) * tile.columns * tile.depth +
                        within);
      }
    }
  }
  if (tile.in_groups) order_for_registers(packed);
  return packed;
}

Tensor pack_corrections(const Convolution& conv, const Tile& tile) {
  // Only the copy engine pads with 0; the other loops pad with the zero point and need just the first kind.
  const auto kinds = [&](int axis) -> int64_t {
    return tile.family == Family::Wgmma ? most_cut_taps(conv, axis) + 1 : 1;
  };
  const Shape borders = {kinds(0), kinds(0), kinds(1), kinds(1)};
  const int64_t columns = round_up(conv.filters(), tile.columns), height = conv.taps(0), width = conv.taps(1);
  Tensor table = zeros(DType::Int32, {element_count(borders), columns});
  std::vector<int> tap_sums(height * width);
  for (int64_t column = 0; column < columns; ++column) {
    const int64_t filter = filter_in_column(column, tile);
    if (filter >= conv.filters()) continue;
    for (int64_t tap = 0; tap < height * width; ++tap) {
      const std::int8_t* weights = conv.weights.data<std::int8_t>() + (filter * height * width + tap) * conv.channels();
      tap_sums[tap] = std::accumulate(weights, weights + conv.channels(), 0);
    }
    Shape cut(4);  // taps above, below, left and right
    int* entry = table.data<int>() + column;
    do {
      for (int64_t y = cut[0]; y < height - cut[1]; ++y) {
        for (int64_t x = cut[2]; x < width - cut[3]; ++x) *entry -= conv.zero_point * tap_sums[y * width + x];
      }
      entry += columns;
    } while (next_index(cut, borders));
  }
  return table;
}

}  // namespace octavo::cuda
