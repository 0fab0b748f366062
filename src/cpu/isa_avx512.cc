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
  static Vector widen(const char* from, char flip) {
    return _mm512_cvtepi8_epi16(_mm256_loadu_epi8(from) ^ _mm256_set1_epi8(flip));
  }
  static Vector multiply_add(Vector x, Vector weights, Vector sum) {
    Vector product;
    asm("vpmaddwd %2, %3, %1; vpaddd %1, %0, %0" : "+v"(sum), "=&v"(product) : "v"(x), "v"(weights));
    return sum;
  }
};

struct Vnni16 : Int16 {
  static Vector multiply_add(Vector x, Vector weights, Vector sum) {
    asm("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(x), "v"(weights));
    return sum;
  }
};

struct Vnni : Int16 {
  using Input = std::uint8_t;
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
  static Vector multiply_add(Vector x, Vector weights, Vector sum) { return _mm512_fmadd_ps(x, weights, sum); }
  // The forms with a mask, because GCC 12 warns about the others' undefined operand.
  static constexpr __mmask16 kAll = 0xFFFF;
  static Vector from_sums(const char* from) { return _mm512_maskz_cvtepi32_ps(kAll, Int16::load(from)); }
  template <class Byte>
  static Vector from_bytes(const char* from) {
    const __m128i bytes = _mm_loadu_epi8(from);
    return _mm512_maskz_cvtepi32_ps(kAll, std::is_signed_v<Byte> ? _mm512_maskz_cvtepi8_epi32(kAll, bytes)
                                                                 : _mm512_maskz_cvtepu8_epi32(kAll, bytes));
  }
  static void to_bytes(char* to, Vector x, int offset) {
    _mm_storeu_epi8(to, _mm512_maskz_cvtepi32_epi8(
                            kAll, _mm512_add_epi32(_mm512_maskz_cvtps_epi32(kAll, x), _mm512_set1_epi32(offset))));
  }
};

// AMX has eight tiles of 16 rows by 64 bytes. Four hold sums, two rows, and two weights.
constexpr int kAmxSide = 16;

void claim_amx(bool is_start) {
  struct alignas(64) Settings {
    std::uint8_t palette[16];
    std::uint16_t row_bytes[16];
    std::uint8_t rows[16];
  };
  static constexpr Settings kSettings = {{1}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
  if (is_start) {
    asm volatile("ldtilecfg %0" ::"m"(kSettings));
  } else {
    asm volatile("tilerelease");
  }
}

template <int kTile>
void load_amx(const void* from, Lane pitch) {
  asm volatile("tileloadd (%0,%1,1), %%tmm%c2" ::"r"(from), "r"(pitch), "n"(kTile) : "memory");
}

template <int kRowTiles, int kVectors>
void multiply_amx_tile(const TileJob& job, Lane first_row, Prefetcher& prefetcher) {
  const auto for_each_sum = [](const auto& each) {
    [&]<int... kAt>(std::integer_sequence<int, kAt...>) {
      (each.template operator()<kAt, kAt / kVectors, kAt % kVectors>(), ...);
    }(std::make_integer_sequence<int, kRowTiles * kVectors>{});
  };
  const Lane pitch = job.rows[1] - job.rows[0], initial_pitch = Lane{4} * job.initial_pitch,
             sums_pitch = Lane{4} * job.pitch;
  for_each_sum([&]<int kSum, int kRow, int kColumn>() {
    load_amx<kSum>(static_cast<const char*>(job.initial) + (first_row + kRow * kAmxSide) * initial_pitch + kColumn * 64,
                   initial_pitch);
  });
  const char *rows = job.rows[first_row] + job.offset + job.segments[0].offset, *weights = job.weights;
  for (int step = 0; step < job.segments[0].steps; step += kAmxSide, rows += 64, weights += kAmxSide * kVectors * 64) {
    for (int i = 0; i < kAmxSide / 2 && prefetcher.stride != 0; ++i) prefetcher.advance();
    for_each_sum([&]<int kSum, int kRow, int kColumn>() {
      if (kColumn == 0) load_amx<4 + kRow>(rows + kRow * kAmxSide * pitch, pitch);
      if (kRow == 0) load_amx<6 + kColumn>(weights + kColumn * 64, kVectors * 64);
      asm volatile("tdpbusd %%tmm%c0, %%tmm%c1, %%tmm%c2" ::"n"(6 + kColumn), "n"(4 + kRow), "n"(kSum));
    });
  }
  for_each_sum([&]<int kSum, int kRow, int kColumn>() {
    char* const to = static_cast<char*>(job.sums) + (first_row + kRow * kAmxSide) * sums_pitch + kColumn * 64;
    asm volatile("tilestored %%tmm%c2, (%0,%1,1)" ::"r"(to), "r"(sums_pitch), "n"(kSum) : "memory");
  });
}

void multiply_on_amx(const TileJob& job, int vectors) {
  Prefetcher prefetcher(job, 2 * kAmxSide, 2);
  for (int row = 0; row < job.row_count; row += 2 * kAmxSide) {
    if (row + kAmxSide < job.row_count) {
      (vectors == 2 ? multiply_amx_tile<2, 2> : multiply_amx_tile<2, 1>)(job, row, prefetcher);
    } else {
      (vectors == 2 ? multiply_amx_tile<1, 2> : multiply_amx_tile<1, 1>)(job, row, prefetcher);
    }
  }
}

}  // namespace

constinit const Kernels kAvx512 = kernels_of<Int16, Int16, Fp32>("avx512");
constinit const Kernels kAvx512Vnni = kernels_of<Vnni, Vnni16, Fp32>("avx512-vnni");
constinit const Kernels kAmx =
    kernels_of<Vnni, void, Fp32>("amx", {kAmxSide, 2, kAmxSide, 1, false, kAmxSide, multiply_on_amx, claim_amx});

}  // namespace octavo::cpu
