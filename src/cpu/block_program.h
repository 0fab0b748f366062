// Runs a scalar program over a block of rows and lanes, one vectorised instruction at a time.
#pragma once

#include "cpu/kernels.h"
#include "plan/binding.h"

namespace octavo::cpu {

/// The address of each buffer of a plan.
using Buffers = std::vector<char*>;

/// Hands out aligned pieces of a worker's scratch memory, as offsets.
class Workspace {
 public:
  int64_t take(int64_t bytes) { return std::exchange(size_, size_ + round_up(bytes, 64)); }
  int64_t size() const { return size_; }

 private:
  int64_t size_ = 0;
};

struct BlockShape {
  int rows, lanes;
  /// Elements from one row to the next. It is 1 for a step without lanes, which is vectorised along its rows.
  int pitch() const { return lanes == 1 ? 1 : static_cast<int>(round_up(lanes, kLaneUnit)); }
};

/// Where one worker is: its memory and its range of lanes.
struct Cursor {
  const Buffers& buffers;
  char* workspace;
  int first_lane, lanes;
};

class BlockProgram {
 public:
  /// For a step's term, a "row" is a position in the window of one of the step's rows.
  BlockProgram(const Kernels& kernels, const plan::Step& step, const ir::Program& program, const plan::Binding& binding,
               BlockShape shape, Workspace& workspace);

  /// Computes what all rows share. Call it whenever the lanes change.
  void begin(const Cursor& at) const;
  /// The result for up to a block of rows.
  Rows evaluate(const Cursor& at, int64_t first_row, int rows) const;
  /// Where those rows lie, if the program ends in a Load whose index does not vary by lane.
  Addresses locate(const Cursor& at, int64_t first_row, int rows) const;
  /// Where those rows are stored. It lasts until the next call.
  Addresses destination(const Cursor& at, int64_t first_row, int rows) const;
  /// Evaluates any number of rows, and stores them.
  void store(const Cursor& at, int64_t first_row, int rows, Rows sums = {}) const;

 private:
  /// offset + sum of strides * the row's coordinates + lane_stride * lane
  struct Walk {
    int buffer = -1;
    int element_bytes = 0;
    int64_t offset = 0, lane_stride = 0;
    std::vector<int> strides;
    std::array<int, kLaneUnit> in_window = {};  // the offsets within a short window
    int direct_pitch =
        0;  // if not 0, arithmetic can work on the tensor in place: whole vectors of its own type, evenly spaced
  };

  struct Block {
    int64_t first_row;
    int rows;
    Rows sums;
    bool stores = false;  // the last line goes straight to the destination
  };

  struct Line {
    ir::Op op = ir::Op::Literal;
    DType type = DType::Float32;
    plan::Variation varies;
    std::vector<int> arguments;
    ir::Scalar literal;
    BlockFunction function = nullptr;
    Transfer load = nullptr;
    Walk walk;
    bool takes_row_values = false;  // its second argument is not spread
    int fault = 0;
    int64_t memory = 0;
    int64_t spread_memory = -1;  // a value per row, repeated along the lanes
  };

  // The lines that feed a Requantize; -1 for those that it lacks.
  struct Requantization {
    ir::Op activation = ir::Op::Literal;
    int values = -1, inner_scale = -1, inner_bias = -1, scale = -1, bias = -1, residual = -1, residual_scale = -1,
        low = -1, high = -1;
    int offset = 0;
    bool signed_residual = false;
  };

  void chain_lines();
  void list_needed_lines();
  void requantize(const Requantization& lines, const Cursor& at, const Block& block) const;
  void place_lines(Workspace& workspace);
  Addresses source_of(const Line& load, const Cursor& at, const Block& block) const;
  Walk walk_of(const plan::Access& access, const plan::Step& step, const plan::Binding& binding) const;
  std::optional<Requantization> match_requantization(const plan::Step& step) const;
  void walk_axes(const Walk& walk, int axes, int64_t first_row, int rows, int* offsets) const;
  void fill_offsets(const Walk& walk, int64_t first_row, int rows, int* offsets) const;
  Addresses addresses(const Walk& walk, const Cursor& at, int64_t first_row, int rows, int* offsets) const;
  Rows values_of(const Line& line, const Cursor& at, const Block& block, bool along_lanes) const;
  static Rows in_place(const Walk& walk, const Cursor& at, int64_t first_row);
  void run(const Line& line, const Cursor& at, const Block& block) const;
  Rows run_block(const Cursor& at, const Block& block) const;
  bool holds(const Line& condition, const Cursor& at, const Block& block) const;
  void spread(const Line& line, const Cursor& at, int rows) const;

  const Kernels& kernels_;
  BlockShape shape_;
  std::vector<int> extents_;   // of the axes that rows run over
  int window_ = 1, row_axes_;  // the window, if it is short, and the axes before it
  std::vector<Line> lines_;
  std::vector<int> per_block_;  // the lines that each block must run
  Walk destination_;
  Transfer store_;
  std::optional<Requantization> requantization_;
  int64_t offsets_memory_;
};

}  // namespace octavo::cpu
