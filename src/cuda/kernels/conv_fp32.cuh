// The FP32 loop. Each sum takes its FMAs in the order of the weights, as on the CPU, whatever the tile or batch.
#pragma once

#include "conv_geometry.cuh"
#include "fma_tile.cuh"

constexpr int kTotalDepth = kTaps * Layer::kChannels, kSteps = ceil_div(kTotalDepth, kDepth);
// A thread loads four adjacent floats of the depth for each of these rows.
constexpr int kLoadedRows = Tile::kRows * 4 / Tile::kThreads;

OCTAVO_DEVICE Four load_depth(const Arguments& a, const Window& window, int k) {
  Four four = {};
  if constexpr (Layer::kAllChannels % 4 == 0) {
    const int tap = k / Layer::kChannels;
    if (k < kTotalDepth && window.has(a, tap, k % Layer::kChannels))
      four.load<Layer::kPixelGranule>(window.at(a, tap, k % Layer::kChannels), 1, 4);
  } else {
    float values[4] = {};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int tap = (k + i) / Layer::kChannels;
      if (k + i < kTotalDepth && window.has(a, tap, (k + i) % Layer::kChannels))
        values[i] = *window.at(a, tap, (k + i) % Layer::kChannels);
    }
    four.set_group(0, values);
  }
  return four;
}

OCTAVO_DEVICE void finish_row(const Arguments& a, int row, int first, const float (&sums)[4]) {
  Body<4> body;
  body.begin(a, row, 0, first, filters_from<4>(first));
  Lanes<Layer::Result, 4>::Value values[4];
#pragma unroll
  for (int j = 0; j < 4; ++j) {
    float constants[most(Layer::kConstants, 1)];
#pragma unroll
    for (int which = 0; which < Layer::kConstants; ++which)
      constants[which] = Layer::constant(a, which, existing_filter(first + j));
    values[j] = body.at(a, j, existing_filter(first + j), sums[j], constants);
  }
  Lanes<Layer::Result, 4> result;
  result.set_group(0, values);
  body.store(a, first, filters_from<4>(first), result);
}

OCTAVO_KERNEL(Tile::kThreads, Tile::kBlocks) {
  static_assert(2 * sizeof(Stage) <= Tile::kSharedBytes);
  let_next_kernel_start();
  Stage* const stages = reinterpret_cast<Stage*>(shared_memory());
  const int thread = static_cast<int>(threadIdx.x);
  const int column_tile = static_cast<int>(blockIdx.x % kColumnTiles),
            first_row = static_cast<int>(blockIdx.x / kColumnTiles) * Tile::kRows;
  const int row = thread / kThreadsAcross * kThreadRows, column = thread % kThreadsAcross * 4;
  const float* const weights =
      reinterpret_cast<const float*>(Layer::weights(a)) + column_tile * (kSteps * kDepth * Tile::kColumns);
  const bool loads_weights = thread < kDepth * kThreadsAcross;

  Window windows[kLoadedRows];
  Four next_pixels[kLoadedRows], next_weights;
#pragma unroll
  for (int i = 0; i < kLoadedRows; ++i) windows[i] = Window::of_row(a, first_row + i * Tile::kThreads / 4 + thread / 4);
  const auto fetch = [&](int step) {
#pragma unroll
    for (int i = 0; i < kLoadedRows; ++i) next_pixels[i] = load_depth(a, windows[i], step * kDepth + thread % 4 * 4);
    if (loads_weights) next_weights.load<4>(weights + (step * kDepth * Tile::kColumns + thread * 4), 1, 4);
  };

  await_previous_kernel();
  fetch(0);
  float sums[kThreadRows][4] = {};
#pragma unroll 1
  for (int step = 0; step < kSteps; ++step) {
    Stage& stage = stages[step % 2];
#pragma unroll
    for (int i = 0; i < kLoadedRows * 4; ++i) {
      stage.pixels[thread % 4 * 4 + i % 4][i / 4 * Tile::kThreads / 4 + thread / 4] = next_pixels[i / 4][i % 4];
    }
    if (loads_weights) next_weights.store<4>(&stage.weights[thread / kThreadsAcross][column], 1, 4);
    __syncthreads();
    if (step + 1 < kSteps) fetch(step + 1);
    multiply_stage(stage, row, column, sums);
  }
#pragma unroll
  for (int i = 0; i < kThreadRows; ++i) {
    if (first_row + row + i < Layer::rows(a))
      finish_row(a, first_row + row + i, column_tile * Tile::kColumns + column, sums[i]);
  }
}
