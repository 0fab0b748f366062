// A Map with row reductions. A warp takes a row, and passes over it once for each reduction and once to store it.
#pragma once

#include "finish.cuh"

constexpr int kWays = 128;

/// Calls `visit(first, count)` for each of the thread's runs of four lanes.
template <class Visit>
OCTAVO_DEVICE void for_each_run(const Arguments& a, const Visit& visit) {
#pragma unroll Layer::kUnroll
  for (int base = 0; base < Layer::lanes(a); base += kWays) {
    const int first = base + static_cast<int>(threadIdx.x % 32) * 4;
    const int count = base + kWays <= Layer::lanes(a) ? 4 : Layer::lanes(a) - first;
    if (count > 0) visit(first, count);
  }
}

template <int kPass>
OCTAVO_DEVICE void reduce_row(const Arguments& a, int row, float* results) {
  const auto combine = [](float x, float y) { return Layer::is_sum(kPass) ? x + y : scalar::max(x, y); };
  const float identity = Layer::is_sum(kPass) ? 0 : from_bits<float>(0xFF800000);
  float partial[4] = {identity, identity, identity, identity};
  for_each_run(a, [&](int first, int count) {
    Pass<kPass, 4> pass;
    pass.begin(a, row, 0, first, count, results);
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      if (j < count) partial[j] = combine(partial[j], pass.at(a, j, first + j, 0, nullptr));
    }
  });
#pragma unroll
  for (int half = 16; half > 0; half /= 2) {
#pragma unroll
    for (float& value : partial) value = combine(value, __shfl_xor_sync(~0U, value, half));
  }
  results[kPass] = combine(combine(partial[0], partial[2]), combine(partial[1], partial[3]));
  if constexpr (kPass + 1 < Layer::kPasses) reduce_row<kPass + 1>(a, row, results);
}

OCTAVO_KERNEL(Tile::kThreads, 1) {
  let_next_kernel_start();
  const int row = static_cast<int>(blockIdx.x) * Tile::kRows + warp_index();
  await_previous_kernel();
  if (row >= Layer::rows(a)) return;
  float results[Layer::kPasses];
  reduce_row<0>(a, row, results);
  const float no_sums[4] = {};
  for_each_run(a, [&](int first, int count) { finish_lanes<4>(a, row, first, count, no_sums, results); });
}
