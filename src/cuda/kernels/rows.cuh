// A Map with row reductions. A warp takes a row, and passes over it once for each reduction and once to store it.
#pragma once

#include "finish.cuh"

constexpr int kWays = 128;

/// Calls `visit(i, first, count)` for Layer::kUnroll of the thread's runs of four lanes, from `start` on.
template <class Visit>
OCTAVO_DEVICE void for_each_run(const Arguments& a, int start, const Visit& visit) {
#pragma unroll
  for (int i = 0; i < Layer::kUnroll; ++i) {
    const int base = start + i * kWays, first = base + static_cast<int>(threadIdx.x % 32) * 4;
    const int count = base + kWays <= Layer::lanes(a) ? 4 : Layer::lanes(a) - first;
    if (count > 0) visit(i, first, Layer::kHasWholeRuns ? 4 : count);
  }
}

template <int kPass>
OCTAVO_DEVICE void reduce_row(const Arguments& a, int row, float* results) {
  const auto combine = [](float x, float y) { return Layer::is_sum(kPass) ? x + y : scalar::max(x, y); };
  const float identity = Layer::is_sum(kPass) ? 0 : from_bits<float>(0xFF800000);
  float partial[4] = {identity, identity, identity, identity};
  for (int start = 0; start < Layer::lanes(a); start += kWays * Layer::kUnroll) {
    for_each_run(a, start, [&](int, int first, int count) {
      Pass<kPass, 4> pass;
      pass.begin(a, row, 0, first, count, results);
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        if (j < count) partial[j] = combine(partial[j], pass.at(a, j, first + j, 0, nullptr));
      }
    });
  }
  // The first two halvings also deal the four partial results out to the quarters of the warp.
  const auto deal = [&](float lower, float upper, int half) {
    const bool is_upper = (threadIdx.x & half) != 0;
    return combine(is_upper ? upper : lower, __shfl_xor_sync(~0U, is_upper ? lower : upper, half));
  };
  float total = deal(deal(partial[0], partial[2], 16), deal(partial[1], partial[3], 16), 8);
  constexpr int kHalvings[] = {4, 2, 1, 16, 8};
#pragma unroll
  for (const int half : kHalvings) total = combine(total, __shfl_xor_sync(~0U, total, half));
  results[kPass] = total;
  if constexpr (kPass + 1 < Layer::kPasses) reduce_row<kPass + 1>(a, row, results);
}

OCTAVO_KERNEL(Tile::kThreads, 1) {
  let_next_kernel_start();
  const int row = block_in_order(a) * Tile::kRows + warp_index();
  await_previous_kernel();
  if (row >= Layer::rows(a)) return;
  float totals[Layer::kPasses];
  reduce_row<0>(a, row, totals);
  // No load can pass a store, so the stores come last.
  for (int start = 0; start < Layer::lanes(a); start += kWays * Layer::kUnroll) {
    const float no_sums[4] = {};
    Body<4> bodies[Layer::kUnroll];
    Lanes<Layer::Result, 4> results[Layer::kUnroll];
    for_each_run(a, start, [&](int i, int first, int count) {
      bodies[i].begin(a, row, 0, first, count, totals);
      results[i] = evaluate_lanes(a, bodies[i], first, count, no_sums);
    });
    for_each_run(a, start, [&](int i, int first, int count) { bodies[i].store(a, first, count, results[i]); });
  }
}
