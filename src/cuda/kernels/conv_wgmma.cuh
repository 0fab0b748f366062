// The Hopper loop. One thread feeds a ring of stages through the copy engine, and each warpgroup multiplies 64 rows.
// A block keeps its columns and walks the rows, so weights that fit are loaded once.
#pragma once

#include "conv_epilogue.cuh"

constexpr int kDepth = Tile::kDepth;  // bytes per step, and the width of the swizzle
constexpr int kStepsPerTap = ceil_div(kChannelBytes, kDepth), kSteps = kTaps * kStepsPerTap, kStages = Tile::kStages;
constexpr int kPixelBytes = Tile::kRows * kDepth, kWeightBytes = Tile::kColumns * kDepth;
constexpr int kConsumerWarps = Tile::kRows / 16;

struct Shared {
  char pixels[kStages][kPixelBytes];
  char weights[Tile::kResident ? kSteps : kStages][kWeightBytes];
  alignas(16) float constants[most(Layer::kConstants * Tile::kColumns, 1)];
  u64 full[kStages], empty[kStages], weights_full;
};

/// A position in the ring of stages.
struct Turn {
  int stage = 0, parity = 0;

  OCTAVO_DEVICE void advance() {
    if (++stage < kStages) return;
    stage = 0;
    parity ^= 1;
  }
};

OCTAVO_DEVICE u64 matrix_descriptor(const void* tile) {
  constexpr u64 kSwizzle = kDepth == 128 ? 1 : kDepth == 64 ? 2 : 3;
  return (shared_address(tile) & 0x3FFFF) >> 4 | 1ULL << 16 | u64{8 * kDepth >> 4} << 32 | kSwizzle << 62;
}

/// The copy engine pads with 0, not the zero point, so the correction depends on how many taps each side cuts off.
OCTAVO_DEVICE int border_of(const Arguments& a, int row) {
  if constexpr (Layer::kZeroPoint == 0 || !Layer::kIsPadded) return 0;
  const Window window = Window::of_row(a, row);
  const auto cut = [](int overhang, int dilation, int limit) {
    return least(ceil_div(most(overhang, 0), dilation), limit);
  };
  const int bottom = window.y + (Layer::kTapsY - 1) * Layer::kDilationY + 1 - Layer::height(a);
  const int right = window.x + (Layer::kTapsX - 1) * Layer::kDilationX + 1 - Layer::width(a);
  const int vertical = cut(-window.y, Layer::kDilationY, Layer::kCutsY) * (Layer::kCutsY + 1) +
                       cut(bottom, Layer::kDilationY, Layer::kCutsY);
  const int horizontal = cut(-window.x, Layer::kDilationX, Layer::kCutsX) * (Layer::kCutsX + 1) +
                         cut(right, Layer::kDilationX, Layer::kCutsX);
  return vertical * (Layer::kCutsX + 1) * (Layer::kCutsX + 1) + horizontal;
}

