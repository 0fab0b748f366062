// The `mma.sync` loop for large layers: pixels and weights pass through a ring of stages in shared memory.
#pragma once

#include "conv_mma.cuh"

constexpr int kStageChunks = Tile::kRows * 4 + kStepChunks;
constexpr int kRowsAtOnce = Tile::kThreads / 4, kWarpsAcross = Tile::kColumns / Tile::kWarpColumns;

OCTAVO_KERNEL(Tile::kThreads, Tile::kBlocks) {
  let_next_kernel_start();
  Chunk* const stages = reinterpret_cast<Chunk*>(shared_memory());
  float* const constants = reinterpret_cast<float*>(stages + Tile::kStages * kStageChunks);
  const int thread = static_cast<int>(threadIdx.x);
  const int column_tile = static_cast<int>(blockIdx.x % kColumnTiles),
            first_row = block_in_order(a) / kColumnTiles * Tile::kRows;
  const int warp_row = warp_index() / kWarpsAcross * Tile::kWarpRows,
            warp_column = warp_index() % kWarpsAcross * Tile::kWarpColumns;

  Window windows[Tile::kRows / kRowsAtOnce];
#pragma unroll
  for (int i = 0; i < Tile::kRows / kRowsAtOnce; ++i)
    windows[i] = Window::of_row(a, first_row + i * kRowsAtOnce + thread / 4);

  const auto load_weights = [&](int step, Chunk* stage) {
#pragma unroll
    for (int i = 0; i < kStepChunks; i += Tile::kThreads) {
      if (kStepChunks % Tile::kThreads != 0 && i + thread >= kStepChunks) break;
      copy_async(stage + Tile::kRows * 4 + i + thread,
                 tile_weights(a, column_tile) + (step * kStepChunks + i + thread));
    }
  };
  const auto load_pixels = [&](int step, Chunk* stage) {
    const Place place(step);
#pragma unroll
    for (int i = 0; i < Tile::kRows / kRowsAtOnce; ++i) {
      Chunk* to = stage + i * Tile::kThreads + thread;
      if (windows[i].has(a, place.tap, place.channel)) {
        copy_async(to, windows[i].at(a, place.tap, place.channel));
      } else {
        *to = padding_chunk(a);
      }
    }
  };

  constexpr int kAhead = Tile::kStages - 1;
#pragma unroll
  for (int step = 0; step < least(kAhead, kSteps); ++step) load_weights(step, stages + step * kStageChunks);
  stage_constants(a, column_tile * Tile::kColumns, constants);
  Sums sums;
  start_all_sums(a, column_tile * Tile::kColumns + warp_column, sums);
  await_previous_kernel();
#pragma unroll
  for (int step = 0; step < kAhead; ++step) {
    if (step < kSteps) load_pixels(step, stages + step * kStageChunks);
    commit_copies();
  }
  Epilogue epilogue(first_row + warp_row, column_tile * Tile::kColumns + warp_column);
  epilogue.prefetch(a);

#pragma unroll 1
  for (int step = 0, current = 0, vacant = kAhead; step < kSteps; ++step) {
    await_copies<kAhead - 1>();
    __syncthreads();
    const Chunk* stage = stages + current * kStageChunks;
    Chunk rows[2 * kRowTiles];
#pragma unroll
    for (int i = 0; i < 2 * kRowTiles; ++i) rows[i] = stage[(warp_row + 8 * i) * 4 + thread % 32];
    if (step + kAhead < kSteps) {
      load_weights(step + kAhead, stages + vacant * kStageChunks);
      load_pixels(step + kAhead, stages + vacant * kStageChunks);
    }
    commit_copies();
    multiply_step(rows, stage + (Tile::kRows + warp_column) * 4, sums);
    vacant = current;
    current = current == kAhead ? 0 : current + 1;
  }
  epilogue.finish(a, constants + warp_column, sums);
}
