// The Hopper loop. One thread feeds a ring of stages through the copy engine, and each warpgroup multiplies 64 rows.
// A block keeps its columns and walks the rows, so weights that fit are loaded once. Teams of warpgroups take the tiles
// in turn, so that one multiplies while the others store.
//
// With Tile::kShifts, all taps in one line of the window share a stage, each a few rows further down. The tiles then
// count pixels in lines that include the padding, and drop the rows that fall there.
#pragma once

#include "conv_epilogue.cuh"

constexpr int kDepth = Tile::kDepth;  // bytes per step, and the width of the swizzle
constexpr int kShifts = Tile::kShifts, kTeams = Tile::kTeams, kStages = Tile::kStages;
constexpr int kStepsPerTap = ceil_div(kChannelBytes, kDepth), kSteps = kTaps / kShifts * kStepsPerTap;
constexpr int kLoadedRows = Tile::kRows + (kShifts - 1) * Layer::kDilationX;
constexpr int kPixelBytes = kLoadedRows * kDepth, kWeightBytes = kShifts * Tile::kColumns * kDepth;
constexpr int kTeamWarps = Tile::kRows / 16, kConsumerWarps = kTeams * kTeamWarps;

struct Shared {
  char pixels[kStages][ceil_div(kLoadedRows, 8) * 8 * kDepth];
  char weights[Tile::kResident ? kSteps : kStages][kWeightBytes];
  alignas(16) float constants[most(Layer::kConstants * Tile::kColumns, 1)];
  u64 full[kStages], empty[kStages], weights_full, may_multiply[kTeams];
};

/// A position in the ring of stages.
struct Turn {
  int stage = 0, parity = 0;

  OCTAVO_DEVICE void advance(int steps = 1) {
    parity ^= steps / kStages % 2;
    if ((stage += steps % kStages) < kStages) return;
    stage -= kStages;
    parity ^= 1;
  }
};

OCTAVO_DEVICE int tile_count(const Arguments& a) {
  return ceil_div(kShifts > 1 ? Layer::padded_rows(a) : Layer::rows(a), Tile::kRows);
}

OCTAVO_DEVICE int stored_row(const Arguments& a, int row) {
  if constexpr (kShifts == 1) return row;
  const int x = Layer::padded_line(a).split(row), width = Layer::output_width(a).value;
  return x < width ? row * width + x : Layer::rows(a);
}

