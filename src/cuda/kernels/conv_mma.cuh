// What the two `mma.sync` loops share. A step is 64 bytes of depth, in four chunks of 16.
//
// A sum does not care in which order the depth is walked, so a thread takes a whole chunk of each row and column and
// feeds it to two instructions. That needs neither `ldmatrix` nor swizzling.
// It has no include guard, since a pair of layers includes it once for each.

#include "conv_epilogue.cuh"

using Chunk = Piece<16>;

constexpr int kChunksPerTap = ceil_div(kChannelBytes, 16), kChunks = kTaps * kChunksPerTap,
              kSteps = ceil_div(kChunks, 4);
constexpr int kStepChunks = Tile::kColumns * 4;  // of weights

OCTAVO_DEVICE Chunk padding_chunk(const Arguments& a) {
  const u32 word = Layer::padding(a);
  return {{word, word, word, word}};
}

/// Where the thread's chunk of a step lies in a window. Past the depth it repeats the last, against weights of 0.
struct Place {
  int tap, channel;

  OCTAVO_DEVICE explicit Place(int step) {
    const u32 chunk = kChunks % 4 == 0 ? step * 4 + quad_lane() : least(step * 4 + quad_lane(), kChunks - 1);
    // Where a step lies within one tap, leaving the lane out lets the compiler see that the warp agrees on it.
    tap = static_cast<int>((kChunksPerTap % 4 == 0 ? static_cast<u32>(step) * 4 : chunk) / kChunksPerTap);
    channel = (static_cast<int>(chunk) - tap * kChunksPerTap) * static_cast<int>(16 / sizeof(Pixel));
  }
};

OCTAVO_DEVICE const Chunk* tile_weights(const Arguments& a, int column_tile) {
  return reinterpret_cast<const Chunk*>(Layer::weights(a)) + column_tile * (kSteps * kStepChunks);
}

OCTAVO_DEVICE Chunk load_chunk(const Arguments& a, const Window& window, const Place& place) {
  Chunk chunk = padding_chunk(a);
  if (window.has(a, place.tap, place.channel))
    chunk = *reinterpret_cast<const Chunk*>(window.at(a, place.tap, place.channel));
  return chunk;
}

/// Starts to copy one column tile's weights and constants to shared memory.
OCTAVO_DEVICE void fetch_columns(const Arguments& a, int column_tile, Chunk* weights, float* constants) {
  for (int i = static_cast<int>(threadIdx.x); i < kSteps * kStepChunks; i += Tile::kThreads)
    copy_async(weights + i, tile_weights(a, column_tile) + i);
  commit_copies();
  stage_constants(a, column_tile * Tile::kColumns, constants);
}

OCTAVO_DEVICE void start_all_sums(const Arguments& a, int first_column, Sums& sums) {
#pragma unroll
  for (int row = 0; row < 2 * kRowTiles; ++row) start_sums(a, first_column, row, 0, sums);
}

#if OCTAVO_IN_GROUPS
// Four warps share each read of the weights. They must take the same path, and their products end only when awaited.
OCTAVO_DEVICE void await_columns() {
  await_copies<0>();
  publish_shared_memory();
  __syncthreads();
}

OCTAVO_DEVICE void await_steps(Sums& sums) {
  await_products<0>();
#pragma unroll
  for (auto& tile : sums) pin_sums(tile);
}

OCTAVO_DEVICE void multiply_step(const Chunk (&rows)[2 * kRowTiles], const Chunk* weights, Sums& sums) {
  begin_products();
#pragma unroll
  for (int i = 0; i < 2 * kRowTiles; ++i) {
    const int m = i % kRowTiles, word = i / kRowTiles * 2;
    wgmma<kSignedPixels>(sums[m], rows[2 * m].word + word, rows[2 * m + 1].word + word,
                         matrix_descriptor(weights) + word);
  }
  commit_products();
}
#else
OCTAVO_DEVICE void await_columns() {
  await_copies<0>();
  __syncthreads();
}

OCTAVO_DEVICE void await_steps(Sums&) {}

/// `weights` is the warp's part of one step, in shared memory.
OCTAVO_DEVICE void multiply_step(const Chunk (&rows)[2 * kRowTiles], const Chunk* weights, Sums& sums) {
#pragma unroll
  for (int n = 0; n < Tile::kWarpColumns / 8; ++n) {
    const Chunk column = weights[n * 32 + threadIdx.x % 32];
#pragma unroll
    for (int word = 0; word < 4; word += 2) {
#pragma unroll
      for (int m = 0; m < kRowTiles; ++m) {
        mma<kSignedPixels>(sums[m] + n * 4, rows[2 * m].word + word, rows[2 * m + 1].word + word, column.word + word);
      }
    }
  }
}
#endif
