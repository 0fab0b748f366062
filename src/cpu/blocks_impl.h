// Kernels that the compiler vectorises by itself: the instructions of block programs, and statistics.
#pragma once

#include <cstring>
#include <type_traits>
#include <utility>

#include "base/tensor.h"
#include "cpu/kernels.h"

namespace octavo::cpu {
namespace {  // NOLINT(google-build-namespaces): each instruction set needs its own copy

constexpr int kVectorBytes = __BIGGEST_ALIGNMENT__;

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
    if (first < lanes && first > 0) return convert_unit(to + lanes - kLaneUnit, from + lanes - kLaneUnit);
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

template <class T, int kCount>
[[gnu::always_inline]] inline void pool_lanes(T* result, const T* base, const int* offsets, int window) {
  using Vector [[gnu::vector_size(kCount * sizeof(T))]] = T;
  Vector largest, next;
  std::memcpy(&largest, base + offsets[0], sizeof largest);
  for (int tap = 1; tap < window; ++tap) {
    std::memcpy(&next, base + offsets[tap], sizeof next);
    largest = largest > next ? largest : largest != largest ? largest : next;
  }
  std::memcpy(result, &largest, sizeof largest);
}

template <class T>
void max_pool_of(const Addresses& result, const Addresses& tensor, int rows, int window, int lanes) {
  constexpr int kWide = kVectorBytes / sizeof(T), kNarrow = 16 / sizeof(T);
  for (int row = 0; row < rows; ++row) {
    T* const to = static_cast<T*>(result.base) + result.row_offsets[row];
    const T* const from = static_cast<const T*>(tensor.base);
    const int* const offsets = tensor.row_offsets + Lane{row} * window;
    Lane lane = 0;
    for (; lane + kWide <= lanes; lane += kWide) pool_lanes<T, kWide>(to + lane, from + lane, offsets, window);
    for (; lane + kNarrow <= lanes; lane += kNarrow) pool_lanes<T, kNarrow>(to + lane, from + lane, offsets, window);
    for (; lane < lanes; ++lane) pool_lanes<T, 1>(to + lane, from + lane, offsets, window);
  }
}

void max_pool(DType stored, const Addresses& result, const Addresses& tensor, int rows, int window, int lanes) {
  (stored == DType::Float32 ? max_pool_of<float>
   : stored == DType::Int8  ? max_pool_of<std::int8_t>
                            : max_pool_of<std::uint8_t>)(result, tensor, rows, window, lanes);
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
