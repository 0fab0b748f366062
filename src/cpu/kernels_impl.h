// The kernels, written once over a trait and compiled once per instruction set. A trait has:
//   Vector, kColumns, kMaxVectors, Input; load, store, broadcast, spread, multiply_add.
// `broadcast` gives every column one step of a row; `spread` gives each its own element, with zeros after it.
#pragma once

#include <cstring>
#include <type_traits>
#include <utility>

#include "base/tensor.h"
#include "cpu/kernels.h"

namespace octavo::cpu {
namespace {  // NOLINT(google-build-namespaces): each instruction set needs its own copy

template <class Trait, bool kDepthwise, int kVectors>
[[gnu::always_inline]] inline void multiply_tile(const TileJob& job) {
  constexpr int kVectorBytes = Trait::kColumns * 4;
  typename Trait::Vector sums[kTileRows][kVectors];
#pragma GCC unroll 24
  for (int i = 0; i < kTileRows * kVectors; ++i) {
    const int row = i / kVectors, v = i % kVectors;
    sums[row][v] = Trait::load(static_cast<const char*>(job.initial) + row * job.initial_pitch * 4 + v * kVectorBytes);
  }
  const char* rows[kTileRows];
#pragma GCC unroll 6
  for (int row = 0; row < kTileRows; ++row) rows[row] = job.rows[row] + job.offset;

  const char* weights = job.weights;
  for (int segment = 0; segment < job.segment_count; ++segment) {
    std::ptrdiff_t at = job.segments[segment].offset;
    const std::ptrdiff_t end = at + std::ptrdiff_t{4} * job.segments[segment].steps;
    do {
      typename Trait::Vector columns[kVectors];
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) columns[v] = Trait::load(weights + v * kVectorBytes);
#pragma GCC unroll 6
      for (int row = 0; row < kTileRows; ++row) {
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v) {
          const char* from = rows[row] + at + (kDepthwise ? v * Trait::kColumns * sizeof(typename Trait::Input) : 0);
          sums[row][v] =
              Trait::multiply_add(kDepthwise ? Trait::spread(from) : Trait::broadcast(from), columns[v], sums[row][v]);
        }
      }
      weights += kVectors * kVectorBytes;
      at += 4;
    } while (!kDepthwise && at < end);
  }
#pragma GCC unroll 24
  for (int i = 0; i < kTileRows * kVectors; ++i) {
    const int row = i / kVectors, v = i % kVectors;
    Trait::store(static_cast<char*>(job.sums) + row * job.pitch * 4 + v * kVectorBytes, sums[row][v]);
  }
}

template <class Trait, bool kDepthwise, int kVectors = Trait::kMaxVectors>
void multiply_any_tile(const TileJob& job, int vectors) {
  if constexpr (kVectors > 1) {
    if (vectors < kVectors) return multiply_any_tile<Trait, kDepthwise, kVectors - 1>(job, vectors);
  }
  for (TileJob tile = job; tile.row_count > 0; tile.row_count -= kTileRows, tile.rows += kTileRows) {
    multiply_tile<Trait, kDepthwise, kVectors>(tile);
    tile.initial = static_cast<const int*>(tile.initial) + kTileRows * tile.initial_pitch;
    tile.sums = static_cast<int*>(tile.sums) + kTileRows * tile.pitch;
  }
}

// Pointer-sized: with -fwrapv, GCC cannot tell that int subscripts are consecutive.
using Lane = std::ptrdiff_t;

template <class T>
T* row_of(Rows rows, int row) {
  return static_cast<T*>(rows.data) + std::ptrdiff_t{row} * rows.pitch;
}

template <auto kFunction>
struct OverBlock;

template <class Result, class... Arguments, Result (*kFunction)(Arguments...)>
struct OverBlock<kFunction> {
  static void over_row(Result* __restrict result, int lanes, const Arguments*... arguments) {
    for (Lane first = 0; first < lanes; first += kLaneUnit) {
#pragma omp simd
      for (Lane lane = 0; lane < kLaneUnit; ++lane) result[first + lane] = kFunction(arguments[first + lane]...);
    }
  }

  template <std::size_t... kAt>
  static void over_rows(Rows result, int rows, int lanes, const Rows* arguments,
                        std::index_sequence<kAt...> /*unused*/) {
    const Rows copies[] = {arguments[kAt]...};
    if (result.pitch - lanes < kLaneUnit && ((copies[kAt].pitch == result.pitch) && ...) && rows > 1) {
      lanes = rows * result.pitch;
      rows = 1;
    }
    for (int row = 0; row < rows; ++row)
      over_row(row_of<Result>(result, row), lanes, row_of<Arguments>(copies[kAt], row)...);
  }

