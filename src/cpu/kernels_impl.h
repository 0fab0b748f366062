// The kernels, written once over traits and compiled once per instruction set. Beside what tiles_impl.h asks, the trait
// for floats has from_sums, from_bytes and to_bytes, and its Vector is one that GCC can do arithmetic on.
#pragma once

#include "cpu/tiles_impl.h"
#include "cpu/transfers_impl.h"
#include "cpu/winograd_impl.h"

namespace octavo::cpu {
namespace {  // NOLINT(google-build-namespaces): each instruction set needs its own copy

enum class Source : std::uint8_t { Floats, Sums, Silu, Gelu };

template <class Fp32, Source kSource>
[[gnu::always_inline]] inline Fp32::Vector activated(typename Fp32::Vector x) {
  float lanes[Fp32::kColumns];
  Fp32::store(reinterpret_cast<char*>(lanes), x);
#pragma omp simd
  for (int i = 0; i < Fp32::kColumns; ++i)
    lanes[i] = kSource == Source::Silu ? scalar::coarse_silu(lanes[i]) : scalar::coarse_gelu(lanes[i]);
  return Fp32::load(reinterpret_cast<char*>(lanes));
}

/// `kWhole` adjacent vectors of every row, from the lane `first` on. With none, it is `count` lanes of one.
template <class Fp32, Source kSource, class Residual, int kWhole>
[[gnu::noinline]] void requantize_lanes(const Requantize& given, int rows, Lane first, Lane count) {
  using Vector = Fp32::Vector;
  constexpr Lane kColumns = Fp32::kColumns, kVectors = kWhole > 0 ? kWhole : 1;
  const Requantize job = given;
  const auto lowest = static_cast<float>((job.signed_result ? -128 : 0) - job.offset);
  const auto between = [](Vector x, Vector low, Vector high) { return x = x > low ? x : low, x < high ? x : high; };
  const auto copy_part = [&](char* to, const char* from) {
    count == kColumns / 2 ? std::memcpy(to, from, kColumns / 2) : std::memcpy(to, from, count);
  };
  Vector inner_scale[kVectors], inner_bias[kVectors], scale[kVectors], bias[kVectors], residual_scale[kVectors],
      low[kVectors], high[kVectors];
#pragma GCC unroll 4
  for (int v = 0; v < kVectors; ++v) {
    const auto lanes_of = [&](const float* values, float otherwise) __attribute__((always_inline)) {
      return values != nullptr ? Fp32::load(reinterpret_cast<const char*>(values + first + v * kColumns))
                               : Vector{} + otherwise;
    };
    inner_scale[v] = lanes_of(job.inner_scale, 1);
    inner_bias[v] = lanes_of(job.inner_bias, 0);
    scale[v] = lanes_of(job.scale, 1);
    bias[v] = lanes_of(job.bias, 0);
    residual_scale[v] = lanes_of(job.residual_scale, 0);
    low[v] = between(lanes_of(job.low, lowest), Vector{} + lowest, Vector{} + (lowest + 255));
    high[v] = between(lanes_of(job.high, lowest + 255), Vector{} + lowest, Vector{} + (lowest + 255));
  }
  for (int row = 0; row < rows; ++row) {
    const char* const values = reinterpret_cast<const char*>(row_of<float>(job.values, row) + first);
    char* const result = static_cast<char*>(job.result.base) + job.result.row_offsets[row] + first;
    const char* const residual = std::is_void_v<Residual>
                                     ? nullptr
                                     : static_cast<char*>(job.residual.base) + job.residual.row_offsets[row] + first;
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      char part[kColumns] = {};
      Vector x = kSource == Source::Floats ? Fp32::load(values + v * sizeof x) : Fp32::from_sums(values + v * sizeof x);
      if constexpr (kSource >= Source::Silu)
        x = activated<Fp32, kSource>(Fp32::multiply_add(x, inner_scale[v], inner_bias[v]));
      x = Fp32::multiply_add(x, scale[v], bias[v]);
      if constexpr (!std::is_void_v<Residual>) {
        if (kWhole == 0) copy_part(part, residual);
        x = Fp32::multiply_add(Fp32::template from_bytes<Residual>(kWhole == 0 ? part : residual + v * kColumns),
                               residual_scale[v], x);
      }
      if constexpr (kSource == Source::Floats) x = x == x ? x : Vector{} - static_cast<float>(job.offset);
      Fp32::to_bytes(kWhole == 0 ? part : result + v * kColumns, between(x, low[v], high[v]), job.offset);
      if (kWhole == 0) copy_part(result, part);
    }
  }
}

template <class Fp32, Source kSource, class Residual>
void requantize_as(const Requantize& job, int rows, int lanes) {
  constexpr int kColumns = Fp32::kColumns, kWide = kSource < Source::Silu ? Fp32::kMaxVectors : 2;
  Lane first = 0;
  for (; first + kWide * kColumns <= lanes; first += kWide * kColumns)
    requantize_lanes<Fp32, kSource, Residual, kWide>(job, rows, first, 0);
  for (; first + kColumns <= lanes; first += kColumns)
    requantize_lanes<Fp32, kSource, Residual, 1>(job, rows, first, 0);
  if (first < lanes) requantize_lanes<Fp32, kSource, Residual, 0>(job, rows, first, lanes - first);
}

template <class Fp32, Source kSource>
void requantize_from(const Requantize& job, int rows, int lanes) {
  if (job.residual.base == nullptr) return requantize_as<Fp32, kSource, void>(job, rows, lanes);
  (job.signed_residual ? requantize_as<Fp32, kSource, std::int8_t>
                       : requantize_as<Fp32, kSource, std::uint8_t>)(job, rows, lanes);
}

template <class Fp32>
void requantize(const Requantize& job, int rows, int lanes) {
  if (job.activation == ir::Op::CoarseSilu) return requantize_from<Fp32, Source::Silu>(job, rows, lanes);
  if (job.activation == ir::Op::CoarseGelu) return requantize_as<Fp32, Source::Gelu, void>(job, rows, lanes);
  (job.are_sums ? requantize_from<Fp32, Source::Sums> : requantize_from<Fp32, Source::Floats>)(job, rows, lanes);
}

/// `Int16` is void where Winograd's products would be slower than plain ones.
template <class Int8, class Int16, class Fp32>
constexpr Kernels kernels_of(const char* name, const Gemm& int8 = gemm_of<Int8, false>()) {
  Transforms winograd{};
  if constexpr (!std::is_void_v<Int16>) winograd = transforms_of<Int16>(gemm_of<Int16, false>());
  return {name,
          int8,
          gemm_of<Fp32, false>(),
          gemm_of<Int8, true>(),
          gemm_of<Fp32, true>(),
          winograd,
          ir::find_function<BlockFunction, OverBlock>,
          find_chain,
          find_by_row,
          OverBlock<scaled>::run,
          max_pool,
          find_fold,
          reduce_rows,
          find_transfer<false>,
          find_transfer<true>,
          requantize<Fp32>,
          add_to_tally,
          stage<typename Int8::Input, std::uint8_t>,
          stage<float, float>,
          gather};
}

}  // namespace
}  // namespace octavo::cpu
