#include <immintrin.h>

#include "cpu/kernels_impl.h"

namespace octavo::cpu {
namespace {

struct Int8 {
  using Vector = __m512i;
  using Input = std::uint8_t;
  static constexpr int kColumns = 16, kMaxVectors = 4;
  static Vector load(const char* from) { return _mm512_loadu_si512(from); }
  static void store(char* to, Vector vector) { _mm512_storeu_si512(to, vector); }
  static Vector broadcast(const char* from) {
    int word = 0;
    std::memcpy(&word, from, sizeof word);
    return _mm512_set1_epi32(word);
  }
  static Vector multiply_add(Vector x, Vector weights, Vector sum) {
    // In assembly, because GCC copies the sum before and after each use of the intrinsic.
    asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(x), "v"(weights));
    return sum;
  }
};

struct Fp32 {
  using Vector = __m512;
  using Input = float;
  static constexpr int kColumns = 16, kMaxVectors = 4;
  static Vector load(const char* from) { return _mm512_loadu_ps(from); }
  static void store(char* to, Vector vector) { _mm512_storeu_ps(to, vector); }
  static Vector broadcast(const char* from) { return _mm512_set1_ps(*reinterpret_cast<const float*>(from)); }
  static Vector multiply_add(Vector x, Vector weights, Vector sum) { return _mm512_fmadd_ps(x, weights, sum); }
};

}  // namespace

const Kernels& avx512_vnni_kernels() {
  static constexpr Kernels kKernels = kernels_of<Int8, Fp32>("avx512-vnni");
  return kKernels;
}

}  // namespace octavo::cpu
