// The `mma.sync` loop for narrow layers and small images. A block keeps its columns' weights in shared memory, and
// reads pixels straight into registers, so that the first-level cache serves the overlap between windows.
// Tile::kSplit warps share a tile's depth, which gives a deep layer with few pixels all its loads in flight at once.
#pragma once

#include "conv_mma.cuh"

constexpr int kSplit = Tile::kSplit, kWarpSteps = ceil_div(kSteps, kSplit);
constexpr int kSumChunks = kRowTiles * Tile::kWarpColumns / 8;  // per thread

OCTAVO_DEVICE void multiply_depth(const Arguments& a, const Window (&windows)[2 * kRowTiles], int first_step,
                                  const Chunk* weights, Sums& sums) {
  const auto exists = [&](int i) { return i < kWarpSteps && (kSteps % kSplit == 0 || first_step + i < kSteps); };
  await_steps(sums);
#pragma unroll
  for (int batch = 0; batch < kWarpSteps; batch += Tile::kStages) {
    Chunk rows[Tile::kStages][2 * kRowTiles];
#pragma unroll
    for (int i = 0; i < Tile::kStages; ++i) {
      if (batch + i >= kWarpSteps) break;
      const Place place(least(first_step + batch + i, kSteps - 1));
#pragma unroll
      for (int row = 0; row < 2 * kRowTiles; ++row) rows[i][row] = load_chunk(a, windows[row], place);
    }
#pragma unroll
    for (int i = 0; i < Tile::kStages; ++i) {
      if (exists(batch + i)) multiply_step(rows[i], weights + (first_step + batch + i) * kStepChunks, sums);
    }
    await_steps(sums);
  }
}

/// Leaves the whole sums with the first warp of each split.
OCTAVO_DEVICE void join_splits(Chunk* partials, int split, Sums& sums) {
  Chunk* const mine = partials + warp_index() * kSumChunks * 32 + threadIdx.x % 32;
  constexpr int kPerTile = kSumChunks / kRowTiles;
  if (split != 0) {
#pragma unroll
    for (int i = 0; i < kSumChunks; ++i) {
      Chunk four;
      memcpy(&four, sums[i / kPerTile] + i % kPerTile * 4, sizeof four);
      mine[i * 32] = four;
    }
  }
  __syncthreads();
  if (split != 0) return;
#pragma unroll
  for (int i = kSumChunks; i < kSplit * kSumChunks; ++i) {
    const Chunk four = mine[i * 32];
#pragma unroll
    for (int j = 0; j < 4; ++j)
      sums[i % kSumChunks / kPerTile][i % kPerTile * 4 + j] += from_bits<Layer::Sum>(four.word[j]);
  }
}

OCTAVO_KERNEL(Tile::kThreads, Tile::kBlocks) {
  let_next_kernel_start();
  Chunk* const weights = reinterpret_cast<Chunk*>(shared_memory());
  float* const constants = reinterpret_cast<float*>(weights + kSteps * kStepChunks);
  Chunk* const partials = weights + kSteps * kStepChunks + kConstantBytes / 16;
  const int column_tile = static_cast<int>(blockIdx.x % kColumnTiles), first_column = column_tile * Tile::kColumns;
  const int split = warp_index() % kSplit, warp_row = warp_index() / kSplit * Tile::kWarpRows;

  fetch_columns(a, column_tile, weights, constants);

  Window windows[2 * kRowTiles];
  Sums sums;
  const int tiles = ceil_div(Layer::rows(a), Tile::kRows);
  int tile = static_cast<int>(blockIdx.x / kColumnTiles), first_row = 0;
  const auto prepare = [&] {
    first_row = in_order(a, tile, tiles) * Tile::kRows;
#pragma unroll
    for (int i = 0; i < 2 * kRowTiles; ++i) windows[i] = Window::of_row(a, first_row + warp_row + 8 * i + quad_index());
    memset(sums, 0, sizeof sums);
    if (split == 0) start_all_sums(a, first_column, sums);
  };
  prepare();
  await_columns();
  await_previous_kernel();

  while (true) {
    Epilogue epilogue(first_row + warp_row, first_column);
    if (split == 0) epilogue.prefetch(a);
    multiply_depth(a, windows, split * kWarpSteps, weights, sums);
    if constexpr (kSplit > 1) join_splits(partials, split, sums);
    if (split == 0) epilogue.finish(a, constants, sums);

    tile += static_cast<int>(gridDim.x / kColumnTiles);
    if (tile >= tiles) return;
    prepare();
    if constexpr (kSplit > 1) __syncthreads();
  }
}