  static void run(Rows result, const Rows* arguments, int rows, int lanes) {
    over_rows(result, rows, lanes, arguments, std::index_sequence_for<Arguments...>{});
  }
};

using Binary = float (*)(float, float);

template <Binary kInner, Binary kOuter>
[[gnu::always_inline]] inline float chained(float a, float b, float c) {
#if __has_builtin(__builtin_assoc_barrier)
  // GCC would merge the tests of a Min and a Max into branches, and then not vectorise.
  return kOuter(__builtin_assoc_barrier(kInner(a, b)), c);
#else
  return kOuter(kInner(a, b), c);
#endif
}

template <class Visitor>
BlockFunction visit_binary(ir::Op op, const Visitor& visitor) {
  switch (op) {
    case ir::Op::Add: return visitor.template operator()<scalar::add<float>>();
    case ir::Op::Sub: return visitor.template operator()<scalar::sub<float>>();
    case ir::Op::Mul: return visitor.template operator()<scalar::mul<float>>();
    case ir::Op::Min: return visitor.template operator()<scalar::min<float>>();
    case ir::Op::Max: return visitor.template operator()<scalar::max<float>>();
    default: return nullptr;
  }
}

BlockFunction find_chain(ir::Op inner, ir::Op outer) {
  return visit_binary(inner, [&]<Binary kInner>() {
    return visit_binary(outer,
                        []<Binary kOuter>() -> BlockFunction { return OverBlock<chained<kInner, kOuter>>::run; });
  });
}

template <class T, T (*kCombine)(T, T)>
void fold_rows(Rows partials, int way, int ways, Rows terms, int count, int lanes) {
  for (int row = 0; row < count; ++row, way = (way + 1) & (ways - 1)) {
    T* partial = row_of<T>(partials, way);
    const T* term = row_of<T>(terms, row);
    if (lanes == 1) {
      *partial = kCombine(*partial, *term);
      continue;
    }
    for (Lane first = 0; first < lanes; first += kLaneUnit) {
#pragma omp simd
      for (Lane lane = 0; lane < kLaneUnit; ++lane)
        partial[first + lane] = kCombine(partial[first + lane], term[first + lane]);
    }
  }
}

Fold find_fold(ir::Op combine, DType type) {
  return ir::visit_compute_type(type, [&]<class T>(T) -> Fold {
    switch (combine) {
      case ir::Op::Mul: return fold_rows<T, scalar::mul<T>>;
      case ir::Op::Min: return fold_rows<T, scalar::min<T>>;
      case ir::Op::Max: return fold_rows<T, scalar::max<T>>;
      default: return fold_rows<T, scalar::add<T>>;
    }
  });
}

/// Calls `each(lane)` for every lane, in whole vectors where it can.
template <class Each>
void for_lanes(int lanes, const Each& each) {
  Lane first = 0;
  for (; first + kLaneUnit <= lanes; first += kLaneUnit) {
#pragma omp simd
    for (Lane lane = 0; lane < kLaneUnit; ++lane) each(first + lane);
  }
  for (; first < lanes; ++first) each(first);
}

template <float (*kCombine)(float, float)>
void reduce_each_row(float identity, float* results, Rows values, int rows, int lanes) {
  for (int row = 0; row < rows; ++row) {
    alignas(64) float partial[ir::kRowWays];
    for_lanes(ir::kRowWays, [&](Lane way) { partial[way] = identity; });
    for (Lane first = 0; first < lanes; first += ir::kRowWays) {
      const float* terms = row_of<float>(values, row) + first;
      for_lanes(scalar::min<int>(static_cast<int>(lanes - first), ir::kRowWays),
                [&](Lane way) { partial[way] = kCombine(partial[way], terms[way]); });
    }
#pragma GCC unroll 7
    for (Lane half = ir::kRowWays / 2; half > 0; half /= 2) {
#pragma omp simd
      for (Lane way = 0; way < half; ++way) partial[way] = kCombine(partial[way], partial[way + half]);
    }
    results[row] = partial[0];
  }
}

void reduce_rows(ir::Op op, float* results, Rows values, int rows, int lanes) {
  if (op == ir::Op::RowSum) return reduce_each_row<scalar::add<float>>(0, results, values, rows, lanes);
  reduce_each_row<scalar::max<float>>(-INFINITY, results, values, rows, lanes);
}

template <class T>
using Unit [[gnu::vector_size(kLaneUnit * sizeof(T))]] = T;