/// The copy engine pads with 0, not the zero point, so the correction depends on how many taps each side cuts off.
OCTAVO_DEVICE int border_of(const Arguments& a, int row) {
  if constexpr (!Layer::kHasZeroPoint || !Layer::kIsPadded) return 0;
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

OCTAVO_DEVICE void produce(const Arguments& a, Shared& shared, int column_tile, int first_tile, int tile_step) {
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
  if constexpr (!Tile::kResident) {
    for (int step = opened + first_tile; step < kSteps; step += tile_step)
      prefetch_bytes(weights + step * kWeightBytes, kWeightBytes);
  }
  await_previous_kernel();

  Turn turn;
  for (int tile = first_tile; tile < tile_count(a); tile += tile_step, opened = 0) {
    const int row = in_order(a, tile, tile_count(a)) * Tile::kRows;
    const Window window = Window::in_lines(a, row, kShifts > 1 ? Layer::padded_line(a) : Layer::output_width(a));
    for (int step = 0; step < kSteps; ++step, turn.advance()) {
      if (step >= opened) {
        await_phase(&shared.empty[turn.stage], turn.parity ^ 1);
        open_stage(turn.stage, step);
      }
      const int tap = step / kStepsPerTap * kShifts,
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

OCTAVO_DEVICE void multiply_stage(Shared& shared, const Turn& turn, int step, Sums& sums) {
  const u64 rows = matrix_descriptor(shared.pixels[turn.stage] + warp_index() % kTeamWarps / 4 * 64 * kDepth);
  const u64 columns = matrix_descriptor(shared.weights[Tile::kResident ? step : turn.stage]);
  await_phase(&shared.full[turn.stage], turn.parity);
  begin_products();
#pragma unroll
  for (int shift = 0; shift < kShifts; ++shift) {
#pragma unroll
    for (int k = 0; k < least(kDepth, kChannelBytes); k += 32) {
      wgmma<kSignedPixels>(sums[0], rows + (shift * Layer::kDilationX * kDepth + k) / 16,
                           columns + (shift * Tile::kColumns * kDepth + k) / 16);
    }
  }
  commit_products();
}

OCTAVO_DEVICE void consume(const Arguments& a, Shared& shared, int first_column, int first_tile, int tile_step) {
  const int team = kTeams > 1 ? warp_index() / kTeamWarps : 0;
  const auto signal = [](u64* barrier) {
    if (threadIdx.x % 32 == 0) arrive(barrier);
  };
  Turn turn;
  turn.advance(team * kSteps);
  if constexpr (Tile::kResident) await_phase(&shared.weights_full, 0);
  await_previous_kernel();
  for (int tile = first_tile + team * tile_step, round = team == 0 ? 1 : 0; tile < tile_count(a);
       tile += kTeams * tile_step, round ^= 1) {
    Epilogue epilogue(in_order(a, tile, tile_count(a)) * Tile::kRows + warp_index() % kTeamWarps * 16, first_column,
                      [&](int row) { return stored_row(a, row); });
    epilogue.prefetch(a);
    Sums sums;
#pragma unroll
    for (int half = 0; half < 2; ++half) start_sums(a, first_column, half, border_of(a, epilogue.row(half)), sums);
    pin_sums(sums[0]);

    if constexpr (kTeams > 1) await_phase(&shared.may_multiply[team], round);
    int previous = 0;
#pragma unroll 1
    for (int step = 0; step < kSteps; ++step, turn.advance()) {
      multiply_stage(shared, turn, step, sums);
      await_products<1>();
      if (step > 0) signal(&shared.empty[previous]);
      previous = turn.stage;
    }
    if constexpr (kTeams > 1) signal(&shared.may_multiply[(team + 1) % kTeams]);
    turn.advance((kTeams - 1) * kSteps);
    await_products<0>();
    pin_sums(sums[0]);
    signal(&shared.empty[previous]);
    epilogue.finish(a, shared.constants, sums);
  }
}

OCTAVO_KERNEL(Tile::kThreads, Tile::kBlocks) {
  static_assert(sizeof(Shared) <= Tile::kSharedBytes);
  let_next_kernel_start();
  Shared& shared = *reinterpret_cast<Shared*>(shared_memory());
  const int column_tile = static_cast<int>(blockIdx.x % kColumnTiles);
  const int first_tile = static_cast<int>(blockIdx.x / kColumnTiles),
            tile_step = static_cast<int>(gridDim.x / kColumnTiles);
  const bool is_producer = threadIdx.x == kConsumerWarps * 32;
  if (is_producer) {
    for (int stage = 0; stage < kStages; ++stage) {
      init_barrier(&shared.full[stage], 1);
      init_barrier(&shared.empty[stage], kTeamWarps);
    }
    for (u64& barrier : shared.may_multiply) init_barrier(&barrier, kTeamWarps);
    init_barrier(&shared.weights_full, 1);
    prepare_copy_engine(a.map);
  }
  stage_constants(a, column_tile * Tile::kColumns, shared.constants);
  __syncthreads();

  // A producer with a warpgroup of its own hands its registers to the others.
  constexpr bool kLends = Tile::kThreads % 128 == 0;
  if (warp_index() >= kConsumerWarps) {
    if constexpr (kLends) lower_registers<32>();
    if (is_producer) produce(a, shared, column_tile, first_tile, tile_step);
  } else {
    if constexpr (kLends) raise_registers<Tile::kRegisters>();
    consume(a, shared, column_tile * Tile::kColumns, first_tile, tile_step);
  }
}
