// Which kernel runs a step, and how it cuts up the work.
#pragma once

#include "cuda/target.h"
#include "plan/binding.h"

namespace octavo::cuda {

/// Each is a file in cuda/kernels.
enum class Family : std::uint8_t { Fp32, MmaStaged, MmaDirect, Wgmma, Loop, Tally, Rows, Product, Attention, Routine };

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

  /// Whether a block takes one tile of rows after another.
  bool is_persistent() const { return family == Family::MmaDirect || family == Family::Wgmma; }
  /// The registers that hold a thread's part of a residual during the main loop; 0 if it is too large to read ahead.
  int prefetched_registers(int bytes_per_element) const {
    const int registers = bytes_per_element * warp_rows * warp_columns / 128;
    return registers <= 32 ? registers : 0;
  }
  std::string text() const;
};

/// What one filter reads of a pixel.
inline int64_t channel_bytes(const plan::Convolution& conv) {
  return int64_t{conv.channels()} * size_of(conv.pixels.dtype);
}
inline bool uses_tensor_cores(const plan::Convolution& conv) { return conv.is_integer() || conv.is_half(); }
/// Steps of `tile.depth` bytes in one sum.
int64_t depth_steps(const plan::Convolution& conv, const Tile& tile);
/// Whether a step's rows are its input's pixels, one for one.
bool is_pointwise(const plan::Convolution& conv);
/// What a convolution's epilogue reads per element, such as a residual.
int row_load_bytes(const plan::Step& step);
/// The loads that are a float per filter, which convolutions keep in shared memory.
std::vector<int> filter_constants(const plan::Plan& plan, const plan::Step& step);

/// Every tile that can run the step on the target. It does not depend on sizes.
std::vector<Tile> candidate_tiles(const plan::Plan& plan, const plan::Step& step, const Target& target);

/// What the cost model weighs: see tile_costs.cc.
using CostTerms = std::array<double, 13>;
CostTerms cost_terms(const plan::Step& step, const Tile& tile, const plan::Binding& binding, const Target& target);

/// The candidates, quickest first by a model of their cost. No GPU is needed.
std::vector<Tile> ranked_tiles(const plan::Plan& plan, const plan::Step& step, const plan::Binding& binding,
                               const Target& target);

}  // namespace octavo::cuda
