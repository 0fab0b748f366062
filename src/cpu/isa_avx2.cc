#include <immintrin.h>

#include "cpu/kernels_impl.h"

namespace octavo::cpu {
namespace {

// 16-bit operands: the 8-bit instruction is twice as fast, but saturates.
struct Int16 {
  using Vector = __m256i;
  using Input = std::int16_t;
  static constexpr int kColumns = 8, kMaxVectors = 2;
  static Vector load(const char* from) { return _mm256_loadu_si256(reinterpret_cast<const Vector*>(from)); }
  static void store(char* to, Vector vector) { _mm256_storeu_si256(reinterpret_cast<Vector*>(to), vector); }
  static Vector broadcast(const char* from) { return _mm256_broadcastd_epi32(_mm_loadu_si32(from)); }
  static Vector widen(const char* from, char flip) {
    return _mm256_cvtepi8_epi16(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)) ^ _mm_set1_epi8(flip));
  }
  static Vector multiply_add(Vector x, Vector weights, Vector sum) {
    // In assembly, because GCC would schedule all twelve products first and spill the sums.
    Vector product;
    asm("vpmaddwd %2, %3, %1; vpaddd %1, %0, %0" : "+x"(sum), "=&x"(product) : "x"(x), "x"(weights));
    return sum;
  }
};

struct Vnni16 : Int16 {
  static Vector multiply_add(Vector x, Vector weights, Vector sum) {
    asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sum) : "x"(x), "x"(weights));
    return sum;
  }
};

struct Vnni : Int16 {
  using Input = std::uint8_t;
  static Vector multiply_add(Vector x, Vector weights, Vector sum) {
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(x), "x"(weights));
    return sum;
  }
};

struct Fp32 {
  using Vector = __m256;
  using Input = float;
  static constexpr int kColumns = 8, kMaxVectors = 2;
  static Vector load(const char* from) { return _mm256_loadu_ps(reinterpret_cast<const float*>(from)); }
  static void store(char* to, Vector vector) { _mm256_storeu_ps(reinterpret_cast<float*>(to), vector); }
  static Vector broadcast(const char* from) { return _mm256_set1_ps(*reinterpret_cast<const float*>(from)); }
  static Vector multiply_add(Vector x, Vector weights, Vector sum) { return _mm256_fmadd_ps(x, weights, sum); }
  static Vector from_sums(const char* from) { return _mm256_cvtepi32_ps(Int16::load(from)); }
  template <class Byte>
  static Vector from_bytes(const char* from) {
    const __m128i bytes = _mm_loadu_si64(from);
    return _mm256_cvtepi32_ps(std::is_signed_v<Byte> ? _mm256_cvtepi8_epi32(bytes) : _mm256_cvtepu8_epi32(bytes));
  }
  static void to_bytes(char* to, Vector x, int offset) {
    const __m256i low = _mm256_shuffle_epi8(_mm256_add_epi32(_mm256_cvtps_epi32(x), _mm256_set1_epi32(offset)),
                                            _mm256_set1_epi32(0x0C080400));
    _mm_storeu_si64(to, _mm_unpacklo_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1)));
  }
};

}  // namespace

constinit const Kernels kAvx2 = kernels_of<Int16, Int16, Fp32>("avx2");
constinit const Kernels kAvxVnni = kernels_of<Vnni, Vnni16, Fp32>("avx-vnni");

}  // namespace octavo::cpu
