// The functions that each instruction set provides. Only plain data crosses this interface: the files that fill it in
// are compiled with different flags, and must not share inline code with the rest of the program.
#pragma once

#include <cstdint>

#include "ir/ops.h"
#include "ir/tally.h"

namespace octavo::cpu {

/// The rows of one register tile.
constexpr int kTileRows = 6;
/// Rows of a block are padded to a multiple of this many lanes, so that loops have no tails.
constexpr int kLaneUnit = 16;

constexpr int kMostTallyRows = 64, kMostTallyLanes = 32;

/// A run of the depth that is contiguous in every row. A step is 4 bytes of a row: one float, or 2 or 4 integers.
struct Segment {
  int offset;  ///< in bytes
  int steps;
};

/// sums[row][column] = initial[row][column] + the products over the segments.
struct TileJob {
  const char* const* rows;  ///< filled up to a multiple of kTileRows
  int row_count;
  int offset;  ///< added to each row
  const Segment* segments;
  int segment_count;
  const char* weights;  ///< [step][column][4 bytes]
  const void* initial;
  int initial_pitch;  ///< in elements; 0 if all rows start alike
  void* sums;
  int pitch;
};

struct Gemm {
  int vector_columns;
  int max_vectors;
  int input_bytes;  ///< of one element of a row; integers are unsigned
  /// Computes tiles that are `vectors` wide.
  void (*tile)(const TileJob& job, int vectors);
  /// The same, but each column reads its own element of a row, and a segment is one step.
  void (*depthwise_tile)(const TileJob& job, int vectors);
};

/// Rows of values. A pitch of 0 repeats one row.
struct Rows {
  void* data;
  int pitch;
};

/// result = f(arguments), on `lanes` rounded up to kLaneUnit.
using BlockFunction = void (*)(Rows result, const Rows* arguments, int rows, int lanes);

/// Element [row][lane] of a tensor is at row_offsets[row] + lane * lane_stride, plus `extra` if it has data.
struct Addresses {
  void* base;
  const int* row_offsets;
  int lane_stride;
  Rows extra;
};

/// Moves exactly `lanes` elements of each row between a tensor and its compute type.
using Transfer = void (*)(Rows block, const Addresses& tensor, int rows, int lanes);

/// Folds `count` consecutive rows of `terms` into `partials`, starting with the partial `way`.
using Fold = void (*)(Rows partials, int way, int ways, Rows terms, int count, int lanes);

/// byte = saturate(float(sum) * scale + bias + float(residual) * residual_scale), with two FMAs.
struct Requantize {
  Rows sums;
  const float *scale, *bias, *residual_scale;
  Addresses residual;  ///< with a null base if there is none
  Addresses result;
  bool signed_residual, signed_result;
};

struct Kernels {
  const char* name;
  Gemm int8, fp32;
  BlockFunction (*function)(ir::Op op, DType result, DType operand);
  /// outer(inner(a, b), c) on floats, in one pass; null unless both are Add, Sub, Mul, Min or Max.
  BlockFunction (*chain)(ir::Op inner, ir::Op outer);
  /// Each row of the block gets the greatest of `window` consecutive rows of the tensor, whose lanes are adjacent.
  void (*max_pool)(DType stored, Rows block, const Addresses& tensor, int rows, int window, int lanes);
  Fold (*fold)(ir::Op combine, DType type);
  /// One result for each row of floats, by Op::RowSum or Op::RowMax.
  void (*reduce_rows)(ir::Op op, float* results, Rows values, int rows, int lanes);
  Transfer (*load)(DType stored);
  Transfer (*store)(DType stored);
  void (*requantize)(const Requantize& job, int rows, int lanes);
  /// Adds floats to the statistics of their lanes. `counts` may be null.
  void (*tally)(Rows values, int rows, int lanes, tally::Extremes* extremes, tally::Count* counts);
  /// Copies pixels to the form that `int8` reads; `flip` is 128 for signed ones.
  void (*stage)(char* to, int to_pitch, const std::uint8_t* from, int from_pitch, int pixels, int channels, int flip);
};

extern const Kernels kPortable, kAvx2, kAvxVnni, kAvx512, kAvx512Vnni;

}  // namespace octavo::cpu
