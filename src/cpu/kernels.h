// The functions that each instruction set provides. Only plain data crosses this interface: the files that fill it in
// are compiled with different flags, and must not share inline code with the rest of the program.
#pragma once

#include <cstdint>

#include "ir/ops.h"
#include "ir/tally.h"

namespace octavo::cpu {

/// A multiple of the rows in every kind of register tile.
constexpr int kRowUnit = 96;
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
  const char* const* rows;  ///< filled up to a multiple of Gemm::tile_rows
  int row_count;
  int offset;  ///< added to each row
  const Segment* segments;
  int segment_count;
  const char* weights;  ///< [step][column][4 bytes]
  const void* initial;
  int initial_pitch;  ///< in elements; 0 if all rows start alike
  void* sums;
  int pitch;
  const char* next_weights;  ///< to bring into the cache meanwhile
  int next_bytes;
};

struct Gemm {
  int vector_columns;
  int max_vectors;
  int tile_rows;
  int input_bytes;  ///< of one element of a row
  bool is_signed;   ///< whether bytes are
  /// If more than 1, a tile takes evenly spaced rows, in one segment with a multiple of this many steps.
  int step_unit;
  /// Computes tiles that are `vectors` wide.
  void (*tile)(const TileJob& job, int vectors);
  /// If not null, a thread calls it before its tiles and after them.
  void (*claim_tiles)(bool is_start);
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

/// byte = round(min(max(value * scale + bias + residual * residual_scale, low), high)) + offset, with two FMAs and
/// saturation. Each array by lane may be null.
struct Requantize {
  Rows values;
  bool are_sums;  ///< and not floats
  /// If not Op::Literal, value = activation(sum * inner_scale + inner_bias). It is CoarseSilu, or with no residual
  /// CoarseGelu.
  ir::Op activation;
  const float *inner_scale, *inner_bias, *scale, *bias, *residual_scale, *low, *high;
  int offset;
  Addresses residual;  ///< with a null base if there is none
  Addresses result;
  bool signed_residual, signed_result;
};

/// A run of pixels. The strides count elements; one of them is 1.
struct Pixels {
  const char* first;
  int count, channels;
  int pixel_stride, channel_stride;
  int flip;  ///< 128 for bytes that must change from signed to unsigned, or back
};

/// Winograd's F(4x4, 3x3) in integers: see winograd.cc. Position p of a transformed tile lies p * `pitch` bytes on.
struct Transforms {
  static constexpr int kOutputs = 4, kSide = 6, kPositions = kSide * kSide;
  /// From the bytes of a tile's pixels, made signed by `flip`, to 16 bits.
  void (*pixels)(char* to, int pitch, const char* const* pixels, int channels, int flip);
  /// From the positions' sums to the tile's, plus `offsets`. `lines` has one row for each of its lines.
  void (*sums)(Rows lines, int pixel_pitch, const char* from, int pitch, const int* offsets, int lanes);
  /// What multiplies the positions; with no `tile` if that would not pay.
  Gemm gemm;
};

struct Kernels {
  const char* name;
  Gemm int8, fp32;
  /// Here each column reads its own element of a row. A segment is one tap, and a step takes as many as fill it.
  Gemm depthwise_int8, depthwise_fp32;
  Transforms winograd;
  BlockFunction (*function)(ir::Op op, DType result, DType operand);
  /// outer(inner(a, b), c) on floats, in one pass; null unless both are Add, Sub, Mul, Min or Max.
  BlockFunction (*chain)(ir::Op inner, ir::Op outer);
  /// The same for `op`(a, b) where b has one value for each row; it may also be Div.
  BlockFunction (*by_row)(ir::Op op);
  /// fma(float(a), b, c) for integers a.
  BlockFunction scaled;
  /// Each row of the result gets the greatest of `window` consecutive rows of the tensor. Both have adjacent lanes.
  void (*max_pool)(DType stored, const Addresses& result, const Addresses& tensor, int rows, int window, int lanes);
  Fold (*fold)(ir::Op combine, DType type);
  /// One result for each row of floats, by Op::RowSum or Op::RowMax.
  void (*reduce_rows)(ir::Op op, float* results, Rows values, int rows, int lanes);
  Transfer (*load)(DType stored);
  Transfer (*store)(DType stored);
  void (*requantize)(const Requantize& job, int rows, int lanes);
  /// Adds floats to the statistics of their lanes. `counts` may be null.
  void (*tally)(Rows values, int rows, int lanes, tally::Extremes* extremes, tally::Count* counts);
  /// Copies pixels side by side, in the form that `int8` or `fp32` reads.
  void (*stage_bytes)(char* to, const Pixels& from);
  void (*stage_floats)(char* to, const Pixels& from);
  /// Copies each row's segments side by side.
  void (*gather)(char* to, int pitch, const TileJob& job);
};

extern const Kernels kPortable, kAvx2, kAvxVnni, kAvx512, kAvx512Vnni, kAmx, kNeonDot;

}  // namespace octavo::cpu
