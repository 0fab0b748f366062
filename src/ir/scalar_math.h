// The meaning of every scalar operation. Both the host compiler and NVRTC compile this file.
// Values are float, double, int or long long; a condition is an int that is 0 or 1.
#pragma once

#ifdef __CUDACC_RTC__
#include "ptx.cuh"
#define OCTAVO_SCALAR __device__ __forceinline__
#else
#include <math.h>  // NVRTC has these names only in the global namespace
// Static, so that a copy compiled for one instruction set is never linked into the code for another.
#define OCTAVO_SCALAR static inline __attribute__((always_inline))
#endif

namespace octavo::scalar {

template <class T>
constexpr bool kIsFloat = T(0.5) != T(0);

#define OCTAVO_FROM_LIBM(name, function)      \
  template <class T>                          \
  OCTAVO_SCALAR T name(T x) {                 \
    if constexpr (sizeof(T) == sizeof(float)) \
      return ::function##f(x);                \
    else                                      \
      return ::function(x);                   \
  }
OCTAVO_FROM_LIBM(floor, floor)
OCTAVO_FROM_LIBM(ceil, ceil)
OCTAVO_FROM_LIBM(round, rint)
OCTAVO_FROM_LIBM(sqrt, sqrt)
OCTAVO_FROM_LIBM(log, log)
OCTAVO_FROM_LIBM(expm1, expm1)
OCTAVO_FROM_LIBM(log1p, log1p)
OCTAVO_FROM_LIBM(sin, sin)
OCTAVO_FROM_LIBM(tan, tan)
OCTAVO_FROM_LIBM(asin, asin)
OCTAVO_FROM_LIBM(acos, acos)
OCTAVO_FROM_LIBM(atan, atan)
OCTAVO_FROM_LIBM(sinh, sinh)
OCTAVO_FROM_LIBM(cosh, cosh)
OCTAVO_FROM_LIBM(asinh, asinh)
OCTAVO_FROM_LIBM(acosh, acosh)
OCTAVO_FROM_LIBM(atanh, atanh)
OCTAVO_FROM_LIBM(cos, cos)
#undef OCTAVO_FROM_LIBM

// clang-format off
template <class T> OCTAVO_SCALAR T add(T a, T b) { return a + b; }
template <class T> OCTAVO_SCALAR T sub(T a, T b) { return a - b; }
template <class T> OCTAVO_SCALAR T mul(T a, T b) { return a * b; }
template <class T> OCTAVO_SCALAR T neg(T a) { return -a; }
// A NaN in either operand comes through.
template <class T> OCTAVO_SCALAR T min(T a, T b) { return a < b || a != a ? a : b; }
template <class T> OCTAVO_SCALAR T max(T a, T b) { return a > b || a != a ? a : b; }
template <class T> OCTAVO_SCALAR int less(T a, T b) { return a < b ? 1 : 0; }
template <class T> OCTAVO_SCALAR int less_equal(T a, T b) { return a <= b ? 1 : 0; }
template <class T> OCTAVO_SCALAR int equal(T a, T b) { return a == b ? 1 : 0; }
template <class T> OCTAVO_SCALAR T select(int condition, T a, T b) { return condition != 0 ? a : b; }
// The device reports a condition of 0 as a fault.
template <class T> OCTAVO_SCALAR T require(int /*condition*/, T a) { return a; }
// By less than the width of T.
template <class T> OCTAVO_SCALAR T shift_left(T a, T b) { return a << (b & (8 * sizeof(T) - 1)); }
template <class T> OCTAVO_SCALAR T shift_right(T a, T b) { return a >> (b & (8 * sizeof(T) - 1)); }
template <class T> OCTAVO_SCALAR T bit_and(T a, T b) { return a & b; }
template <class T> OCTAVO_SCALAR T bit_or(T a, T b) { return a | b; }
template <class T> OCTAVO_SCALAR T bit_xor(T a, T b) { return a ^ b; }
// clang-format on

template <class T>
OCTAVO_SCALAR T abs(T a) {
  if constexpr (kIsFloat<T> && sizeof(T) == sizeof(float)) return ::fabsf(a);
  return a <= 0 ? T(0) - a : a;
}

/// Integers round toward zero, and give 0 in place of a trap.
template <class T>
OCTAVO_SCALAR T div(T a, T b) {
  if (!kIsFloat<T> && (b == 0 || b == -1)) return a * b;
  return a / b;
}

/// The remainder with the dividend's sign.
template <class T>
OCTAVO_SCALAR T rem(T a, T b) {
  if constexpr (kIsFloat<T>) return static_cast<T>(::fmod(static_cast<double>(a), static_cast<double>(b)));
  return a - div(a, b) * b;
}

template <class T>
OCTAVO_SCALAR T fma(T a, T b, T c) {
  if constexpr (sizeof(T) == sizeof(float)) return ::fmaf(a, b, c);
  return static_cast<T>(::fma(a, b, c));
}

template <class T>
OCTAVO_SCALAR T pow(T a, T b) {
  if constexpr (sizeof(T) == sizeof(float)) return ::powf(a, b);
  return static_cast<T>(::pow(a, b));
}

/// From float to integer it rounds toward zero and saturates, and NaN gives 0.
template <class To, class From>
OCTAVO_SCALAR To cast(From x) {
  if constexpr (kIsFloat<From> && !kIsFloat<To>) {
    constexpr To kLargest = static_cast<To>(~0ULL >> (65 - 8 * sizeof(To)));
    constexpr From kLimit = -static_cast<From>(-kLargest - 1);
    return x >= kLimit ? kLargest : x >= -kLimit ? static_cast<To>(x) : x < 0 ? -kLargest - 1 : 0;
  } else {
    return static_cast<To>(x);
  }
}

/// Rounds to the nearest integer in [kLow, kLow + 255], ties to even. NaN gives 0.
template <int kLow, class T>
OCTAVO_SCALAR int saturate(T x) {
  const T above = x > T(kLow) ? x : T(kLow);
  const T inside = above < T(kLow + 255) ? above : T(kLow + 255);
  return static_cast<int>(round(kLow == 0 || x == x ? inside : T(0)));
}

// clang-format off
template <class T> OCTAVO_SCALAR int to_uint8(T x) { return saturate<0>(x); }
template <class T> OCTAVO_SCALAR int to_int8(T x) { return saturate<-128>(x); }
// clang-format on

#ifndef __CUDACC_RTC__
/// Within 2 ulp, and free of branches so that loops over it vectorise.
OCTAVO_SCALAR float fast_exp(float x) {
  const float bounded = min(max(x, -104.0F), 89.0F);
  const float octaves = round(bounded * 1.442695041F);
  const float r = fma(octaves, -1.428606820e-6F, fma(octaves, -0.693145752F, bounded));
  float series = 1.0F / 5040;
  series = fma(fma(fma(series, r, 1.0F / 720), r, 1.0F / 120), r, 1.0F / 24);
  series = fma(fma(fma(fma(series, r, 1.0F / 6), r, 0.5F), r, 1.0F), r, 1.0F);
  // The power of two is applied in halves, which reaches both subnormals and infinity.
  const int whole = static_cast<int>(x == x ? octaves : 0.0F), half = whole >> 1;
  return series * __builtin_bit_cast(float, (half + 127) << 23) * __builtin_bit_cast(float, (whole - half + 127) << 23);
}

/// x (1 + tanh(y)), within 1e-5 of x.
OCTAVO_SCALAR float gated_by_tanh(float x, float y) {
  constexpr float kRounder = 12582912;  // adding it leaves an integer in the low bits
  const float low = y > -40 ? y : -40, octaves = (low < 40 ? low : 40) * -2.885390082F;
  const float shifted = octaves + kRounder, r = octaves - (shifted - kRounder);
  const float half_power = fma(fma(fma(fma(4.7850e-3F, r, 2.79589e-2F), r, 1.201237e-1F), r, 3.465609e-1F), r, 0.5F);
  const unsigned grown = __builtin_bit_cast(unsigned, half_power) + (__builtin_bit_cast(unsigned, shifted) << 23);
  return x / (0.5F + __builtin_bit_cast(float, grown));
}

OCTAVO_SCALAR float fast_reciprocal(float x) { return 1 / x; }
OCTAVO_SCALAR float round_to_half(float x) { return static_cast<float>(static_cast<_Float16>(x)); }
#endif

template <class T>
OCTAVO_SCALAR T to_half(T x) {
  return round_to_half(static_cast<float>(x));
}

template <class T>
OCTAVO_SCALAR T exp(T x) {
  if constexpr (sizeof(T) == sizeof(float)) return fast_exp(x);
  return static_cast<T>(::exp(x));
}

template <class T>
OCTAVO_SCALAR T sigmoid(T x) {
  if constexpr (sizeof(T) == sizeof(float)) return fast_reciprocal(1 + fast_exp(-x));
  return 1 / (1 + exp(-x));
}

/// The coefficients come highest first.
template <class... Rest>
OCTAVO_SCALAR float polynomial(float x, float total, Rest... rest) {
  ((total = fma(total, x, rest)), ...);
  return total;
}

// The float forms are least-squares fits, within 3 ulp, and free of branches so that loops over them vectorise.
template <class T>
OCTAVO_SCALAR T tanh(T x) {
  if constexpr (sizeof(T) == sizeof(float)) {
    const float near = fma(
        x * x * x,
        polynomial(x * x, -6.053637866e-3F, 2.096813340e-2F, -5.384497290e-2F, 1.333273261e-1F, -3.333332861e-1F), x);
    const float far = 1 - 2 * fast_reciprocal(fast_exp(2 * ::fabsf(x)) + 1);
    return ::fabsf(x) < 0.625F ? near : ::copysignf(far, x);
  }
  return static_cast<T>(::tanh(x));
}

template <class T>
OCTAVO_SCALAR T erf(T x) {
  if constexpr (sizeof(T) == sizeof(float)) {
    const float size = ::fabsf(x);
    const float near = x * polynomial(x * x, 7.882497107e-5F, -8.018854992e-4F, 5.189311943e-3F, -2.685432880e-2F,
                                      1.128359746e-1F, -3.761262690e-1F, 1.128379166F);
    const float far = 1 - fast_exp(polynomial(size, 1.606159759e-4F, -2.703157082e-3F, 2.089154945e-2F,
                                              -1.011921729e-1F, -6.402808872e-1F, -1.125841751F, -6.397226624e-4F));
    return size < 1 ? near : ::copysignf(size > 4 ? 1 : far, x);
  }
  return static_cast<T>(::erf(x));
}

/// GELU's form. Only its absolute error counts, which is as small as that of the sum, and it takes half the work.
template <class T>
OCTAVO_SCALAR T erf_plus_one(T x) {
  if constexpr (sizeof(T) == sizeof(float)) {
    const float size = ::fabsf(x);
    const float tail =
        fast_exp(size * polynomial(size, -1.881108842e-5F, 2.130022599e-4F, -7.490450348e-4F, -9.543097116e-4F,
                                   1.990787715e-2F, -1.030481596e-1F, -6.365746827e-1F, -1.128381579F));
    return x < 0 ? tail : 2 - tail;
  }
  return erf(x) + 1;
}

// These two are for results that are rounded to bytes. They take half of the activation's argument.
template <class T>
OCTAVO_SCALAR T coarse_silu(T half) {
  return gated_by_tanh(static_cast<float>(half), static_cast<float>(half));
}

/// Within 3e-5.
template <class T>
OCTAVO_SCALAR T coarse_gelu(T half) {
  const auto x = static_cast<float>(half);
  return gated_by_tanh(x, x * polynomial(x * x < 12 ? x * x : 12, -1.124853723e-2F, 2.960451680e-1F, 1.595015769F));
}

}  // namespace octavo::scalar
