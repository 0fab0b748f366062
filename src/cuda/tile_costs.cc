#include "cuda/tiles.h"

namespace octavo::cuda {

std::vector<double> cost_terms(const plan::Step& step, const Tile& tile, const plan::Binding& binding, const Target&) {
  const plan::Convolution& c = *step.conv;
  int64_t row_bytes = 0;
  for (const plan::Access& load : step.loads) row_bytes += step.rows.empty() || load.strides[0] == 0 ? 0 : size_of(load.dtype);
  const std::vector<int64_t> raw = {binding(product(step.rows)), c.channels(), c.filters(), c.taps(0) * c.taps(1), c.stride[0], c.zero_point, c.is_padded(), size_of(step.store.dtype), row_bytes,
   std::ranges::any_of(step.body.lines, ir::is_transcendental, &ir::Program::Line::op), tile.rows, tile.columns, tile.warp_rows, tile.warp_columns, tile.threads, tile.blocks, tile.depth, tile.stages, tile.split, tile.resident, tile.shared_bytes, depth_steps(c, tile)};
  return {raw.begin(), raw.end()};
}

std::vector<Tile> ranked_tiles(const plan::Plan& plan, const plan::Step& step, const plan::Binding& binding, const Target& target) {
  std::vector<Tile> tiles = candidate_tiles(plan, step, target);
  if (!step.conv) return tiles;
  const int64_t rows = binding(product(step.rows));
  std::ranges::stable_sort(tiles, {}, [&](const Tile& tile) {
    const int64_t count = ceil_div(rows, tile.rows) * ceil_div(step.conv->filters(), tile.columns);
    const double per_tile = static_cast<double>(depth_steps(*step.conv, tile) * tile.depth) * (tile.rows + tile.columns) + tile.rows * tile.columns * 4.0;
    return static_cast<double>(ceil_div(count, target.multiprocessors)) * per_tile * (tile.family == Family::Wgmma ? 1 : 1.5);
  });
  return tiles;
}

}  // namespace octavo::cuda
