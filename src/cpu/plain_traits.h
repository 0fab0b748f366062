// Traits over GCC's vectors of 16 bytes, which every processor has or can spell.
#pragma once

#include "cpu/kernels_impl.h"

namespace octavo::cpu {
namespace {  // NOLINT(google-build-namespaces): each instruction set needs its own copy

template <class Sum, int kVectors>
struct Plain {
  static constexpr int kColumns = 4, kMaxVectors = kVectors;
  using Vector [[gnu::vector_size(16)]] = Sum;
  static Vector load(const char* from) {
    Vector vector;
    std::memcpy(&vector, from, sizeof vector);
    return vector;
  }
  static void store(char* to, Vector vector) { std::memcpy(to, &vector, sizeof vector); }
  static Vector broadcast(const char* from) {
    Sum value;
    std::memcpy(&value, from, sizeof value);
    return Vector{value, value, value, value};
  }
};

template <int kVectors>
struct PlainFloats : Plain<float, kVectors> {
  using Vector = Plain<float, kVectors>::Vector;
  using Input = float;
  template <class Each>
  static Vector by_lane(const Each& each) {
    return Vector{each(0), each(1), each(2), each(3)};
  }
  static Vector multiply_add(Vector x, Vector weights, Vector sum) {
    return by_lane([&](int i) { return scalar::fma(x[i], weights[i], sum[i]); });
  }
  static Vector from_sums(const char* from) {
    return __builtin_convertvector((Plain<int, kVectors>::load(from)), Vector);
  }
  template <class Byte>
  static Vector from_bytes(const char* from) {
    return by_lane([&](int i) { return static_cast<float>(static_cast<Byte>(from[i])); });
  }
  static void to_bytes(char* to, Vector x, int offset) {
    for (int i = 0; i < 4; ++i) to[i] = static_cast<char>(static_cast<int>(scalar::round(x[i])) + offset);
  }
};

}  // namespace
}  // namespace octavo::cpu
