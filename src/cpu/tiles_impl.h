// The register tiles of the GEMM, and the copies that feed them. A trait has:
//   Vector, kColumns, kMaxVectors, Input; load, store, broadcast, multiply_add.
// `broadcast` gives every column one step of a row.
#pragma once

#include "cpu/blocks_impl.h"

namespace octavo::cpu {
namespace {  // NOLINT(google-build-namespaces): each instruction set needs its own copy

constexpr int kTileRows = 6, kFewRows = 2;

/// Asks for a job's next weights, a little at each step of each tile.
struct Prefetcher {
  Prefetcher(const TileJob& job, int tile_rows, int tile_steps) : next(job.next_weights) {
    Lane steps = 0;
    for (int segment = 0; segment < job.segment_count && job.next_bytes > 0; ++segment)
      steps += job.segments[segment].steps;
    if (steps > 0) stride = 1 + job.next_bytes / (steps / tile_steps * scalar::max(job.row_count / tile_rows, 1));
  }

  void advance() {
    __builtin_prefetch(next, 0, 2);
    next += stride;
  }

  const char* next;
  Lane stride = 0;
};

template <class Trait, int kRows, int kVectors>
[[gnu::always_inline]] inline void add_steps(typename Trait::Vector (&sums)[kRows][kVectors],
                                             const char* const (&rows)[kRows], const TileJob& job,
                                             Prefetcher* prefetcher) {
  const char* weights = job.weights;
  for (int segment = 0; segment < job.segment_count; ++segment) {
    std::ptrdiff_t at = job.segments[segment].offset;
    const std::ptrdiff_t end = at + std::ptrdiff_t{4} * job.segments[segment].steps;
    do {
      typename Trait::Vector columns[kVectors];
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) columns[v] = Trait::load(weights + v * sizeof columns[0]);
#pragma GCC unroll 6
      for (int row = 0; row < kRows; ++row) {
        const typename Trait::Vector step = Trait::broadcast(rows[row] + at);
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v) sums[row][v] = Trait::multiply_add(step, columns[v], sums[row][v]);
      }
      if (prefetcher != nullptr) prefetcher->advance();
      weights += sizeof columns;
      at += 4;
    } while (at < end);
  }
}

/// Alternates between two vectors within each 16 bytes, which is one instruction everywhere.
template <int kPer16, int kHalf>
constexpr int zipped(int i, int count) {
  return i / kPer16 * kPer16 + kHalf * kPer16 / 2 + i % kPer16 / 2 + i % 2 * count;
}

/// Deals the parts of a vector out to its pieces of 16 bytes, so that zipping leaves them in order.
template <int kPer16>
constexpr int dealt(int i, int count) {
  return i % kPer16 * (count / kPer16) + i / kPer16;
}

/// From as many taps as fill a step, makes as many vectors in which each column has its own channel of all taps.
template <class Trait, int kTaps>
[[gnu::always_inline]] inline void interleave(const char* const (&taps)[kTaps],
                                              typename Trait::Vector (&steps)[kTaps]) {
  using Part = std::conditional_t<kTaps == 2, std::int64_t, std::int32_t>;
#pragma GCC unroll 4
  for (int tap = 0; tap < kTaps; ++tap) {
    steps[tap] = Trait::load(taps[tap]);
    if constexpr (kTaps > 1) steps[tap] = shuffled<Part, dealt<kTaps>>(steps[tap], steps[tap]);
  }
  const auto zip = []<class Element>(Element, auto a, auto b, auto& low, auto& high) __attribute__((always_inline)) {
    low = shuffled<Element, zipped<16 / sizeof(Element), 0>>(a, b);
    high = shuffled<Element, zipped<16 / sizeof(Element), 1>>(a, b);
  };
  if constexpr (kTaps == 2) zip(std::int16_t{}, steps[0], steps[1], steps[0], steps[1]);
  if constexpr (kTaps == 4) {
    typename Trait::Vector pairs[4];
    zip(std::int8_t{}, steps[0], steps[1], pairs[0], pairs[2]);
    zip(std::int8_t{}, steps[2], steps[3], pairs[1], pairs[3]);
    zip(std::int16_t{}, pairs[0], pairs[1], steps[0], steps[1]);
    zip(std::int16_t{}, pairs[2], pairs[3], steps[2], steps[3]);
  }
}

template <class Trait, int kRows, int kVectors>
[[gnu::always_inline]] inline void add_taps(typename Trait::Vector (&sums)[kRows][kVectors],
                                            const char* const (&rows)[kRows], const TileJob& job) {
  using Vector = Trait::Vector;
  constexpr int kTaps = 4 / sizeof(typename Trait::Input);
  const char* weights = job.weights;
  for (const Segment* taps = job.segments; taps != job.segments + job.segment_count;
       taps += kTaps, weights += kVectors * sizeof(Vector)) {
#pragma GCC unroll 24
    for (int i = 0; i < kRows * kVectors; ++i) {
      const int row = i / kVectors, first = i % kVectors;
      if (first % kTaps != 0) continue;
      const char* from[kTaps];
#pragma GCC unroll 4
      for (int tap = 0; tap < kTaps; ++tap) from[tap] = rows[row] + taps[tap].offset + first / kTaps * sizeof(Vector);
      Vector steps[kTaps];
      interleave<Trait>(from, steps);
#pragma GCC unroll 4
      for (int v = first; v < first + kTaps; ++v) {
        if (v < kVectors)
          sums[row][v] = Trait::multiply_add(steps[v - first], Trait::load(weights + v * sizeof(Vector)), sums[row][v]);
      }
    }
  }
}

