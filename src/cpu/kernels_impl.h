// The kernels, written once over traits and compiled once per instruction set. Beside what tiles_impl.h asks, the trait
// for floats has from_sums, from_bytes and to_bytes, and its Vector is one that GCC can do arithmetic on.
#pragma once

#include "cpu/tiles_impl.h"

namespace octavo::cpu {
namespace {  // NOLINT(google-build-namespaces): each instruction set needs its own copy

/// `kVectors` adjacent vectors of every row, from the lane `first` on. Only the last may have a `count` of fewer lanes.
template <class Floats, bool kFromSums, class Residual, int kVectors>
[[gnu::always_inline]] inline void requantize_lanes(const Requantize& job, int rows, Lane first, Lane count = Floats::kColumns) {
  using Vector = typename Floats::Vector;
  constexpr Lane kColumns = Floats::kColumns;
  const auto lowest = static_cast<float>((job.signed_result ? -128 : 0) - job.offset);
  const auto at_least = [](Vector x, Vector bound) { return x > bound ? x : bound; };
  const auto at_most = [](Vector x, Vector bound) { return x < bound ? x : bound; };
  Vector scale[kVectors], bias[kVectors], residual_scale[kVectors], low[kVectors], high[kVectors];
#pragma GCC unroll 4
  for (int v = 0; v < kVectors; ++v) {
    const auto lanes_of = [&](const float* values, float otherwise) {
      return values != nullptr ? Floats::load(reinterpret_cast<const char*>(values + first + v * kColumns)) : Vector{} + otherwise;
    };
    const auto within_byte = [&](Vector x) { return at_most(at_least(x, Vector{} + lowest), Vector{} + (lowest + 255)); };
    scale[v] = lanes_of(job.scale, 1);
    bias[v] = lanes_of(job.bias, 0);
    residual_scale[v] = lanes_of(job.residual_scale, 0);
    low[v] = within_byte(lanes_of(job.low, lowest));
    high[v] = within_byte(lanes_of(job.high, lowest + 255));
  }
  for (int row = 0; row < rows; ++row) {
    const char* const values = reinterpret_cast<const char*>(row_of<float>(job.values, row) + first);
    char* const result = static_cast<char*>(job.result.base) + job.result.row_offsets[row] + first;
    const char* const residual = std::is_void_v<Residual> ? nullptr : static_cast<char*>(job.residual.base) + job.residual.row_offsets[row] + first;
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      char part[kColumns] = {};
      Vector x = kFromSums ? Floats::from_sums(values + v * sizeof x) : Floats::load(values + v * sizeof x);
      x = Floats::multiply_add(x, scale[v], bias[v]);
      if constexpr (!std::is_void_v<Residual>) {
        if (count < kColumns) std::memcpy(part, residual, count);
        x = Floats::multiply_add(Floats::template from_bytes<Residual>(count < kColumns ? part : residual + v * kColumns), residual_scale[v], x);
      }
      const Vector inside = at_most(at_least(x, low[v]), high[v]);
      Floats::to_bytes(count < kColumns ? part : result + v * kColumns, kFromSums ? inside : x == x ? inside : Vector{} - static_cast<float>(job.offset), job.offset);
      if (count < kColumns) std::memcpy(result, part, count);
    }
  }
}

template <class Floats, bool kFromSums, class Residual>
void requantize_as(const Requantize& given, int rows, int lanes) {
  constexpr int kColumns = Floats::kColumns, kWide = Floats::kMaxVectors;
  const Requantize job = given;
  Lane first = 0;
  for (; first + kWide * kColumns <= lanes; first += kWide * kColumns) requantize_lanes<Floats, kFromSums, Residual, kWide>(job, rows, first);
  for (; first + kColumns <= lanes; first += kColumns) requantize_lanes<Floats, kFromSums, Residual, 1>(job, rows, first);
  if (lanes - first == kColumns / 2) return requantize_lanes<Floats, kFromSums, Residual, 1>(job, rows, first, kColumns / 2);
  if (first < lanes) requantize_lanes<Floats, kFromSums, Residual, 1>(job, rows, first, lanes - first);
}

template <class Floats, bool kFromSums>
void requantize_from(const Requantize& job, int rows, int lanes) {
  if (job.residual.base == nullptr) return requantize_as<Floats, kFromSums, void>(job, rows, lanes);
  (job.signed_residual ? requantize_as<Floats, kFromSums, std::int8_t> : requantize_as<Floats, kFromSums, std::uint8_t>)(job, rows, lanes);
}

template <class Floats>
void requantize(const Requantize& job, int rows, int lanes) {
  (job.are_sums ? requantize_from<Floats, true> : requantize_from<Floats, false>)(job, rows, lanes);
}

template <class Int8, class Fp32>
constexpr Kernels kernels_of(const char* name, const Gemm& int8 = gemm_of<Int8, false>()) {
  return {name,
          int8,
          gemm_of<Fp32, false>(),
          gemm_of<Int8, true>(),
          gemm_of<Fp32, true>(),
          ir::find_function<BlockFunction, OverBlock>,
          find_chain,
          find_scaled,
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
