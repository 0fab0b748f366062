// Attention on tensor cores. A warp has 16 queries and walks the keys a tile at a time, with a running maximum and sum,
// so that no score leaves its registers. Two warps take turns at the tiles, and join their sums at the end.
#pragma once

#include "finish.cuh"

static_assert(Tile::kSplit == 2);
constexpr int kKeys = Tile::kDepth, kStageKeys = kKeys * Tile::kSplit;
constexpr int kDepthSteps = ceil_div(Layer::kDepth, 16), kWidthSteps = ceil_div(Layer::kWidth, 16);

using Chunk = Piece<16>;

/// The spare chunk of each row spreads the rows over the banks.
struct Stage {
  Chunk keys[kStageKeys][2 * kDepthSteps + 1];
  Chunk values[kStageKeys][2 * kWidthSteps + 1];
};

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
      const int query = first_query + quad_index() + 8 * half;
      exists_[half] = query < Layer::rows(a);
      rows_[half] = matrix_row + least(query, Layer::rows(a) - 1);
      const u32* const words = reinterpret_cast<const u32*>(Layer::query(a, rows_[half]));
#pragma unroll
      for (int i = 0; i < 2 * kDepthSteps; ++i)
        words_[half][i] = i * 8 < Layer::kDepth ? words[i * 4 + quad_lane()] : 0;
      largest_[half] = minus_infinity();
    }
  }

  OCTAVO_DEVICE void attend(const Arguments& a, const Stage& stage, int place, int first_key) {
    float scores[kKeys / 8][4] = {};
    const int lane = static_cast<int>(threadIdx.x % 32);
    u32 matrices[4];
#pragma unroll
    for (int n = 0; n < kKeys / 8; n += 2) {
#pragma unroll
      for (int k = 0; k < 2 * kDepthSteps; k += 2) {
        load_matrices<false>(matrices, &stage.keys[place + n * 8 + lane / 16 * 8 + lane % 8][k + lane / 8 % 2]);
        mma<true>(scores[n], words_[0] + k, words_[1] + k, matrices);
        mma<true>(scores[n + 1], words_[0] + k, words_[1] + k, matrices + 2);
      }
    }
    u32 weights[2][kKeys / 8];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      first_key + kKeys <= Layer::window(a) ? score<true>(a, half, first_key, scores)
                                            : score<false>(a, half, first_key, scores);
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) weigh(half, scores, weights[half]);
#pragma unroll
    for (int k = 0; k < kKeys / 8; k += 2) {
#pragma unroll
      for (int n = 0; n < 2 * kWidthSteps; n += 2) {
        load_matrices<true>(matrices, &stage.values[place + k * 8 + lane % 16][n + lane / 16]);
        mma<true>(sums_[n], weights[0] + k, weights[1] + k, matrices);
        mma<true>(sums_[n + 1], weights[0] + k, weights[1] + k, matrices + 2);
      }
    }
  }

  /// Adds what the second warp has to what the first has. `memory` is the pair's.
  OCTAVO_DEVICE void join(float* memory, bool is_first) {
    float* const mine = memory + threadIdx.x % 32;
    constexpr int kSums = 8 * kWidthSteps;
    if (!is_first) {
#pragma unroll
      for (int i = 0; i < kSums + 4; ++i)
        mine[i * 32] = i < kSums ? sums_[i / 4][i % 4] : i < kSums + 2 ? largest_[i % 2] : totals_[i % 2];
    }
    __syncthreads();
    if (!is_first) return;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float other = mine[(kSums + half) * 32], fading = scalar::exp(other - raise_largest(half, other));
      totals_[half] += mine[(kSums + 2 + half) * 32] * fading;
#pragma unroll
      for (int i = 0; i < kSums / 2; ++i)
        sums_[i / 2][2 * half + i % 2] += mine[(i / 2 * 4 + 2 * half + i % 2) * 32] * fading;
    }
  }

  OCTAVO_DEVICE void finish(const Arguments& a) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float total = totals_[half] + __shfl_xor_sync(~0U, totals_[half], 1);
      total += __shfl_xor_sync(~0U, total, 2);
      const float share = Layer::kZeroesMaskedRows && total == 0 ? 0 : 1 / total;
#pragma unroll
      for (int n = 0; n < Layer::kWidth / 8; ++n) {
        const float means[2] = {sums_[n][2 * half] * share, sums_[n][2 * half + 1] * share};
        if (exists_[half]) finish_lanes<2>(a, rows_[half], n * 8 + quad_lane() * 2, 2, means);
      }
    }
  }

 private:
  OCTAVO_DEVICE static float minus_infinity() { return from_bits<float>(0xFF800000); }

  template <bool kIsWhole>
  OCTAVO_DEVICE void score(const Arguments& a, int half, int first_key, float (&scores)[kKeys / 8][4]) const {
#pragma unroll
    for (int i = 0; i < kKeys / 4; ++i) {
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

  OCTAVO_DEVICE void weigh(int half, const float (&scores)[kKeys / 8][4], u32* weights) {
    float largest = minus_infinity();
#pragma unroll
    for (const auto& four : scores) largest = fmaxf(largest, fmaxf(four[2 * half], four[2 * half + 1]));
    largest = fmaxf(largest, __shfl_xor_sync(~0U, largest, 1));
    const float shift = raise_largest(half, fmaxf(largest, __shfl_xor_sync(~0U, largest, 2)));
#pragma unroll
    for (int n = 0; n < kKeys / 8; ++n) {
      const float even = scalar::exp(scores[n][2 * half] - shift), odd = scalar::exp(scores[n][2 * half + 1] - shift);
      totals_[half] += even + odd;
      weights[n] = pack_halves(even, odd);
    }
  }

  int rows_[2];
  bool exists_[2];
  u32 words_[2][2 * kDepthSteps];
  float largest_[2], totals_[2] = {}, sums_[2 * kWidthSteps][4] = {};
};

OCTAVO_KERNEL(Tile::kThreads, Tile::kBlocks) {
  static_assert(2 * sizeof(Stage) <= Tile::kSharedBytes);
  let_next_kernel_start();
  Stage* const stages = reinterpret_cast<Stage*>(shared_memory());
  const int row_tiles = ceil_div(Layer::rows(a), Tile::kRows), block = static_cast<int>(blockIdx.x);
  const int matrix_row = block / row_tiles * Layer::rows(a),
            first_query = block % row_tiles * Tile::kRows + warp_index() / 2 * 16;
  const int place = warp_index() % 2 * kKeys;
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
    if (first_query < Layer::rows(a) && first_key + place < Layer::window(a))
      queries.attend(a, stages[first_key / kStageKeys % 2], place, first_key + place);
  }
  __syncthreads();
  queries.join(reinterpret_cast<float*>(stages) + warp_index() / 2 * 32 * (8 * kWidthSteps + 4), place == 0);
  if (place == 0) queries.finish(a);
}
