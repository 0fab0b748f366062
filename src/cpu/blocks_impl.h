// Kernels that the compiler vectorises by itself: the instructions of block programs, and statistics.
#pragma once

#include <cstring>
#include <type_traits>
#include <utility>

#include "base/tensor.h"
#include "cpu/kernels.h"

namespace octavo::cpu {
namespace {  // NOLINT(google-build-namespaces): each instruction set needs its own copy

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

// Pointer-sized: with -fwrapv, GCC cannot tell that int subscripts are consecutive.
using Lane = std::ptrdiff_t;

template <class T>
T* row_of(Rows rows, int row) {
  return static_cast<T*>(rows.data) + std::ptrdiff_t{row} * rows.pitch;
}

using Floats [[gnu::vector_size(kVectorBytes)]] = float;
constexpr int kFloats = kVectorBytes / 4;

/// Rearranges two vectors, seen as `Element`s. `kSource(i, count)` says where each of the result's comes from.
template <class Element, int (*kSource)(int, int), class Vector>
[[gnu::always_inline]] inline Vector shuffled(Vector a, Vector b) {
  using Elements [[gnu::vector_size(sizeof(Vector))]] = Element;
  constexpr int kCount = sizeof(Vector) / sizeof(Element);
  return [&]<int... kAt>(std::integer_sequence<int, kAt...>) __attribute__((always_inline)) {
    return reinterpret_cast<Vector>(
        __builtin_shufflevector(reinterpret_cast<Elements>(a), reinterpret_cast<Elements>(b), kSource(kAt, kCount)...));
  }(std::make_integer_sequence<int, kCount>{});
}

template <auto kFunction>
struct OverBlock;

template <class Result, class... Arguments, Result (*kFunction)(Arguments...)>
struct OverBlock<kFunction> {
  static void over_row(Result* __restrict result, int lanes, const Arguments*... arguments) {
    // With no test before the first trip, GCC loads the function's constants once for all rows.
    Lane first = 0;
    do {
#pragma omp simd
      for (Lane lane = 0; lane < kLaneUnit; ++lane) result[first + lane] = kFunction(arguments[first + lane]...);
    } while ((first += kLaneUnit) < lanes);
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

[[gnu::always_inline]] inline float scaled(int x, float scale, float bias) {
  return scalar::fma(static_cast<float>(x), scale, bias);
}

template <Binary kFunction>
void with_row_values(Rows result, const Rows* arguments, int rows, int lanes) {
  const Rows left = arguments[0], right = arguments[1];
  for (int row = 0; row < rows; ++row) {
    float* __restrict const to = row_of<float>(result, row);
    const float *const from = row_of<float>(left, row), value = *row_of<float>(right, row);
    for (Lane first = 0; first < lanes; first += kLaneUnit) {
#pragma omp simd
      for (Lane lane = 0; lane < kLaneUnit; ++lane) to[first + lane] = kFunction(from[first + lane], value);
    }
  }
}

BlockFunction find_by_row(ir::Op op) {
  if (op == ir::Op::Div) return with_row_values<scalar::div<float>>;
  return visit_binary(op, []<Binary kFunction>() -> BlockFunction { return with_row_values<kFunction>; });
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

template <int kBy>
constexpr int turned(int i, int count) {
  return (i + kBy) % count;
}

template <int kHalf, class Combine>
[[gnu::always_inline]] inline float join_lanes(Floats x, const Combine& combine) {
  if constexpr (kHalf == 0) {
    return x[0];
  } else {
    return join_lanes<kHalf / 2>(combine(x, shuffled<float, turned<kHalf>>(x, x)), combine);
  }
}

template <class Combine>
void reduce_each_row(float identity, float* results, Rows values, int rows, Lane lanes, const Combine& combine) {
  constexpr int kVectors = ir::kRowWays / kFloats;
  Floats lane_numbers;
  for (int i = 0; i < kFloats; ++i) lane_numbers[i] = static_cast<float>(i);
  for (int row = 0; row < rows; ++row) {
    Floats partial[kVectors], terms;
#pragma GCC unroll 32
    for (Floats& each : partial) each = Floats{} + identity;
    for (Lane first = 0; first < lanes;) {
#pragma GCC unroll 32
      for (int v = 0; v < kVectors; ++v, first += kFloats) {
        if (first >= lanes) break;
        std::memcpy(&terms, row_of<float>(values, row) + first, sizeof terms);
        if (first + kFloats > lanes)
          terms = lane_numbers < static_cast<float>(lanes - first) ? terms : Floats{} + identity;
        partial[v] = combine(partial[v], terms);
      }
    }
#pragma GCC unroll 5
    for (int half = kVectors / 2; half > 0; half /= 2) {
#pragma GCC unroll 16
      for (int v = 0; v < half; ++v) partial[v] = combine(partial[v], partial[v + half]);
    }
    results[row] = join_lanes<kFloats / 2>(partial[0], combine);
  }
}

/// As scalar::max.
template <class Vector>
[[gnu::always_inline]] inline Vector greater_of(Vector a, Vector b) {
  const Vector plain = a > b ? a : b;
  return a != a ? a : plain;
}

void reduce_rows(ir::Op op, float* results, Rows values, int rows, int lanes) {
  if (op == ir::Op::RowSum)
    return reduce_each_row(0, results, values, rows, lanes, [](Floats a, Floats b) { return a + b; });
  reduce_each_row(-INFINITY, results, values, rows, lanes, [](Floats a, Floats b) { return greater_of(a, b); });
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

}  // namespace
}  // namespace octavo::cpu
