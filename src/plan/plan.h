// A graph as a list of steps over buffers. Both devices run this form.
#pragma once

#include "ir/graph.h"

namespace octavo::plan {

using ir::Dim;
using ir::Dims;

struct Buffer {
  enum class Kind : std::uint8_t { Input, Output, Constant, Scratch };
  Kind kind;
  DType dtype;
  Dim elements;
  int index = 0;  ///< which input or output
  Tensor constant = {};
  int last_reader = -1;  ///< a step
};

/// Where elements lie in a buffer: offset + sum of strides[axis] * index[axis].
struct Placement {
  int buffer = -1;
  Dim offset;
  Dims strides;

  bool operator==(const Placement&) const = default;
};

/// A placement along a step's loop axes. A Load adds its argument, if it has one, to the offset.
struct Access : Placement {
  DType dtype = DType::Float32;
  int64_t granule = 0;  ///< divides the offset of every row's first lane

  bool operator==(const Access&) const = default;
};

/// A Conv whose input is NHWC, with `pitch` elements from one pixel to the next. For 8-bit and FP16 inputs the pitch
/// and the address are multiples of 16 bytes, and a pixel may be read up to the next such multiple.
struct Convolution : ir::Conv {
  Access pixels;
  int64_t pitch = 0;
  Dim batch;
  std::array<Dim, 2> size, outputs;
};

/// For each row and lane, stores `body`. Loop axes are numbered: the rows', then the lane, then the window's.
/// In a convolution the rows are the output pixels and the lanes are the filters.
struct Step {
  ir::ValueId value;
  std::string name;
  Dims rows;
  Dim lanes;
  ir::Program body;
  std::vector<Access> loads;  ///< by the slot of each Load
  Access store;

  std::optional<Convolution> conv;

  std::optional<ir::Program> term;  ///< a reduction, with the three below
  Dims window;
  ir::Op combine = ir::Op::Add;
  int ways = 1;

  /// Its rows are the tasks, and its loads the inputs.
  std::optional<ir::Routine> routine;

  /// It depends on sizes alone, so it runs once per shape.
  bool is_setup = false;
  /// The last step that may run at the same time, if it is a later one.
  int last_beside = 0;

  int lane_axis() const { return count_of(rows); }
  std::vector<int> buffers_read() const;
  Dim multiply_adds() const;
  bool has_row_reductions() const {
    return std::ranges::any_of(body.lines, ir::is_row_reduction, &ir::Program::Line::op);
  }

  /// For products: the Load that is this argument of the term.
  const Access& factor(int number) const;
  /// For products: the axis of the rows that make one matrix, which is their last; -1 if each matrix has one row.
  int matrix_axis() const;
  Dim matrix_rows() const { return matrix_axis() < 0 ? 1 : rows.back(); }
  Dim matrices() const { return product(std::span(rows).first(matrix_axis() < 0 ? lane_axis() : matrix_axis())); }
};

/// What varies within a step, for each line of a program.
struct Variation {
  bool by_row = false;  ///< or by position in the window
  bool by_lane = false;
};
std::vector<Variation> variations(const Step& step, const ir::Program& program);

struct Plan {
  ir::Graph graph;  ///< fused
  std::map<ir::ValueId, Placement> placements;
  std::vector<Buffer> buffers;
  std::vector<Step> steps;
  /// The buffer that holds a constant with another axis innermost.
  std::map<std::pair<ir::ValueId, int>, int> turned_constants = {};
};

struct Options {
  /// For kernels that read 16 channels at a time: see fold_narrow_inputs.
  bool fold_narrow_inputs = false;
  /// Whether attention may run in FP16, as one step.
  bool has_half = false;
  /// Whether independent steps, and pairs of convolutions, may run at the same time.
  bool runs_side_by_side = false;
};

Plan make_plan(ir::Graph graph, const Options& options);

}  // namespace octavo::plan
