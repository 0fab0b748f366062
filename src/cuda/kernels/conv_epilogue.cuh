// From tensor-core sums to stored results, for every INT8 and FP16 main loop.
//
// Filters are permuted when packed so that, in each span of up to 64 bytes of results, a thread's sums are adjacent
// filters. It then stores whole vectors, with no trip through shared memory. It has no include guard, since a pair of
// layers includes it once for each.

#include "conv_geometry.cuh"

constexpr bool kSignedPixels = kIsSigned<Pixel>;
constexpr int kChannelBytes = Layer::kChannels * sizeof(Pixel);
constexpr int kRowTiles = Tile::kWarpRows / 16;
constexpr int kSpan = Tile::kSpan, kSpans = Tile::kWarpColumns / kSpan, kRun = kSpan / 4;
constexpr int kConstantBytes = Layer::kConstants * Tile::kColumns * sizeof(float);

/// [16 rows][8 columns][upper or lower row][column]
using Sums = Layer::Sum[kRowTiles][Tile::kWarpColumns / 2];

/// Tells `wgmma` of rows of Tile::kDepth bytes, swizzled over that width.
OCTAVO_DEVICE u64 matrix_descriptor(const void* tile) {
  constexpr u64 kSwizzle = Tile::kDepth == 128 ? 1 : Tile::kDepth == 64 ? 2 : 3;
  return (shared_address(tile) & 0x3FFFF) >> 4 | 1ULL << 16 | u64{8 * Tile::kDepth >> 4} << 32 | kSwizzle << 62;
}

/// Copies the epilogue's per-filter constants to shared memory, ordered so that a quad reads 64 adjacent bytes.
OCTAVO_DEVICE void stage_constants(const Arguments& a, int first_column, float* constants) {
  for (int i = static_cast<int>(threadIdx.x); i < Tile::kColumns; i += Tile::kThreads) {
    const int filter = first_column + i / kSpan * kSpan + i % 16 / 4 * kRun + i % kSpan / 16 * 4 + i % 4;
#pragma unroll
    for (int which = 0; which < Layer::kConstants; ++which) {
      constants[which * Tile::kColumns + i] = Layer::constant(a, which, existing_filter(filter));
    }
  }
}

/// Starts the sums of the thread's row `row` at what cancels the zero point. `border` picks the table's row.
OCTAVO_DEVICE void start_sums(const Arguments& a, int first_column, int row, int border, Sums& sums) {
  const int* table = Layer::corrections(a) + (border * kColumnTiles * Tile::kColumns + first_column + quad_lane() * 2);
#pragma unroll
  for (int n = 0; n < Tile::kWarpColumns / 8; ++n) {
    Piece<8> pair = {};
    if constexpr (Layer::kHasZeroPoint) pair = *reinterpret_cast<const Piece<8>*>(table + n * 8);
    sums[row / 2][n * 4 + row % 2 * 2] = static_cast<int>(pair.word[0]);
    sums[row / 2][n * 4 + row % 2 * 2 + 1] = static_cast<int>(pair.word[1]);
  }
}

/// One warp's part of a tile, in units of a span by 16 rows. A thread has every eighth row.
class Epilogue {
 public:
  using Result = Lanes<Layer::Result, kRun>;

  Epilogue() = default;
  /// `stored_row` gives the step's row for one of the tile's, or one past the last if it has none.
  template <class StoredRow>
  OCTAVO_DEVICE Epilogue(int first_row, int first_column, const StoredRow& stored_row)
      : column_(first_column + quad_lane() * kRun) {
#pragma unroll
    for (int i = 0; i < 2 * kRowTiles; ++i) rows_[i] = stored_row(first_row + quad_index() + 8 * i);
  }
  OCTAVO_DEVICE Epilogue(int first_row, int first_column)
      : Epilogue(first_row, first_column, [](int row) { return row; }) {}

  OCTAVO_DEVICE int row(int i) const { return rows_[i]; }

  /// Call before the main loop, which then hides the latency of reading a residual.
  OCTAVO_DEVICE void prefetch(const Arguments& a) {
#pragma unroll
    for (int unit = 0; unit < Tile::kUnitsAhead; ++unit) begin(a, unit);
  }

  OCTAVO_DEVICE void finish(const Arguments& a, const float* constants, const Sums& sums) {
    finish(a, constants, sums, [](int, const Result&) { return true; });
  }

  /// `keep(half, result)` sees each upper and lower row, and says whether to store it.
  template <class Keep>
  OCTAVO_DEVICE void finish(const Arguments& a, const float* constants, const Sums& sums, const Keep& keep) {
#pragma unroll
    for (int unit = 0; unit < kUnits; ++unit) {
      const int span = unit / kRowTiles;
      if (unit + Tile::kUnitsAhead < kUnits) begin(a, unit + Tile::kUnitsAhead);
      finish_unit(a, constants + span * kSpan, sums[unit % kRowTiles] + span * kSpan / 2, unit, keep);
    }
  }

 private:
  static constexpr int kUnits = kSpans * kRowTiles;

  OCTAVO_DEVICE void begin(const Arguments& a, int unit) {
    const int first = column_ + unit / kRowTiles * kSpan;
#pragma unroll
    for (int half = 0; half < 2; ++half)
      bodies_[unit][half].begin(a, least(rows_[unit % kRowTiles * 2 + half], Layer::rows(a) - 1), 0, first,
                                filters_from<kRun>(first));
  }

  template <class Keep>
  OCTAVO_DEVICE void finish_unit(const Arguments& a, const float* constants, const Layer::Sum* sums, int unit,
                                 const Keep& keep) {
    const int first = column_ + unit / kRowTiles * kSpan;
    Result results[2];
#pragma unroll
    for (int group = 0; group < kRun / 4; ++group) {
      float of_filter[4][most(Layer::kConstants, 1)];
#pragma unroll
      for (int which = 0; which < Layer::kConstants; ++which) {
        Lanes<float, 4> four;
        four.load<4>(constants + which * Tile::kColumns + group * 16 + quad_lane() * 4, 1, 4);
#pragma unroll
        for (int i = 0; i < 4; ++i) of_filter[i][which] = four[i];
      }
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        Result::Value values[4];
#pragma unroll
        for (int i = 0, j = group * 4; i < 4; ++i, ++j) {
          values[i] = bodies_[unit][half].at(a, j, existing_filter(first + j), sums[j / 2 * 4 + half * 2 + j % 2],
                                             of_filter[i]);
        }
        results[half].set_group(group, values);
      }
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (keep(half, results[half]) && rows_[unit % kRowTiles * 2 + half] < Layer::rows(a))
        bodies_[unit][half].store(a, first, filters_from<kRun>(first), results[half]);
    }
  }

  int rows_[2 * kRowTiles], column_;
  Body<kRun> bodies_[kUnits][2];
};
