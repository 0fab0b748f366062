// Two layers that memory would hold up, the second pointwise. A warp takes 16 pixels through both. The first layer's
// epilogue leaves 64 filters in the very registers in which `mma.sync` wants one step of the second's depth.
// The printed source defines the namespaces `first` and `second`, each with conv_mma.cuh, and kStoresFirst.
#pragma once

using Tile = first::Tile;
using first::Chunk;

constexpr int kSlices = first::kColumnTiles, kSlicesAhead = least(kSlices, second::Tile::kColumns > 64 ? 2 : 4);
static_assert(kSlices == second::kSteps && second::kColumnTiles == 1);

struct Shared {
  Chunk first_weights[kSlices][first::kSteps][first::kStepChunks], second_weights[kSlices][second::kStepChunks];
  float first_constants[kSlices][most(first::kConstantBytes / 4, 4)],
      second_constants[most(second::kConstantBytes / 4, 4)];
};

OCTAVO_DEVICE void pass_rows(const Arguments& a, const Shared& shared, int row) {
  Chunk pixels[first::kSteps][2];
#pragma unroll
  for (int i = 0; i < 2 * first::kSteps; ++i)
    pixels[i / 2][i % 2] =
        first::load_chunk(a, first::Window::of_row(a, row + i % 2 * 8 + quad_index()), first::Place(i / 2));
  first::Epilogue slices[kSlices];
  const auto read_ahead = [&](int slice) {
    (slices[slice] = first::Epilogue(row, slice * Tile::kColumns)).prefetch(a);
  };
#pragma unroll
  for (int slice = 0; slice < kSlicesAhead; ++slice) read_ahead(slice);
  second::Epilogue last(row, 0);
  last.prefetch(a);
  second::Sums totals;
  second::start_all_sums(a, 0, totals);
  second::await_steps(totals);

#pragma unroll
  for (int slice = 0; slice < kSlices; ++slice) {
    first::Sums sums;
    first::start_all_sums(a, slice * Tile::kColumns, sums);
    first::await_steps(sums);
#pragma unroll
    for (int step = 0; step < first::kSteps; ++step)
      first::multiply_step(pixels[step], shared.first_weights[slice][step], sums);
    first::await_steps(sums);
    Chunk between[2];
    slices[slice].finish(a, shared.first_constants[slice], sums, [&](int half, const first::Epilogue::Result& result) {
      memcpy(&between[half], &result, sizeof result);
      return kStoresFirst;
    });
    if (slice + kSlicesAhead < kSlices) read_ahead(slice + kSlicesAhead);
    second::multiply_step(between, shared.second_weights[slice], totals);
  }
  second::await_steps(totals);
  last.finish(a, shared.second_constants, totals);
}

OCTAVO_KERNEL(Tile::kThreads, Tile::kBlocks) {
  static_assert(sizeof(Shared) <= Tile::kSharedBytes);
  let_next_kernel_start();
  Shared& shared = *reinterpret_cast<Shared*>(shared_memory());
  for (int slice = 0; slice < kSlices; ++slice)
    first::fetch_columns(a, slice, shared.first_weights[slice][0], shared.first_constants[slice]);
  second::fetch_columns(a, 0, shared.second_weights[0], shared.second_constants);
  first::await_columns();
  await_previous_kernel();

  // Neighbouring blocks take neighbouring tiles, so that the last round is spread over all of them.
  const int tiles = ceil_div(first::Layer::rows(a), 64), blocks = static_cast<int>(gridDim.x);
#pragma unroll 1
  for (int tile = warp_index() / 4 * blocks + static_cast<int>(blockIdx.x); tile < tiles;
       tile += Tile::kThreads / 128 * blocks) {
    // The barrier keeps the compiler from holding weights in registers from one round to the next.
    __syncwarp();
    pass_rows(a, shared, in_order(a, tile, tiles) * 64 + warp_index() % 4 * 16);
  }
}
