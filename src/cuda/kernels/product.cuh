// A product of two computed tensors in FP32, with any strides. Each sum takes its FMAs in order, as on the CPU.
#pragma once

#include "finish.cuh"
#include "fma_tile.cuh"

static_assert(Tile::kRows == Tile::kColumns);
constexpr int kLoads = Tile::kRows * kDepth / Tile::kThreads;

/// Where in a stage a thread's element belongs. Neighbouring threads read along the axis that is dense.
template <bool kAlongDepth>
struct Cell {
  int across, depth;

  OCTAVO_DEVICE explicit Cell(int load) {
    const int number = load * Tile::kThreads + static_cast<int>(threadIdx.x);
    across = kAlongDepth ? number / kDepth : number % Tile::kRows;
    depth = kAlongDepth ? number % kDepth : number / Tile::kRows;
  }
};
using LeftCell = Cell<Layer::left_is_dense_in_window>;
using RightCell = Cell<Layer::right_is_dense_in_window>;

OCTAVO_KERNEL(Tile::kThreads, Tile::kBlocks) {
  static_assert(2 * sizeof(Stage) <= Tile::kSharedBytes);
  let_next_kernel_start();
  Stage* const stages = reinterpret_cast<Stage*>(shared_memory());
  const int column_tiles = ceil_div(Layer::columns(a), Tile::kColumns),
            row_tiles = ceil_div(Layer::rows(a), Tile::kRows);
  const int block = static_cast<int>(blockIdx.x), matrix_row = block / column_tiles / row_tiles * Layer::rows(a);
  const int first_row = block / column_tiles % row_tiles * Tile::kRows,
            first_column = block % column_tiles * Tile::kColumns;
  const int row = static_cast<int>(threadIdx.x) / kThreadsAcross * kThreadRows,
            column = static_cast<int>(threadIdx.x) % kThreadsAcross * 4;

  decltype(Layer::left(a, 0)) lefts[kLoads];
  decltype(Layer::right(a, 0)) rights[kLoads];
#pragma unroll
  for (int i = 0; i < kLoads; ++i) {
    lefts[i] = Layer::left(a, matrix_row + least(first_row + LeftCell(i).across, Layer::rows(a) - 1));
    rights[i] = Layer::right(a, matrix_row) +
                least(first_column + RightCell(i).across, Layer::columns(a) - 1) * Layer::right_lane_stride(a);
  }
  float next_left[kLoads], next_right[kLoads];
  const auto fetch = [&](int done) {
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const int left = done + LeftCell(i).depth, right = done + RightCell(i).depth;
      next_left[i] = left < Layer::window(a) ? +lefts[i][left * Layer::left_window_stride(a)] : 0;
      next_right[i] = right < Layer::window(a) ? +rights[i][right * Layer::right_window_stride(a)] : 0;
    }
  };

  await_previous_kernel();
  fetch(0);
  float sums[kThreadRows][4] = {};
#pragma unroll 1
  for (int done = 0; done < Layer::window(a); done += kDepth) {
    Stage& stage = stages[done / kDepth % 2];
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      stage.pixels[LeftCell(i).depth][LeftCell(i).across] = next_left[i];
      stage.weights[RightCell(i).depth][RightCell(i).across] = next_right[i];
    }
    __syncthreads();
    fetch(done + kDepth);
    multiply_stage(stage, row, column, sums);
  }
#pragma unroll
  for (int i = 0; i < kThreadRows; ++i) {
    if (first_row + row + i < Layer::rows(a))
      finish_lanes<4>(a, matrix_row + first_row + row + i, first_column + column,
                      Layer::columns(a) - first_column - column, sums[i]);
  }
}
