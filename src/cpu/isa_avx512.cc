#include <immintrin.h>

#include "cpu/kernels_impl.h"

namespace octavo::cpu {
namespace {

// Products are in assembly, because GCC copies or spills the sums around the intrinsics.
struct Int16 {
  using Vector = __m512i;
  using Input = std::int16_t;
  static constexpr int kColumns = 16, kMaxVectors = 4;
  static Vector load(const char* from) { return _mm512_loadu_si512(from); }
  static void store(char* to, Vector vector) { _mm512_storeu_si512(to, vector); }
  static Vector broadcast(const char* from) {
    int word = 0;
    std::memcpy(&word, from, sizeof word);
    return _mm512_set1_epi32(word);
  }
  static Vector spread(const char* from) { return _mm512_maskz_cvtepu16_epi32(0xFFFF, _mm256_loadu_epi16(from)); }
  static Vector multiply_add(Vector x, Vector weights, Vector sum) {
    Vector product;
    asm("vpmaddwd %2, %3, %1; vpaddd %1, %0, %0" : "+v"(sum), "=&v"(product) : "v"(x), "v"(weights));
    return sum;
  }
};

struct Vnni : Int16 {
  using Input = std::uint8_t;
  static Vector spread(const char* from) { return _mm512_maskz_cvtepu8_epi32(0xFFFF, _mm_loadu_epi8(from)); }
  static Vector multiply_add(Vector x, Vector weights, Vector sum) {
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
  static Vector spread(const char* from) { return load(from); }
  static Vector multiply_add(Vector x, Vector weights, Vector sum) { return _mm512_fmadd_ps(x, weights, sum); }
};

}  // namespace

constinit const Kernels kAvx512 = kernels_of<Int16, Fp32>("avx512");
constinit const Kernels kAvx512Vnni = kernels_of<Vnni, Fp32>("avx512-vnni");

}  // namespace octavo::cpu
