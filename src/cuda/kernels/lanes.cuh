// What printed programs are made of: vectors of adjacent lanes, and division by sizes.
#pragma once

#include "ptx.cuh"
#include "scalar_math.h"

namespace scalar = octavo::scalar;

OCTAVO_DEVICE constexpr int least(int a, int b) { return a < b ? a : b; }
OCTAVO_DEVICE constexpr int most(int a, int b) { return a > b ? a : b; }
OCTAVO_DEVICE constexpr int ceil_div(int a, int b) { return (a + b - 1) / b; }

struct Half {
  unsigned short bits;

  OCTAVO_DEVICE explicit Half(float value) : bits(static_cast<unsigned short>(pack_halves(value, 0))) {}
  OCTAVO_DEVICE operator float() const { return half_to_float(bits); }
};

template <class T>
constexpr bool kIsSigned = T(-1) < T(0);
template <>
constexpr bool kIsSigned<Half> = true;

OCTAVO_DEVICE int warp_index() { return static_cast<int>(threadIdx.x / 32); }
OCTAVO_DEVICE int quad_index() { return static_cast<int>(threadIdx.x % 32 / 4); }
OCTAVO_DEVICE int quad_lane() { return static_cast<int>(threadIdx.x % 4); }

/// One of `count` pieces of work. Steps go up and down in turn, so each starts on what the last one left in the cache.
template <class Arguments>
OCTAVO_DEVICE int in_order(const Arguments& a, int piece, int count) {
  return a.is_backwards != 0 ? count - 1 - piece : piece;
}

template <class Arguments>
OCTAVO_DEVICE int block_in_order(const Arguments& a) {
  return in_order(a, static_cast<int>(blockIdx.x), static_cast<int>(gridDim.x));
}

/// Sets `fault` to the code unless the condition holds.
template <class T>
OCTAVO_DEVICE T checked(int& fault, int code, int condition, T value) {
  if (condition == 0) fault = code;
  return value;
}

template <class T>
OCTAVO_DEVICE T from_bits(u64 bits) {
  T value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

/// Divides numbers below 2^31 by multiplying.
struct Divisor {
  int value, multiplier, shift;

  /// Returns the remainder, and leaves the quotient in `n`.
  OCTAVO_DEVICE int split(int& n) const {
    const int whole = n;
    n = static_cast<int>((__umulhi(whole, multiplier) + whole) >> shift);
    return whole - n * value;
  }
};

template <int kBytes>
struct alignas(kBytes) Piece {
  u32 word[kBytes / 4];
};

/// `kCount` elements. Narrow ones stay packed in words.
template <class T, int kCount>
struct Lanes {
  using Value = decltype(+*static_cast<T*>(nullptr));
  static constexpr int kBytes = kCount * sizeof(T);
  /// How many elements `set_group` takes.
  static constexpr int kGroup = least(kCount, 4);

  u32 word[ceil_div(kBytes, 4)];

  OCTAVO_DEVICE Value operator[](int j) const {
    if constexpr (sizeof(T) == 1) return extract_byte<kIsSigned<T>>(word[j / 4], j % 4);
    if constexpr (sizeof(T) == 2) {
      const auto bits = static_cast<unsigned short>(word[j / 2] >> j % 2 * 16);
      if constexpr (scalar::kIsFloat<Value>) return half_to_float(bits);
      return static_cast<T>(bits);
    }
    Value value;
    memcpy(&value, &word[j * sizeof(T) / 4], sizeof value);
    return value;
  }

  /// Bytes saturate.
  OCTAVO_DEVICE void set_group(int group, const Value (&values)[4]) {
    if constexpr (sizeof(T) == 1) {
      word[group] = pack_bytes<kIsSigned<T>>(values[0], values[1], values[2], values[3]);
    } else if constexpr (sizeof(T) == 2) {
#pragma unroll
      for (int i = 0; i < kGroup; i += 2) {
        if constexpr (scalar::kIsFloat<Value>) {
          word[group * 2 + i / 2] = pack_halves(values[i], values[i + 1]);
        } else {
          word[group * 2 + i / 2] = (values[i] & 0xFFFF) | values[i + 1] << 16;
        }
      }
    } else {
      memcpy(&word[group * sizeof(T)], values, kGroup * sizeof(T));
    }
  }

  /// Reads `count` elements. `kGranule` divides the address, in elements, and is 0 unless the stride is 1.
  template <int kGranule>
  OCTAVO_DEVICE void load(const T* from, int stride, int count) {
    constexpr int kPiece = least(least(kGranule * sizeof(T), kBytes), 16);
    if constexpr (kPiece >= 4) {
      if (count >= kCount) {
#pragma unroll
        for (int i = 0; i < kBytes / kPiece; ++i) {
          const Piece<kPiece> piece = reinterpret_cast<const Piece<kPiece>*>(from)[i];
          memcpy(&word[i * kPiece / 4], &piece, kPiece);
        }
        return;
      }
    }
#pragma unroll
    for (int group = 0; group < kCount / kGroup; ++group) {
      Value values[4] = {};
#pragma unroll
      for (int j = 0; j < kGroup; ++j) {
        if (group * 4 + j < count) values[j] = from[(group * 4 + j) * stride];
      }
      set_group(group, values);
    }
  }

  template <int kGranule>
  OCTAVO_DEVICE void store(T* to, int stride, int count) const {
    constexpr int kPiece = least(least(kGranule * sizeof(T), kBytes), 16);
    if constexpr (kPiece >= 4) {
      if (count >= kCount) {
#pragma unroll
        for (int i = 0; i < kBytes / kPiece; ++i) {
          Piece<kPiece> piece;
          memcpy(&piece, &word[i * kPiece / 4], kPiece);
          reinterpret_cast<Piece<kPiece>*>(to)[i] = piece;
        }
        return;
      }
    }
#pragma unroll
    for (int j = 0; j < kCount; ++j) {
      if (j < count) to[j * stride] = static_cast<T>((*this)[j]);
    }
  }
};
