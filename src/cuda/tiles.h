// Which kernel runs a step, and how it cuts up the work.
#pragma once

#include "cuda/target.h"
#include "plan/binding.h"

namespace octavo::cuda {

/// Each is a file in cuda/kernels.
enum class Family : std::uint8_t {
  Fp32,
  MmaStaged,
  MmaDirect,
  Wgmma,
  Depthwise,
  Attention,
  Loop,
  Tally,
  Rows,
  Product,
  Routine,
  Pair
};

std::string_view name_of(Family family);

struct Tile {
  Family family = Family::Loop;
  int rows = 0, columns = 0;            ///< of a block; for Loop, items per block and lanes per thread
  int warp_rows = 0, warp_columns = 0;  ///< of a warp
  int threads = 0;
  int blocks = 1;         ///< that should fit a multiprocessor
  int depth = 64;         ///< bytes per step
  int stages = 1;         ///< steps in flight
  int split = 1;          ///< warps that share the depth
  bool resident = false;  ///< the block keeps all its weights
  int shared_bytes = 0;
  int teams = 1;           ///< of warps, which take a block's tiles in turn
  int shifts = 1;          ///< taps that read one stage
  bool in_groups = false;  ///< a kernel that reads pixels into registers multiplies with `wgmma`
  int span = 8;            ///< columns among which each thread has adjacent filters

  /// Whether a block takes one tile of rows after another.
  bool is_persistent() const {
    return family == Family::MmaDirect || family == Family::Wgmma || family == Family::Pair;
  }
  /// What each thread that multiplies may use.
  int registers() const;
  /// How many spans of 16 rows a warp reads ahead of a residual with this many bytes to an element.
  int units_ahead(int load_bytes) const;
  /// Differs between the tiles of a step.
  std::string text() const;
  bool operator==(const Tile&) const = default;
};

/// What one filter reads of a pixel.
inline int64_t channel_bytes(const plan::Convolution& conv) {
  return int64_t{conv.channels()} * size_of(conv.pixels.dtype);
}
inline bool uses_tensor_cores(const plan::Convolution& conv) { return conv.is_integer() || conv.is_half(); }
/// The pixels in a line of the input with its padding, which neighbouring lines share, and in all such lines.
inline ir::Dim padded_line(const plan::Convolution& conv) {
  return conv.size[1] + std::max(conv.pad_before[1], conv.pad_after[1]);
}
inline ir::Dim padded_rows(const plan::Convolution& conv) { return conv.batch * conv.outputs[0] * padded_line(conv); }
/// Whether the taps in a line of the window can share what is loaded.
bool can_shift(const plan::Convolution& conv);
/// The rows of a stage of pixels.
inline int loaded_rows(const plan::Convolution& conv, const Tile& tile) {
  return tile.rows + (tile.shifts - 1) * conv.dilation[1];
}
/// Steps of `tile.depth` bytes in one sum.
int64_t depth_steps(const plan::Convolution& conv, const Tile& tile);
/// What a convolution's epilogue reads per element, such as a residual.
int row_load_bytes(const plan::Step& step);
/// The loads that are a float per filter, which convolutions keep in shared memory.
std::vector<int> filter_constants(const plan::Plan& plan, const plan::Step& step);

/// The tiles on which one kernel can run a step and the next, if it can.
std::optional<std::array<Tile, 2>> pair_tiles(const plan::Plan& plan, const plan::Step& first, const plan::Step& second,
                                              const Target& target);

/// Every tile that can run the step on the target. It does not depend on sizes.
std::vector<Tile> candidate_tiles(const plan::Plan& plan, const plan::Step& step, const Target& target);

}  // namespace octavo::cuda
