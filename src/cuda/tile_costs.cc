// The cost model: microseconds as a weighted sum of terms, with weights per family that were fitted on an H100.
// tools/time_tiles measures, and tools/fit_tile_costs.py fits.
#include <cmath>
#include <numeric>

#include "cuda/tiles.h"

namespace octavo::cuda {
namespace {

// By family.
constexpr std::array<CostTerms, 4> kWeights = {{
    {0.714, 1.69, 0.00278, 0.00392, 0, 0, 1.35e-06, 1.25e-05, 0, 1.15e-05, 0, 0, 0},
    {0.244, 0.572, 0.00369, 0.0022, 0.108, 3.33e-05, 2.75e-07, 7.27e-06, 1.69e-06, 2.7e-05, 0, 0, 4.06e-05},
    {0.643, 0.491, 0.0011, 0.000955, 0, 4.95e-05, 2.67e-07, 7.66e-06, 0, 1.8e-05, 5.05e-05, 0, 0},
    {0.672, 0.066, 0.00175, 0.000535, 0.0454, 3.04e-05, 4.42e-08, 1.25e-05, 1.95e-06, 2.71e-05, 0, 4.79e-07, 7.47e-05},
}};

double estimate(const plan::Step& step, const Tile& tile, const plan::Binding& binding, const Target& target) {
  if (tile.family == Family::Attention) {
    // Fetching the keys and values takes a block about as long as working on 32 queries.
    const int64_t blocks = binding(step.matrices()) * ceil_div(binding(step.matrix_rows()), tile.rows);
    return static_cast<double>(ceil_div(blocks, target.multiprocessors) * (tile.rows + 32));
  }
  const CostTerms terms = cost_terms(step, tile, binding, target);
  return std::inner_product(terms.begin(), terms.end(), kWeights.at(static_cast<std::size_t>(tile.family)).begin(),
                            0.0);
}

int spilled_registers(const Tile& tile, int load_bytes) {
  constexpr int kBookkeeping = 48, kRegisterFile = 65536;
  const int available = std::min(
      kRegisterFile / (tile.blocks == 1 ? static_cast<int>(round_up(tile.threads, 128)) : tile.threads * tile.blocks) /
          8 * 8,
      255);
  return std::max(
      tile.warp_rows * tile.warp_columns / 32 + tile.prefetched_registers(load_bytes) + kBookkeeping - available, 0);
}

}  // namespace

CostTerms cost_terms(const plan::Step& step, const Tile& tile, const plan::Binding& binding, const Target& target) {
  if (!step.conv) return {};
  const plan::Convolution& conv = *step.conv;
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  const int64_t tiles = ceil_div(binding(product(step.rows)), tile.rows) * ceil_div(conv.filters(), tile.columns);
  // Tiles on an average multiprocessor and on the busiest, and how many of those follow one another.
  const double average = real(tiles) / target.multiprocessors, busiest = std::ceil(average),
               rounds = std::ceil(busiest / tile.blocks);
  const int64_t steps = depth_steps(conv, tile), warp_steps = ceil_div(steps, tile.split);
  const double depth = real(steps) * tile.depth, elements = tile.rows * tile.columns;
  const int load_bytes = row_load_bytes(step);
  const int instructions =
      4 + (load_bytes > 0 ? 3 : 0) +
      (std::ranges::any_of(step.body.lines, ir::is_transcendental, &ir::Program::Line::op) ? 6 : 0);
  return {
      1,
      std::min(average / tile.blocks, 1.0),  // a full GPU leaves the next kernel no room to start early
      real(tile.threads),
      // Latency: one warp's depth, its waits for memory, and its epilogue.
      rounds * real(warp_steps) * tile.depth,
      rounds * real(ceil_div(warp_steps, tile.stages)),
      rounds * tile.warp_rows * tile.warp_columns * instructions,
      // Throughput: products, pixels, streamed weights, and results.
      busiest * elements * depth,
      average * tile.rows * depth,
      tile.resident ? 0 : busiest * tile.columns * depth,
      average * tile.rows * std::min(tile.columns, conv.filters()) * (size_of(step.store.dtype) + load_bytes),
      // Overheads: joining splits, spilling, and the zero point at borders.
      busiest * elements * (tile.split - 1),
      busiest * elements * spilled_registers(tile, load_bytes),
      conv.zero_point != 0 && conv.is_padded() ? busiest * elements : 0,
  };
}

std::vector<Tile> ranked_tiles(const plan::Plan& plan, const plan::Step& step, const plan::Binding& binding,
                               const Target& target) {
  std::vector<Tile> tiles = candidate_tiles(plan, step, target);
  if (tiles.size() == 1) return tiles;
  std::multimap<double, Tile> by_cost;
  for (const Tile& tile : tiles) by_cost.emplace(estimate(step, tile, binding, target), tile);
  std::ranges::transform(by_cost, tiles.begin(), [](const auto& entry) { return entry.second; });
  return tiles;
}

}  // namespace octavo::cuda
