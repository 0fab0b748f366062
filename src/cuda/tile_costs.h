// Ranks a step's tiles by a model of their time, so that a build needs no GPU.
#pragma once

#include "cuda/tiles.h"

namespace octavo::cuda {

/// First the latencies, which add up, and then the loads on units that work side by side.
using CostTerms = std::array<double, 19>;
constexpr int kLatencyTerms = 13;

/// A step at one set of sizes.
class Workload {
 public:
  Workload(const plan::Step& step, const plan::Binding& binding, const Target& target);

  /// The pieces that a tile cuts it into.
  int64_t row_tiles(const Tile& tile) const;
  int64_t column_tiles(const Tile& tile) const {
    return tile.family == Family::Depthwise ? 1 : ceil_div(lanes_, tile.columns);
  }

  /// Whether one kernel for this step and the next is quicker than two.
  bool gains_from_pair(const plan::Step& next, bool stores_first, bool in_groups) const;
  CostTerms cost_terms(const Tile& tile) const;
  /// The positions of `tiles`, quickest first.
  std::vector<int> rank(const std::vector<Tile>& tiles) const;

 private:
  CostTerms product_terms(const Tile& tile) const;
  CostTerms warp_terms(const Tile& tile) const;

  const plan::Step& step_;
  int multiprocessors_;
  int64_t matrices_ = 1, rows_, lanes_, window_, padded_rows_ = 0;
  std::array<int64_t, 2> outputs_ = {};
  int load_bytes_;
  int instructions_ = 0;  // for each result
};

}  // namespace octavo::cuda
