// Microseconds from weighted terms, with weights per family that were fitted on an H100.
// tools/time_tiles measures, and tools/fit_tile_costs.py fits.
#include "cuda/tile_costs.h"

#include <cmath>
#include <numeric>

namespace octavo::cuda {
namespace {

// By family.
constexpr std::array<CostTerms, 6> kWeights = {{
    {0.714, 1.69, 0.00278, 0.00392, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1.8e-06, 0, 1.25e-05, 0, 0, 1.15e-05},
    {0.421, 0.548, 0.004, 2.85e-05, 0.139, 6.7e-06, 0, 0, 4.92e-05, 0, 6.23e-05, 0.000457, 2.05e-05, 3.32e-07, 1.16e-07,
     1.15e-07, 0.000645, 7.23e-06, 3.67e-05},
    {0.89, 0.402, 0.000814, 0.000675, 0.0527, 2.44e-05, 4.08e-05, 0, 2.36e-05, 5.74e-06, 2.25e-05, 0, 0, 1.82e-07,
     7.12e-06, 2.74e-08, 7.23e-07, 0, 3.37e-05},
    {1.14, 0.0411, 0.000228, 7.66e-05, 0.0659, 5.65e-07, 0, 6.6e-08, 4.27e-05, 3.06e-08, 0.000218, 5.09e-05, 7.95e-07,
     1.39e-07, 2.53e-06, 9.17e-06, 0.000773, 6.24e-06, 3.65e-05},
    {0.314, 0, 0.00245, 0.000344, 0, 0, 0.0242, 0, 0, 0, 0, 0, 0, 1.51e-05, 0, 0.00669, 0, 0, 0},
    {1.42, 0, 0, 0.00542, 0, 0, 0.00565, 0, 0, 0, 0, 0, 0, 0.00135, 0, 3.66e-05, 0, 0, 0},
}};

double real(int64_t count) { return static_cast<double>(count); }

double microseconds(const CostTerms& terms, const CostTerms& weights) {
  double cubes = 0;
  for (int i = kLatencyTerms; i < count_of(terms); ++i) {
    const double load = terms[i] * weights[i];
    cubes += load * load * load;
  }
  return std::inner_product(terms.begin(), terms.begin() + kLatencyTerms, weights.begin(), std::cbrt(cubes));
}

}  // namespace

Workload::Workload(const plan::Step& step, const plan::Binding& binding, const Target& target)
    : step_(step),
      multiprocessors_(target.multiprocessors),
      rows_(element_count(binding(step.rows))),
      lanes_(binding(step.lanes)),
      window_(step.window.empty() ? 1 : binding(step.window[0])),
      load_bytes_(row_load_bytes(step)) {
  if (is_product(step.combine)) {
    matrices_ = binding(step.matrices());
    rows_ = binding(step.matrix_rows());
  }
  if (step.conv) {
    outputs_ = {binding(step.conv->outputs[0]), binding(step.conv->outputs[1])};
    padded_rows_ = rows_ / std::max<int64_t>(outputs_[1], 1) * binding(padded_line(*step.conv));
  }
  for (const ir::Program::Line& line : step.body.lines)
    instructions_ += is_transcendental(line.op) ? 4 : is_arithmetic(line.op) || line.op == ir::Op::Load ? 1 : 0;
}

int64_t Workload::row_tiles(const Tile& tile) const {
  if (tile.family != Family::Depthwise) return matrices_ * ceil_div(tile.shifts > 1 ? padded_rows_ : rows_, tile.rows);
  const int64_t patches = ceil_div(outputs_[0], tile.warp_rows) * ceil_div(outputs_[1], 4);
  return ceil_div(rows_ / (outputs_[0] * outputs_[1]) * patches * ceil_div(lanes_, 4), tile.threads);
}

// It does if what passes between them is too large for the cache, and takes longer to move than the slower products
// add.
bool Workload::gains_from_pair(const plan::Step& next, bool stores_first, bool in_groups) const {
  constexpr int64_t kCachedBytes = 128 << 10;
  const int64_t products = (step_.conv ? step_.conv->weights.elements() / lanes_ : 0) + next.lanes.sample();
  return rows_ * lanes_ > kCachedBytes * multiprocessors_ &&
         products <= (in_groups ? 128 : 64) * (stores_first ? 2 : 3);
}

CostTerms Workload::cost_terms(const Tile& tile) const {
  return tile.family < Family::Depthwise ? product_terms(tile) : warp_terms(tile);
}

CostTerms Workload::product_terms(const Tile& tile) const {
  if (!step_.conv) return {};
  const plan::Convolution& conv = *step_.conv;
  // Tiles on an average multiprocessor and on the busiest, and how many of those follow one another.
  const int64_t across = column_tiles(tile), down = row_tiles(tile);
  const int64_t walkers = std::max<int64_t>(int64_t{multiprocessors_} * tile.blocks / across, 1);
  const double average = real(across * down) / multiprocessors_;
  const double busiest = tile.is_persistent() && tile.blocks == 1 && across <= multiprocessors_
                             ? real(ceil_div(down, walkers))
                             : std::ceil(average);
  const double rounds =
      std::ceil(real(tile.is_persistent() ? ceil_div(down, walkers)
                                          : ceil_div(across * down, int64_t{multiprocessors_} * tile.blocks)) /
                tile.teams);
  const int64_t steps = depth_steps(conv, tile), warp_steps = ceil_div(steps, tile.split);
  const double depth =
      real(steps * (tile.family == Family::Wgmma ? std::min<int64_t>(tile.depth, round_up(channel_bytes(conv), 32))
                                                 : tile.depth));
  const double elements = tile.rows * tile.columns, weights = real(steps) * tile.depth * tile.columns;
  constexpr int kBookkeeping = 48;
  const int spilled = tile.warp_rows * tile.warp_columns / 32 +
                      tile.units_ahead(load_bytes_) * tile.span * load_bytes_ / 8 + kBookkeeping - tile.registers();
  const double memory_bytes =
      real(rows_) * real(lanes_ * (size_of(step_.store.dtype) + load_bytes_) + channel_bytes(conv) * conv.groups);
  return {
      1,
      std::min(average / tile.blocks, 1.0),  // a full GPU leaves the next kernel no room to start early
      real(tile.threads),
      // One warp's depth, its waits for memory, and its epilogue.
      rounds * depth / tile.split,
      rounds * real(ceil_div(warp_steps, int64_t{tile.stages} * tile.shifts)),
      rounds * tile.warp_rows * tile.warp_columns * instructions_,
      // Joining splits, spilling, the zero point at borders, and waiting for resident weights.
      busiest * elements * (tile.split - 1),
      busiest * elements * std::max(spilled, 0),
      conv.zero_point != 0 && conv.is_padded() ? busiest * elements : 0,
      tile.resident ? weights * std::min<double>(busiest, tile.blocks) : 0,
      // Columns that write short pieces of each row, what each tile costs by itself, and the first pixels' arrival.
      across > 1 ? memory_bytes / multiprocessors_ / (tile.columns * size_of(step_.store.dtype)) : 0,
      busiest * tile.rows,
      std::min<double>(busiest, tile.blocks) * tile.rows * depth / tile.shifts,
      // Products, shared memory, the second-level cache, rows copied, epilogues, and memory.
      busiest * elements * depth * (tile.in_groups ? 0.5 : 1),
      busiest * tile.rows * depth * (1 + tile.columns / (tile.in_groups ? 256.0 : 64.0)),
      busiest * (tile.rows * depth / tile.shifts + (tile.resident ? 0 : weights)),
      busiest * tile.rows * real(steps) / tile.shifts * (channel_bytes(conv) % tile.depth == 0 ? 1 : 2),
      busiest * elements * (instructions_ + 64.0 / tile.span),
      memory_bytes / multiprocessors_,
  };
}

// For kernels whose warps work alone.
CostTerms Workload::warp_terms(const Tile& tile) const {
  const double busiest = real(ceil_div(row_tiles(tile), multiprocessors_));
  // What one warp multiplies, and what the block loads.
  double work = real(ceil_div(window_, int64_t{tile.depth} * tile.split) * tile.depth),
         loads = real(window_ * lanes_ * 4);
  if (step_.conv) {
    const plan::Convolution& conv = *step_.conv;
    work = real(tile.warp_rows * 16 * (conv.taps(0) * ceil_div(conv.taps(1), 4) + instructions_));
    loads = ((tile.warp_rows - 1) * conv.stride[0] + conv.taps(0)) * (3 * conv.stride[1] + conv.taps(1));
    work += 5 * loads + 100;
  }
  CostTerms terms = {
      1, 0, real(tile.threads), std::ceil(busiest / tile.blocks) * work, 0, 0, busiest * tile.rows * tile.split};
  terms[kLatencyTerms] = busiest * tile.threads / 32 * work;
  terms[kLatencyTerms + 2] = busiest * loads;
  return terms;
}

std::vector<int> Workload::rank(const std::vector<Tile>& tiles) const {
  std::vector<int> order = first_axes(count_of(tiles));
  if (tiles.size() == 1) return order;
  if (tiles[0].family == Family::Loop) {
    // The second shares each sum among more threads, which pays only while the GPU has them to spare.
    if (rows_ * column_tiles(tiles[1]) <= int64_t{4} * multiprocessors_ * tiles[1].rows) std::ranges::reverse(order);
    return order;
  }
  std::vector<double> costs;
  for (const Tile& tile : tiles)
    costs.push_back(microseconds(cost_terms(tile), kWeights.at(static_cast<std::size_t>(tile.family))));
  std::ranges::stable_sort(order, {}, [&](int i) { return costs[i]; });
  return order;
}

}  // namespace octavo::cuda
