// Attention on tensor cores. A warp has 16 queries and walks the keys a tile at a time, with a running maximum and sum,
// so that no score leaves its registers. Tile::kSplit warps take turns at the tiles.
#pragma once

#include "finish.cuh"

constexpr int kKeys = Tile::kDepth, kStageKeys = kKeys * Tile::kSplit;
constexpr int kDepthSteps = ceil_div(Layer::kDepth, 16), kWidthSteps = ceil_div(Layer::kWidth, 16);

using Chunk = Piece<16>;

/// The spare chunk of each row spreads the rows over the banks.
struct Stage {
  Chunk keys[kStageKeys][2 * kDepthSteps + 1];
  Chunk values[kStageKeys][2 * kWidthSteps + 1];
};

/// What one warp has summed for one query.
struct Partial {
  float sums[16 * kWidthSteps];
  alignas(32) float largest;
  float total;
};

OCTAVO_DEVICE float minus_infinity() { return from_bits<float>(0xFF800000); }

/// Rows past the last key repeat it, and get a weight of 0.
template <int kHalves, int kPitch>
OCTAVO_DEVICE void load_tile(const Arguments& a, Chunk (&tile)[kStageKeys][kPitch], const Half* from, int stride,
                             int first_key) {
#pragma unroll
  for (int done = 0; done < kStageKeys * (kPitch - 1); done += Tile::kThreads) {
    const int i = done + static_cast<int>(threadIdx.x), key = i / (kPitch - 1), chunk = i % (kPitch - 1);
    if (key >= kStageKeys) break;
    if (chunk * 8 < kHalves) {
      copy_async(&tile[key][chunk], from + (least(first_key + key, Layer::window(a) - 1) * stride + chunk * 8));
    } else {
      tile[key][chunk] = {};
    }
  }
}

/// One warp's queries. A thread has parts of an upper and a lower row.
class Queries {
 public:
  OCTAVO_DEVICE Queries(const Arguments& a, int matrix_row, int first_query) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      rows_[half] = matrix_row + least(first_query + quad_index() + 8 * half, Layer::rows(a) - 1);
      const u32* const words = reinterpret_cast<const u32*>(Layer::query(a, rows_[half]));
#pragma unroll
      for (int i = 0; i < 2 * kDepthSteps; ++i)
        words_[half][i] = i * 8 < Layer::kDepth ? words[i * 4 + quad_lane()] : 0;
      largest_[half] = minus_infinity();
    }
  }

  template <int kCount>
  OCTAVO_DEVICE void attend(const Arguments& a, const Stage& stage, int place, int first_key) {
    float scores[kCount / 8][4] = {};
    const int lane = static_cast<int>(threadIdx.x % 32);
    u32 matrices[4];
#pragma unroll
    for (int n = 0; n < kCount / 8; n += 2) {
#pragma unroll
      for (int k = 0; k < 2 * kDepthSteps; k += 2) {
        load_matrices<false>(matrices, &stage.keys[place + n * 8 + lane / 16 * 8 + lane % 8][k + lane / 8 % 2]);
        mma<true>(scores[n], words_[0] + k, words_[1] + k, matrices);
        mma<true>(scores[n + 1], words_[0] + k, words_[1] + k, matrices + 2);
      }
    }
    u32 weights[2][kCount / 8];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      first_key + kCount <= Layer::window(a) ? score<true, kCount>(a, half, first_key, scores)
                                             : score<false, kCount>(a, half, first_key, scores);
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) weigh<kCount>(half, scores, weights[half]);
#pragma unroll
    for (int k = 0; k < kCount / 8; k += 2) {
#pragma unroll
      for (int n = 0; n < 2 * kWidthSteps; n += 2) {
        load_matrices<true>(matrices, &stage.values[place + k * 8 + lane % 16][n + lane / 16]);
        mma<true>(sums_[n], weights[0] + k, weights[1] + k, matrices);
        mma<true>(sums_[n + 1], weights[0] + k, weights[1] + k, matrices + 2);
      }
    }
  }

  OCTAVO_DEVICE void write(Partial* partials) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      Partial& partial = partials[quad_index() + 8 * half];
      float total = totals_[half] + __shfl_xor_sync(~0U, totals_[half], 1);
      total += __shfl_xor_sync(~0U, total, 2);
      if (quad_lane() == 0) {
        partial.largest = largest_[half];
        partial.total = total;
      }
