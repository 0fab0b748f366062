// The transforms of winograd.cc, on whole vectors of channels.
#pragma once

#include "cpu/blocks_impl.h"

namespace octavo::cpu {
namespace {  // NOLINT(google-build-namespaces): each instruction set needs its own copy

constexpr int kSide = Transforms::kSide, kOutputs = Transforms::kOutputs;

using Shorts [[gnu::vector_size(kVectorBytes)]] = std::int16_t;
using Words [[gnu::vector_size(kVectorBytes)]] = std::int32_t;

[[gnu::always_inline]] inline void spread_line(const Shorts (&d)[kSide], Shorts (&to)[kSide]) {
  const Shorts a = d[4] - (d[2] << 2), b = d[3] - (d[1] << 2), c = d[4] - d[2], e = d[3] - d[1];
  to[0] = ((d[0] - d[2]) << 2) + c;
  to[1] = a + b;
  to[2] = a - b;
  to[3] = c + e + e;
  to[4] = c - e - e;
  to[5] = d[5] - d[3] - (e << 2);
}

[[gnu::always_inline]] inline void join_line(const Words (&m)[kSide], Words (&to)[kOutputs]) {
  const Words a = m[1] + m[2], b = m[1] - m[2], c = m[3] + m[4], e = (m[3] - m[4]) << 1;
  to[0] = m[0] + a + c;
  to[1] = b + e;
  to[2] = a + (c << 2);
  to[3] = b + ((e + m[5]) << 2);
}

/// Applies `kLine` across each line of what `load` gives, and then down each column.
template <class Vector, int kResults, void (*kLine)(const Vector (&)[kSide], Vector (&)[kResults]), class Load,
          class Store>
[[gnu::always_inline]] inline void transform_tile(const Load& load, const Store& store) {
  Vector columns[kResults][kSide], given[kSide], results[kResults];
#pragma GCC unroll 6
  for (int y = 0; y < kSide; ++y) {
#pragma GCC unroll 6
    for (int x = 0; x < kSide; ++x) given[x] = load(y * kSide + x);
    kLine(given, results);
#pragma GCC unroll 6
    for (int x = 0; x < kResults; ++x) columns[x][y] = results[x];
  }
#pragma GCC unroll 6
  for (int x = 0; x < kResults; ++x) {
    kLine(columns[x], results);
#pragma GCC unroll 6
    for (int y = 0; y < kResults; ++y) store(y, x, results[y]);
  }
}

template <class Int16>
void transform_pixels(char* to, int pitch, const char* const* pixels, int channels, int flip) {
  for (Lane first = 0; first < channels; first += kVectorBytes / 2, to += kVectorBytes) {
    transform_tile<Shorts, kSide, spread_line>(
        [&](int position) {
          return reinterpret_cast<Shorts>(Int16::widen(pixels[position] + first, static_cast<char>(flip)));
        },
        [&](Lane y, Lane x, Shorts value) { std::memcpy(to + (y * kSide + x) * pitch, &value, sizeof value); });
  }
}

[[maybe_unused]] void transform_sums(Rows lines, int pixel_pitch, const char* from, int pitch, const int* offsets,
                                     int lanes) {
  // The sums come out 576 times too large. Nine has an inverse modulo 2^32.
  constexpr int kNinth = 0x38E38E39;
  const auto load = [](const void* words) {
    Words value;
    std::memcpy(&value, words, sizeof value);
    return value;
  };
  for (Lane first = 0; first < lanes; first += kVectorBytes / 4, from += kVectorBytes) {
    const Words offset = load(offsets + first);
    transform_tile<Words, kOutputs, join_line>([&](Lane position) { return load(from + position * pitch); },
                                               [&](int y, Lane x, Words value) {
                                                 value = (value * kNinth >> 6) + offset;
                                                 std::memcpy(row_of<int>(lines, y) + x * pixel_pitch + first, &value,
                                                             sizeof value);
                                               });
  }
}

/// The trait's `widen` flips bytes, and reads them as signed.
template <class Int16>
constexpr Transforms transforms_of(const Gemm& gemm) {
  return {transform_pixels<Int16>, transform_sums, gemm};
}

}  // namespace
}  // namespace octavo::cpu