OCTAVO_DEVICE void produce(const Arguments& a, Shared& shared, int column_tile, int first_row, int row_step) {
  const char* const weights = reinterpret_cast<const char*>(Layer::weights(a)) + column_tile * (kSteps * kWeightBytes);
  const auto open_stage = [&](int stage, int step) {
    arrive_expecting(&shared.full[stage], kPixelBytes + (Tile::kResident ? 0 : kWeightBytes));
    if constexpr (!Tile::kResident)
      load_bytes(shared.weights[stage], weights + step * kWeightBytes, kWeightBytes, &shared.full[stage]);
  };
  // Weights are fetched while the previous layer still runs.
  if constexpr (Tile::kResident) {
    arrive_expecting(&shared.weights_full, kSteps * kWeightBytes);
    load_bytes(shared.weights, weights, kSteps * kWeightBytes, &shared.weights_full);
  }
  int opened = least(kSteps, kStages);
  for (int step = 0; step < opened; ++step) open_stage(step, step);
  await_previous_kernel();

  Turn turn;
  for (int row = first_row; row < Layer::rows(a); row += row_step, opened = 0) {
    const Window window = Window::of_row(a, row);
    for (int step = 0; step < kSteps; ++step, turn.advance()) {
      if (step >= opened) {
        await_phase(&shared.empty[turn.stage], turn.parity ^ 1);
        open_stage(turn.stage, step);
      }
      const int tap = step / kStepsPerTap,
                channel = group_channel() * static_cast<int>(sizeof(Pixel)) + step % kStepsPerTap * kDepth;
      if constexpr (Layer::kIsPointwise) {
        load_rows(shared.pixels[turn.stage], a.map, channel, row, &shared.full[turn.stage]);
      } else {
        load_windows(shared.pixels[turn.stage], a.map, channel, window.x, window.y, window.image,
                     tap % Layer::kTapsX * Layer::kDilationX, tap / Layer::kTapsX * Layer::kDilationY,
                     &shared.full[turn.stage]);
      }
    }
  }
}

OCTAVO_DEVICE void consume(const Arguments& a, Shared& shared, int first_column, int first_row, int row_step) {
  if constexpr (Tile::kResident) await_phase(&shared.weights_full, 0);
  await_previous_kernel();
  Turn turn;
  for (int row = first_row; row < Layer::rows(a); row += row_step) {
    const int warp_row = row + warp_index() * 16;
    Epilogue epilogue(warp_row, first_column);
    epilogue.prefetch(a);
    Sums sums;
#pragma unroll
    for (int half = 0; half < 2; ++half)
      start_sums(a, first_column, half, border_of(a, warp_row + 8 * half + quad_index()), sums);
    pin_sums(sums[0]);

    int previous = 0;
    const auto release = [&] {
      if (threadIdx.x % 32 == 0) arrive(&shared.empty[previous]);
    };
#pragma unroll 1
    for (int step = 0; step < kSteps; ++step, turn.advance()) {
      const u64 rows = matrix_descriptor(shared.pixels[turn.stage] + warp_index() / 4 * 64 * kDepth);
      const u64 columns = matrix_descriptor(shared.weights[Tile::kResident ? step : turn.stage]);
      await_phase(&shared.full[turn.stage], turn.parity);
      begin_products();
#pragma unroll
      for (int k = 0; k < kDepth; k += 32) wgmma<kSignedPixels>(sums[0], rows + k / 16, columns + k / 16);
      commit_products();
      await_products<1>();
      if (step > 0) release();
      previous = turn.stage;
    }
    await_products<0>();
    pin_sums(sums[0]);
    release();
    epilogue.finish(a, shared.constants, sums);
  }
}

OCTAVO_KERNEL(Tile::kThreads, Tile::kBlocks) {
  static_assert(sizeof(Shared) <= Tile::kSharedBytes);
  let_next_kernel_start();
  Shared& shared = *reinterpret_cast<Shared*>(shared_memory());
  const int column_tile = static_cast<int>(blockIdx.x % kColumnTiles);
  const int first_row = static_cast<int>(blockIdx.x / kColumnTiles) * Tile::kRows,
            row_step = static_cast<int>(gridDim.x / kColumnTiles) * Tile::kRows;
  const bool is_producer = threadIdx.x == kConsumerWarps * 32;
  if (is_producer) {
    for (int stage = 0; stage < kStages; ++stage) {
      init_barrier(&shared.full[stage], 1);
      init_barrier(&shared.empty[stage], kConsumerWarps);
    }
    init_barrier(&shared.weights_full, 1);
    prepare_copy_engine(a.map);
  }
  stage_constants(a, column_tile * Tile::kColumns, shared.constants);
  __syncthreads();

  if (is_producer) produce(a, shared, column_tile, first_row, row_step);
  if (warp_index() < kConsumerWarps) consume(a, shared, column_tile * Tile::kColumns, first_row, row_step);
}