template <class Trait, bool kDepthwise, int kRows, int kVectors>
[[gnu::always_inline]] inline void multiply_tile(const TileJob& job, Lane first_row, Prefetcher* prefetcher = nullptr) {
  typename Trait::Vector sums[kRows][kVectors];
  const char* initial = static_cast<const char*>(job.initial) + first_row * job.initial_pitch * 4;
#pragma GCC unroll 6
  for (int row = 0; row < kRows; ++row, initial += Lane{4} * job.initial_pitch) {
    asm("" : "+r"(initial));  // or GCC works out every address beforehand, and spills them
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) sums[row][v] = Trait::load(initial + v * sizeof sums[0][0]);
  }
  const char* rows[kRows];
#pragma GCC unroll 6
  for (int row = 0; row < kRows; ++row) rows[row] = job.rows[first_row + row] + job.offset;
  if constexpr (kDepthwise) {
    add_taps<Trait>(sums, rows, job);
  } else {
    add_steps<Trait>(sums, rows, job, prefetcher);
  }
  char* results = static_cast<char*>(job.sums) + first_row * job.pitch * 4;
#pragma GCC unroll 6
  for (int row = 0; row < kRows; ++row, results += Lane{4} * job.pitch) {
    asm("" : "+r"(results));
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) Trait::store(results + v * sizeof sums[0][0], sums[row][v]);
  }
}

/// Multiplies from `row` on until at most `spared` rows are left, and gives the first of those.
template <class Trait, bool kDepthwise, int kRows, int kVectors, bool kPrefetches = false>
[[gnu::noinline]] int multiply_tiles(const TileJob& job, int row, int spared) {
  Prefetcher prefetcher(job, kRows, 1);
  for (; row + spared < job.row_count; row += kRows)
    multiply_tile<Trait, kDepthwise, kRows, kVectors>(job, row, kPrefetches ? &prefetcher : nullptr);
  return row;
}

template <class Trait, bool kDepthwise, int kVectors>
void multiply_any_tile(const TileJob& job, int vectors) {
  if constexpr (kVectors > 1) {
    if (vectors < kVectors) return multiply_any_tile<Trait, kDepthwise, kVectors - 1>(job, vectors);
  }
  int row = 0;
  // Interleaving integers leaves no registers for more than a few rows.
  if constexpr (!kDepthwise || std::is_floating_point_v<typename Trait::Input>) {
    constexpr bool kCanPrefetch = !kDepthwise && kVectors == Trait::kMaxVectors;
    row = (job.next_bytes > 0 ? multiply_tiles<Trait, kDepthwise, kTileRows, kVectors, kCanPrefetch>
                              : multiply_tiles<Trait, kDepthwise, kTileRows, kVectors>)(job, 0, 2 * kFewRows);
  }
  if (row < job.row_count) multiply_tiles<Trait, kDepthwise, kFewRows, kVectors>(job, row, 0);
}

template <class Trait, bool kDepthwise>
constexpr Gemm gemm_of() {
  using Input = Trait::Input;
  constexpr int kVectors = kDepthwise && sizeof(Input) == 1 ? 4 : Trait::kMaxVectors;
  return {Trait::kColumns,
          kVectors,
          kTileRows,
          sizeof(Input),
          std::is_same_v<Input, std::int8_t>,
          1,
          multiply_any_tile<Trait, kDepthwise, kVectors>,
          nullptr};
}

template <class To, class From>
[[gnu::always_inline]] inline To staged(From element, int flip) {
  if constexpr (std::is_integral_v<From>) {
    return static_cast<To>(static_cast<From>(element ^ flip));
  } else {
    return element;
  }
}

template <class To, class From, int kChannels>
void interleave_planes(To* __restrict to, const From* from, Lane plane, Lane count, int flip) {
  for (Lane pixel = 0; pixel < count; ++pixel) {
#pragma GCC unroll 4
    for (Lane channel = 0; channel < kChannels; ++channel)
      to[pixel * kChannels + channel] = staged<To>(from[channel * plane + pixel], flip);
  }
}

template <class To, class From>
void stage(char* destination, const Pixels& pixels) {
  auto* __restrict to = reinterpret_cast<To*>(destination);
  const auto* from = reinterpret_cast<const From*>(pixels.first);
  const int flip = pixels.flip;
  if (pixels.channel_stride != 1 && pixels.channels > 1) {
    return (pixels.channels == 2 ? interleave_planes<To, From, 2>
            : pixels.channels == 3
                ? interleave_planes<To, From, 3>
                : interleave_planes<To, From, 4>)(to, from, pixels.channel_stride, pixels.count, flip);
  }
  const bool is_dense = pixels.pixel_stride == pixels.channels;
  const Lane runs = is_dense ? 1 : pixels.count, length = Lane{pixels.channels} * (is_dense ? pixels.count : 1),
             stride = pixels.pixel_stride;
  for (Lane run = 0; run < runs; ++run, to += length, from += stride) {
    for (Lane i = 0; i < length; ++i) to[i] = staged<To>(from[i], flip);
  }
}

/// It copies whole vectors, so it writes up to one past the last row.
void gather(char* to, int pitch, const TileJob& job) {
  for (Lane row = 0; row < job.row_count; ++row) {
    char* next = to + row * pitch;
    for (int segment = 0; segment < job.segment_count; ++segment) {
      const char* const from = job.rows[row] + job.offset + job.segments[segment].offset;
      const Lane bytes = Lane{4} * job.segments[segment].steps;
      for (Lane done = 0; done < bytes; done += kVectorBytes) {
        std::memcpy(next + done, from + done, kVectorBytes);
        asm("");  // or the loop becomes a call
      }
      next += bytes;
    }
  }
}

}  // namespace
}  // namespace octavo::cpu