/// Converts kLaneUnit elements. Loops that mix bytes with words would be vectorised at the bytes' narrow width.
template <class To, class From>
void convert_unit(To* to, const From* from) {
  Unit<From> given;
  std::memcpy(&given, from, sizeof given);
  if constexpr (sizeof(To) == sizeof(From)) {
    std::memcpy(to, &given, sizeof given);
  } else {
    // GCC 12 converts only between neighbouring widths as vectors.
    const Unit<To> converted = __builtin_convertvector(__builtin_convertvector(given, Unit<std::int16_t>), Unit<To>);
    std::memcpy(to, &converted, sizeof converted);
  }
}

template <class To, class From>
void convert_lanes(To* to, const From* from, Lane lanes) {
  Lane first = 0;
  if constexpr (sizeof(To) != 2 && sizeof(From) != 2) {
    for (; first + kLaneUnit <= lanes; first += kLaneUnit) convert_unit(to + first, from + first);
  }
  if constexpr (std::is_same_v<To, From>) {
    if (first + kLaneUnit / 2 <= lanes) {
      std::memcpy(to + first, from + first, sizeof(To) * kLaneUnit / 2);
      first += kLaneUnit / 2;
    }
  }
  for (; first < lanes; ++first) to[first] = static_cast<To>(from[first]);  // NOLINT(bugprone-signed-char-misuse)
}

template <class Stored, bool kStores>
void transfer(Rows block, const Addresses& addresses, int rows, int lanes) {
  using Computed = decltype(+Stored{});
  const auto move = [](Computed& value, Stored& element) {
    if constexpr (kStores) {
      element = static_cast<Stored>(value);
    } else {
      value = element;  // NOLINT(bugprone-signed-char-misuse): int8 is a number here
    }
  };
  const Addresses tensor = addresses;
  const std::ptrdiff_t stride = tensor.lane_stride;
  for (int row = 0; row < rows; ++row) {
    Computed* values = row_of<Computed>(block, row);
    Stored* elements = static_cast<Stored*>(tensor.base) + tensor.row_offsets[row];
    if (tensor.extra.data != nullptr) {
      const int* extra = row_of<int>(tensor.extra, row);
      for (int lane = 0; lane < lanes; ++lane) move(values[lane], elements[lane * stride + extra[lane]]);
    } else if (stride == 1) {
      kStores ? convert_lanes(elements, values, lanes) : convert_lanes(values, elements, lanes);
    } else if (stride == 0 && !kStores) {
      for_lanes(lanes, [=, repeated = +*elements](Lane lane) { values[lane] = repeated; });
    } else {
      for (int lane = 0; lane < lanes; ++lane) move(values[lane], elements[lane * stride]);
    }
  }
}

template <bool kStores>
Transfer find_transfer(DType stored) {
  return visit(stored, []<class Stored>(Stored) -> Transfer { return transfer<Stored, kStores>; });
}

template <class Stored>
void max_pool_of(Rows block, const Addresses& tensor, int rows, int window, int lanes) {
  using Computed = decltype(+Stored{});
  const auto* const base = static_cast<const Stored*>(tensor.base);
  for (int row = 0; row < rows; ++row) {
    const int* const offsets = tensor.row_offsets + row * window;
    for (Lane first = 0; first < lanes; first += kLaneUnit) {
      const Lane count = lanes - first < kLaneUnit ? lanes - first : kLaneUnit;
      Computed largest[kLaneUnit] = {}, next[kLaneUnit] = {};
      convert_lanes(largest, base + offsets[0] + first, count);
      for (int tap = 1; tap < window; ++tap) {
        convert_lanes(next, base + offsets[tap] + first, count);
#pragma omp simd
        for (Lane lane = 0; lane < kLaneUnit; ++lane) largest[lane] = scalar::max(largest[lane], next[lane]);
      }
      std::memcpy(row_of<Computed>(block, row) + first, largest, sizeof largest);
    }
  }
}

void max_pool(DType stored, Rows block, const Addresses& tensor, int rows, int window, int lanes) {
  visit(stored, [&]<class Stored>(Stored) { max_pool_of<Stored>(block, tensor, rows, window, lanes); });
}

template <class Result, class Residual>
void requantize_as(const Requantize& given, int rows, int lanes) {
  const Requantize job = given;
  for (int row = 0; row < rows; ++row) {
    const int* sums = row_of<int>(job.sums, row);
    Result* result = static_cast<Result*>(job.result.base) + job.result.row_offsets[row];
    const Residual* residual = nullptr;
    if constexpr (!std::is_void_v<Residual>)
      residual = static_cast<Residual*>(job.residual.base) + job.residual.row_offsets[row];
    for (Lane first = 0; first < lanes; first += kLaneUnit) {
      const Lane count = lanes - first < kLaneUnit ? lanes - first : kLaneUnit;
      int words[kLaneUnit] = {};
      if constexpr (!std::is_void_v<Residual>) convert_lanes(words, residual + first, count);
#pragma omp simd
      for (Lane lane = 0; lane < kLaneUnit; ++lane) {
        float value =
            scalar::fma(static_cast<float>(sums[first + lane]), job.scale[first + lane], job.bias[first + lane]);
        if constexpr (!std::is_void_v<Residual>)
          value = scalar::fma(static_cast<float>(words[lane]), job.residual_scale[first + lane], value);
        words[lane] = scalar::saturate<std::is_signed_v<Result> ? -128 : 0>(value);
      }
      convert_lanes(result + first, words, count);
    }
  }
}