#pragma unroll
      for (int i = 0; i < 4 * kWidthSteps; ++i)
        partial.sums[i / 2 * 8 + quad_lane() * 2 + i % 2] = sums_[i / 2][2 * half + i % 2];
    }
  }

 private:
  template <bool kIsWhole, int kCount>
  OCTAVO_DEVICE void score(const Arguments& a, int half, int first_key, float (&scores)[kCount / 8][4]) const {
#pragma unroll
    for (int i = 0; i < kCount / 4; ++i) {
      const int key = first_key + i / 2 * 8 + quad_lane() * 2 + i % 2;
      float& result = scores[i / 2][2 * half + i % 2];
      Term<1> term;
      term.begin(a, rows_[half], kIsWhole ? key : least(key, Layer::window(a) - 1), 0, 1);
      result = kIsWhole || key < Layer::window(a) ? term.at(a, 0, 0, result, nullptr) : minus_infinity();
    }
  }

  /// Scales what a row has summed so far to a new maximum, and gives what to subtract from further scores.
  OCTAVO_DEVICE float raise_largest(int half, float seen) {
    const float largest = fmaxf(largest_[half], seen), shift = largest == minus_infinity() ? 0 : largest;
    const float fading = scalar::exp(largest_[half] - shift);
    largest_[half] = largest;
    totals_[half] *= fading;
#pragma unroll
    for (int i = 0; i < 4 * kWidthSteps; ++i) sums_[i / 2][2 * half + i % 2] *= fading;
    return shift;
  }

  template <int kCount>
  OCTAVO_DEVICE void weigh(int half, const float (&scores)[kCount / 8][4], u32* weights) {
    float largest = minus_infinity();
#pragma unroll
    for (const auto& four : scores) largest = fmaxf(largest, fmaxf(four[2 * half], four[2 * half + 1]));
    largest = fmaxf(largest, __shfl_xor_sync(~0U, largest, 1));
    const float shift = raise_largest(half, fmaxf(largest, __shfl_xor_sync(~0U, largest, 2)));
#pragma unroll
    for (int n = 0; n < kCount / 8; ++n) {
      const float even = scalar::exp(scores[n][2 * half] - shift), odd = scalar::exp(scores[n][2 * half + 1] - shift);
      totals_[half] += even + odd;
      weights[n] = pack_halves(even, odd);
    }
  }

  int rows_[2];
  u32 words_[2][2 * kDepthSteps];
  float largest_[2], totals_[2] = {}, sums_[2 * kWidthSteps][4] = {};
};

/// Joins the warps' sums for eight lanes of one query, and stores them.
OCTAVO_DEVICE void finish_query(const Arguments& a, const Partial* partials, int row, int first) {
  float largest = minus_infinity(), total = 0, means[8] = {};
#pragma unroll
  for (int split = 0; split < Tile::kSplit; ++split) largest = fmaxf(largest, partials[split * 16].largest);
#pragma unroll
  for (int split = 0; split < Tile::kSplit; ++split) {
    const Partial& partial = partials[split * 16];
    const float fading = Tile::kSplit == 1 || partial.largest == largest ? 1 : scalar::exp(partial.largest - largest);
    total += partial.total * fading;
#pragma unroll
    for (int i = 0; i < 8; ++i) means[i] += partial.sums[first + i] * fading;
  }
  const float share = Layer::kZeroesMaskedRows && total == 0 ? 0 : fast_reciprocal(total);
#pragma unroll
  for (float& mean : means) mean *= share;
  finish_lanes<8>(a, row, first, 8, means);
}

OCTAVO_KERNEL(Tile::kThreads, Tile::kBlocks) {
  static_assert(2 * sizeof(Stage) <= Tile::kSharedBytes && Tile::kThreads / 2 * sizeof(Partial) <= Tile::kSharedBytes);
  let_next_kernel_start();
  Stage* const stages = reinterpret_cast<Stage*>(shared_memory());
  const int row_tiles = ceil_div(Layer::rows(a), Tile::kRows), block = block_in_order(a);
  const int matrix_row = block / row_tiles * Layer::rows(a), block_query = block % row_tiles * Tile::kRows;
  const int first_query = block_query + warp_index() / Tile::kSplit * 16, place = warp_index() % Tile::kSplit * kKeys;
  const Half *const keys = Layer::key(a, matrix_row), *const values = Layer::value(a, matrix_row);
  const auto fetch = [&](int first_key) {
    Stage& stage = stages[first_key / kStageKeys % 2];
    load_tile<Layer::kDepth>(a, stage.keys, keys, Layer::key_window_stride(a), first_key);
    load_tile<Layer::kWidth>(a, stage.values, values, Layer::value_window_stride(a), first_key);
    commit_copies();
  };

  await_previous_kernel();
  fetch(0);
  Queries queries(a, matrix_row, first_query);
#pragma unroll 1
  for (int first_key = 0; first_key < Layer::window(a); first_key += kStageKeys) {
    await_copies<0>();
    __syncthreads();
    if (first_key + kStageKeys < Layer::window(a)) fetch(first_key + kStageKeys);
    const Stage& stage = stages[first_key / kStageKeys % 2];
    const int left = first_query < Layer::rows(a) ? Layer::window(a) - first_key - place : 0;
    if (left > 16) {
      queries.attend<kKeys>(a, stage, place, first_key + place);
    } else if (left > 0) {
      queries.attend<16>(a, stage, place, first_key + place);
    }
  }
  __syncthreads();
  Partial* const partials = reinterpret_cast<Partial*>(stages);
  queries.write(partials + warp_index() * 16);
  __syncthreads();
  constexpr int kPieces = Layer::kWidth / 8;
#pragma unroll
  for (int done = 0; done < Tile::kRows * kPieces; done += Tile::kThreads) {
    const int i = done + static_cast<int>(threadIdx.x), query = i / kPieces;
    if (query < Tile::kRows && block_query + query < Layer::rows(a))
      finish_query(a, partials + query / 16 * 16 * Tile::kSplit + query % 16, matrix_row + block_query + query,
                   i % kPieces * 8);
  }
}
