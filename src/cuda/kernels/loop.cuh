// A Map or Reduce. A thread takes Tile::kLanes adjacent lanes of one row; Tile::kWays threads share a reduction.
// The printed source defines Arguments, Layer, Tile, Body and Term.
#pragma once

#include "finish.cuh"

constexpr int kLanes = Tile::kLanes, kWays = Tile::kWays;

OCTAVO_DEVICE void reduce(const Arguments& a, int row, int first, Layer::Sum (&sums)[kLanes]) {
#pragma unroll
  for (int j = 0; j < kLanes; ++j) sums[j] = Layer::identity();
#pragma unroll Tile::kUnroll
  for (int base = 0; base < Layer::window(a); base += kWays) {
    const int position = base + static_cast<int>(threadIdx.x % kWays);
    // With no branch here, all of the unrolled loads start together.
    Term<kLanes> term;
    term.begin(a, row, least(position, Layer::window(a) - 1), first, kLanes);
#pragma unroll
    for (int j = 0; j < kLanes; ++j) {
      const Layer::Sum combined = Layer::combine(sums[j], term.at(a, j, first + j, {}, nullptr));
      sums[j] = kWays == 1 || position < Layer::window(a) ? combined : sums[j];
    }
  }
#pragma unroll
  for (int half = kWays / 2; half > 0; half /= 2) {
#pragma unroll
    for (int j = 0; j < kLanes; ++j) sums[j] = Layer::combine(sums[j], __shfl_xor_sync(~0U, sums[j], half));
  }
}

OCTAVO_KERNEL(Tile::kThreads, 1) {
  let_next_kernel_start();
  const int item = block_in_order(a) * (Tile::kThreads / kWays) + static_cast<int>(threadIdx.x / kWays);
  // Threads past the end repeat the last item, so that whole warps reach the shuffles.
  int row = least(item, Layer::items(a) - 1);
  const int first = Layer::vectors(a).split(row) * kLanes;
  await_previous_kernel();

  Layer::Sum sums[kLanes] = {};
  if constexpr (Tile::kReduces) reduce(a, row, first, sums);
  if (item < Layer::items(a) && threadIdx.x % kWays == 0) finish_lanes<kLanes>(a, row, first, kLanes, sums);
}