template <class Result>
void requantize_to(const Requantize& job, int rows, int lanes) {
  if (job.residual.base == nullptr) return requantize_as<Result, void>(job, rows, lanes);
  (job.signed_residual ? requantize_as<Result, std::int8_t> : requantize_as<Result, std::uint8_t>)(job, rows, lanes);
}

void requantize(const Requantize& job, int rows, int lanes) {
  (job.signed_result ? requantize_to<std::int8_t> : requantize_to<std::uint8_t>)(job, rows, lanes);
}

// Bin 0 takes every zero after a ReLU. Listing the other bins first spares a branch that nothing could predict.
void add_to_counts(Rows values, int rows, Lane lanes, const int* keys, tally::Count* counts) {
  int listed[kMostTallyRows * kLaneUnit];
  Lane length = 0;
  for (int row = 0; row < rows; ++row) {
    unsigned bits[kLaneUnit];
    int slots[kLaneUnit];
    std::memcpy(bits, row_of<float>(values, row), sizeof bits);
#pragma omp simd
    for (int lane = 0; lane < kLaneUnit; ++lane) {
      const int bin = tally::bin_of(bits[lane], keys[lane]);
      slots[lane] = bin > 0 && lane < static_cast<int>(lanes) ? lane * tally::kBins + bin : 0;
    }
#pragma GCC unroll 16
    for (const int slot : slots) {
      listed[length] = slot;
      length += slot != 0;
      __builtin_prefetch(counts + slot);
    }
  }
  for (Lane i = 0; i < length; ++i) ++counts[listed[i]];
}

void add_to_tally(Rows values, int rows, int lanes, tally::Extremes* extremes, tally::Count* counts) {
  for (Lane first = 0; first < lanes; first += kLaneUnit) {
    const Lane count = lanes - first < kLaneUnit ? lanes - first : kLaneUnit;
    unsigned bits[kLaneUnit], below[kLaneUnit] = {}, above[kLaneUnit] = {};
    for (int row = 0; row < rows; ++row) {
      std::memcpy(bits, row_of<float>(values, row) + first, sizeof bits);
#pragma omp simd
      for (Lane lane = 0; lane < kLaneUnit; ++lane) {
        below[lane] = scalar::max(below[lane], tally::magnitude_below(bits[lane]));
        above[lane] = scalar::max(above[lane], tally::magnitude_above(bits[lane]));
      }
    }
    int keys[kLaneUnit] = {};
    for (Lane lane = 0; lane < count; ++lane) {
      tally::widen(extremes[first + lane], {below[lane], above[lane]},
                   counts == nullptr ? nullptr : counts + (first + lane) * tally::kBins);
      keys[lane] = tally::first_key(extremes[first + lane]);
    }
    if (counts != nullptr)
      add_to_counts({row_of<float>(values, 0) + first, values.pitch}, rows, count, keys, counts + first * tally::kBins);
  }
}

template <class Input>
void stage(char* to, int to_pitch, const std::uint8_t* from, int from_pitch, int pixels, int channels, int flip) {
  for (int pixel = 0; pixel < pixels; ++pixel, to += to_pitch, from += from_pitch) {
    auto* inputs = reinterpret_cast<Input*>(to);
    for_lanes(channels, [=](Lane channel) { inputs[channel] = static_cast<Input>(from[channel] ^ flip); });
  }
}

template <class Trait>
constexpr Gemm gemm_of() {
  return {Trait::kColumns, Trait::kMaxVectors, sizeof(typename Trait::Input), multiply_any_tile<Trait, false>,
          multiply_any_tile<Trait, true>};
}

template <class Int8, class Fp32>
constexpr Kernels kernels_of(const char* name) {
  return {name,
          gemm_of<Int8>(),
          gemm_of<Fp32>(),
          ir::find_function<BlockFunction, OverBlock>,
          find_chain,
          max_pool,
          find_fold,
          reduce_rows,
          find_transfer<false>,
          find_transfer<true>,
          requantize,
          add_to_tally,
          stage<typename Int8::Input>};
}

}  // namespace
}  // namespace octavo::cpu
