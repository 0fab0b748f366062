// Kernels that move elements between tensors and blocks.
#pragma once

#include "cpu/blocks_impl.h"

namespace octavo::cpu {
namespace {  // NOLINT(google-build-namespaces): each instruction set needs its own copy

template <int kHalf>
constexpr int alternated(int i, int count) {
  return kHalf * count / 2 + i / 2 + i % 2 * count;
}

/// Of kFloats by kFloats.
[[gnu::always_inline]] inline void transpose_square(float* to, Lane to_pitch, const float* from, Lane from_pitch) {
  Floats lines[2][kFloats];
#pragma GCC unroll 16
  for (int i = 0; i < kFloats; ++i) std::memcpy(&lines[0][i], from + i * from_pitch, sizeof(Floats));
  int now = 0;
#pragma GCC unroll 4
  for (int done = 1; done < kFloats; done *= 2, now ^= 1) {
#pragma GCC unroll 8
    for (int i = 0; i < kFloats / 2; ++i) {
      lines[now ^ 1][2 * i] = shuffled<float, alternated<0>>(lines[now][i], lines[now][i + kFloats / 2]);
      lines[now ^ 1][2 * i + 1] = shuffled<float, alternated<1>>(lines[now][i], lines[now][i + kFloats / 2]);
    }
  }
#pragma GCC unroll 16
  for (int i = 0; i < kFloats; ++i) std::memcpy(to + i * to_pitch, &lines[now][i], sizeof(Floats));
}

/// Moves kFloats rows at once if they are adjacent in a tensor whose lanes are not, and says whether it did.
template <bool kStores>
bool transfer_turned(Rows block, const Addresses& tensor, int row, Lane lanes) {
  for (int i = 1; i < kFloats; ++i) {
    if (tensor.row_offsets[row + i] != tensor.row_offsets[row] + i) return false;
  }
  for (Lane next = 0; next < lanes; next += kFloats) {
    const Lane lane = scalar::min(next, lanes - kFloats);
    float *const values = row_of<float>(block, row) + lane, *const elements = static_cast<float*>(tensor.base) +
                                                                              tensor.row_offsets[row] +
                                                                              lane * tensor.lane_stride;
    transpose_square(kStores ? elements : values, kStores ? tensor.lane_stride : block.pitch,
                     kStores ? values : elements, kStores ? block.pitch : tensor.lane_stride);
  }
  return true;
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
[[gnu::always_inline]] inline void convert_lanes(To* to, const From* from, Lane lanes) {
  Lane first = 0;
  if constexpr (sizeof(To) != 2 && sizeof(From) != 2) {
    for (; first + kLaneUnit <= lanes; first += kLaneUnit) {
      convert_unit(to + first, from + first);
      asm("");  // or a short copy becomes a call
    }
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
    } else if (std::is_same_v<Stored, float> && lanes >= kFloats && row + kFloats <= rows &&
               transfer_turned<kStores>(block, tensor, row, lanes)) {
      row += kFloats - 1;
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
    largest = greater_of(largest, next);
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

}  // namespace
}  // namespace octavo::cpu
