#include "cuda/tiles.h"

#include <numeric>

#include "ir/tally.h"

namespace octavo::cuda {
namespace {

using plan::Convolution;

// The driver takes this much shared memory for each block.
constexpr int kReservedSharedBytes = 1024;

Tile loop_tile(const plan::Step& step, int ways) {
  const bool contiguous = step.store.strides[step.lane_axis()] == 1;
  const int64_t divides = contiguous ? std::gcd(step.lanes.known_divisor(), step.store.granule) : 1;
  // A reduction spends its time loading, so there the widest load sets the vector.
  int widest = size_of(step.store.dtype);
  if (step.term) {
    for (const ir::Program::Line& line : step.term->lines) {
      if (line.op == ir::Op::Load) widest = std::max(widest, size_of(step.loads[line.slot].dtype));
    }
  }
  constexpr int kThreads = 128;
  return {.rows = kThreads / ways,
          .columns = static_cast<int>(std::gcd(divides, int64_t{16} / widest)),
          .threads = kThreads};
}

// Its depth is the keys that a warp takes at a time.
std::vector<Tile> attention_tiles(const plan::Step& step, const Target& target) {
  const int64_t width = round_up(step.lanes.sample(), 16),
                key_bytes = 2 * (round_up(step.window[1].sample(), 16) + width + 16);
  constexpr int kStages = 2;
  std::vector<Tile> tiles;
  for (const auto [rows, split, most_keys] : {std::array{16, 4, 32},
                                              {16, 4, 64},
                                              {32, 4, 32},
                                              {32, 4, 64},
                                              {32, 2, 64},
                                              {48, 2, 64},
                                              {64, 2, 64},
                                              {80, 2, 64},
                                              {96, 2, 64},
                                              {64, 1, 64},
                                              {80, 1, 64},
                                              {112, 1, 64},
                                              {128, 1, 64}}) {
    const int keys = width > 64 ? most_keys / 2 : most_keys, threads = rows * 2 * split;
    const auto bytes = static_cast<int>(std::max(key_bytes * keys * split * kStages, threads / 2 * (width + 8) * 4));
    const int blocks =
        std::min((width > 64 ? 384 : 512) / threads, target.shared_bytes / (bytes + kReservedSharedBytes));
    if (blocks > 0)
      tiles.push_back({.family = Family::Attention,
                       .rows = rows,
                       .columns = 128,
                       .threads = threads,
                       .blocks = blocks,
                       .depth = keys,
                       .split = split,
                       .shared_bytes = bytes});
  }
  return tiles;
}

bool suits_depthwise_kernel(const Convolution& conv) {
  return conv.is_depthwise && conv.is_integer() && conv.dilation == std::array{1, 1} &&
         conv.taps(0) * ceil_div(conv.taps(1), 4) <= 14 && std::max(conv.stride[0], conv.stride[1]) <= 2;
}

// A quad of threads stores 64 adjacent bytes where it can.
int span_of(int columns, int result_bytes) { return std::gcd(columns, std::max(64 / result_bytes, 16)); }

// The limits of the copy engine's im2col mode.
bool suits_copy_engine(const Convolution& conv) {
  return std::ranges::all_of(std::array{0, 1}, [&](int axis) {
    const int64_t reach = conv.reach(axis);
    return conv.stride[axis] <= 8 && reach <= 127 && std::max(conv.pad_before[axis], conv.pad_after[axis]) <= 127 &&
           (conv.zero_point == 0 || conv.taps(axis) <= 11);
  });
}

class Candidates {
 public:
  Candidates(const Convolution& conv, int constants, int result_bytes, const Target& target)
      : conv_(conv), constants_(constants), result_bytes_(result_bytes), target_(target) {}

  std::vector<Tile> list() {
    if (!uses_tensor_cores(conv_)) {
      add_fp32();
      return tiles_;
    }
    if (suits_depthwise_kernel(conv_)) {
      add_depthwise();
      return tiles_;
    }
    add_staged();
    add_direct();
    if (target_.has_wgmma() && suits_copy_engine(conv_)) add_wgmma();
    return tiles_;
  }

 private:
  int budget(const Tile& tile) const { return target_.shared_bytes / tile.blocks - kReservedSharedBytes; }
  int constant_bytes(const Tile& tile) const { return constants_ * tile.columns * 4; }

  void add(Tile tile, int64_t shared_bytes) {
    const bool half_empty = tile.columns > 16 && tile.columns >= 2 * conv_.filters();
    const bool spans_groups = conv_.groups > 1 && conv_.group_filters() % tile.columns != 0;
    if (half_empty || spans_groups || shared_bytes > budget(tile)) return;
    tile.shared_bytes = static_cast<int>(shared_bytes);
    tile.span = span_of(tile.warp_columns, result_bytes_);
    if (std::ranges::find(tiles_, tile) == tiles_.end()) tiles_.push_back(tile);
  }

  void add_depthwise() {
    const bool is_large = conv_.taps(0) * ceil_div(conv_.taps(1), 4) > 6;
    for (const int lines : {1, 2, 4})
      tiles_.push_back({Family::Depthwise, 4 * lines, 8, lines, 4, 128, (is_large ? 4 : 6) - lines / 2});
  }

  void add_fp32() {
    for (const auto [rows, columns, threads] :
         {std::array{128, 64, 256}, {64, 64, 256}, {128, 32, 256}, {32, 32, 128}, {128, 16, 128}, {32, 16, 128}}) {
      add({.family = Family::Fp32, .rows = rows, .columns = columns, .threads = threads, .blocks = 2},
          int64_t{2} * 64 * (rows + columns + 8));
    }
  }

  void add_staged() {
    for (const auto [rows, columns, warp_rows, warp_columns, blocks] : {std::array{128, 128, 64, 64, 2},
                                                                        {128, 128, 32, 64, 2},
                                                                        {128, 64, 32, 64, 3},
                                                                        {64, 64, 32, 32, 4},
                                                                        {128, 32, 32, 32, 4},
                                                                        {64, 16, 16, 16, 4}}) {
      Tile tile{Family::MmaStaged,
                rows,
                columns,
                warp_rows,
                warp_columns,
                32 * (rows / warp_rows) * (columns / warp_columns),
                blocks};
      const int stage_bytes = (rows + columns) * tile.depth;
      while (tile.blocks > 1 && budget(tile) < 2 * stage_bytes + constant_bytes(tile)) --tile.blocks;
      const int most = static_cast<int>(std::min<int64_t>(depth_steps(conv_, tile) + 1, 4));
      tile.stages = std::clamp((budget(tile) - constant_bytes(tile)) / stage_bytes, 2, most);
      add(tile, tile.stages * stage_bytes + constant_bytes(tile));
    }
  }

  void add_direct() {
    for (const auto [warp_rows, columns] : {std::array{16, 16}, {32, 16}, {16, 32}, {32, 32}, {16, 64}, {32, 64}}) {
      for (const auto [warps, split] : {std::array{4, 1}, {4, 2}, {4, 4}, {8, 4}, {8, 8}}) {
        Tile tile{Family::MmaDirect, warps / split * warp_rows, columns, warp_rows, columns,
                  32 * warps,        512 / (32 * warps)};
        const int64_t steps = depth_steps(conv_, tile), warp_steps = ceil_div(steps, split);
        // The loop is unrolled whole, and each warp of a split must have work.
        if (warp_steps > 18 || (split - 1) * warp_steps >= steps || (split > 1 && warp_rows * columns > 1024)) continue;
        tile.split = split;
        tile.resident = true;
        const int loads_in_flight = warp_rows * columns > 1024 ? 8 : warp_rows * columns > 512 ? 12 : 18;
        tile.stages = static_cast<int>(ceil_div(warp_steps, ceil_div(warp_steps * (warp_rows / 8), loads_in_flight)));
        const int64_t bytes =
            steps * columns * tile.depth + constant_bytes(tile) + (split > 1 ? warps * warp_rows * columns * 4 : 0);
        if (warp_rows * columns > 1024) --tile.blocks;
        while (tile.blocks > 1 && bytes > budget(tile)) --tile.blocks;
        add(tile, bytes);
        tile.in_groups = true;
        if (target_.has_wgmma() && conv_.is_integer() && split == 1 && columns >= 32) add(tile, bytes);
      }
    }
  }

  // The narrowest of the instruction's widths that needs no more tiles than `most` does.
  int fitted_width(int most) const {
    const int64_t needed = ceil_div(conv_.group_filters(), ceil_div(conv_.group_filters(), most));
    for (const int width : {16, 32, 64, 96, 128, 160, 192}) {
      if (width >= needed) return width;
    }
    return most;
  }

  void add_wgmma() {
    const int64_t bytes = round_up(channel_bytes(conv_), 32);
    const int depth = bytes <= 32 ? 32 : bytes <= 64 || round_up(bytes, 128) * 6 > round_up(bytes, 64) * 7 ? 64 : 128;
    for (const auto [rows, most_columns, blocks, teams] :
         {std::array{64, 16, 2, 1}, {64, 32, 2, 1},   {64, 32, 4, 1},   {64, 64, 2, 1},   {64, 64, 4, 1},
          {64, 128, 2, 1},          {64, 128, 3, 1},  {64, 192, 2, 1},  {128, 32, 3, 1},  {128, 64, 2, 1},
          {128, 64, 3, 1},          {128, 128, 1, 1}, {128, 128, 2, 1}, {128, 192, 1, 1}, {128, 256, 1, 1},
          {192, 128, 1, 1},         {192, 192, 1, 1}, {256, 128, 1, 1}, {64, 128, 1, 4},  {64, 192, 1, 3},
          {64, 256, 1, 2},          {128, 128, 1, 2}}) {
      const int columns = fitted_width(most_columns), consumers = 2 * rows * teams;
      Tile tile{Family::Wgmma, rows,
                columns,       16,
                columns,       consumers + (blocks == 1 && most_columns * consumers > 128 * 256 ? 128 : 32),
                blocks,        depth};
      tile.teams = teams;
      if (can_shift(conv_)) {
        Tile shifting = tile;
        shifting.shifts = conv_.taps(1);
        add_with_stages(shifting);
      }
      add_with_stages(tile);
    }
  }

  void add_with_stages(Tile tile) {
    const int64_t weight_bytes = int64_t{tile.columns} * tile.depth,
                  all_weights = depth_steps(conv_, tile) * weight_bytes;
    const int64_t room = budget(tile) - constant_bytes(tile) - kBarrierBytes,
                  pixel_bytes = round_up(loaded_rows(conv_, tile), 8) * tile.depth;
    tile.resident = room - all_weights >= (tile.shifts > 1 ? 3 : 4) * pixel_bytes;
    const int64_t stage_bytes = pixel_bytes + (tile.resident ? 0 : tile.shifts * weight_bytes),
                  fixed = tile.resident ? all_weights : 0;
    tile.stages = static_cast<int>(std::min(
        {(room - fixed) / stage_bytes, kMostStages, (3 + tile.teams) * depth_steps(conv_, tile) / tile.shifts}));
    if (tile.stages < 3 && tile.shifts > 1 && tile.depth == 128) {
      tile.depth = 64;
      add_with_stages(tile);
    } else if (tile.stages >= 2 && (tile.resident || tile.teams == 1 || tile.rows > 64)) {
      add(tile, fixed + tile.stages * stage_bytes + constant_bytes(tile) + kBarrierBytes);
    }
  }

  static constexpr int64_t kMostStages = 16, kBarrierBytes = 16 * kMostStages + 64;

  const Convolution& conv_;
  int constants_, result_bytes_;
  const Target& target_;
  std::vector<Tile> tiles_;
};

}  // namespace

std::string_view name_of(Family family) {
  constexpr std::array kNames = {
      "conv_fp32", "conv_mma_staged", "conv_mma_direct", "conv_wgmma", "conv_depthwise", "attention", "loop", "tally",
      "rows",      "product",         "routine",         "conv_pair"};
  return kNames.at(static_cast<std::size_t>(family));
}

int Tile::registers() const {
  // Each quarter of a multiprocessor has 512 for each lane of its warps.
  const int even = std::min(512 / static_cast<int>(ceil_div(int64_t{threads} / 32 * blocks, 4)) / 8 * 8, 255);
  if (family != Family::Wgmma || threads % 128 != 0) return even;
  constexpr int kProducers = 32;
  return even + (even - kProducers) / (threads / 128 - 1) / 8 * 8;
}

int Tile::units_ahead(int load_bytes) const {
  constexpr int kBookkeeping = 56;
  const int room = std::clamp(registers() - warp_rows * warp_columns / 32 - kBookkeeping, 16, 64);
  return load_bytes == 0 ? 0 : std::min(room * 8 / (span * load_bytes), warp_rows / 16 * warp_columns / span);
}

std::string Tile::text() const {
  std::string text(name_of(family));
  if (family >= Family::Loop) return text;
  text += fmt::format(" {}x{}", rows, columns);
  for (const auto& [name, count] : {std::pair("split", split), {"teams", teams}, {"shifts", shifts}}) {
    if (count > 1) text += fmt::format(" {} {}", name, count);
  }
  if (in_groups) text += " in groups";
  return text + fmt::format(" ({}x{}, {})", blocks, threads, depth);
}

bool can_shift(const Convolution& conv) {
  const int64_t reach = conv.reach(1);
  return conv.stride[1] == 1 && reach > 0 && reach <= 32 && conv.taps(1) <= 7 &&
         std::min(conv.pad_before[1], conv.pad_after[1]) <= reach;
}

int64_t depth_steps(const Convolution& conv, const Tile& tile) {
  const int64_t taps = int64_t{conv.taps(0)} * conv.taps(1);
  if (tile.family == Family::Wgmma) return taps * ceil_div(channel_bytes(conv), tile.depth);
  return ceil_div(taps * round_up(channel_bytes(conv), uses_tensor_cores(conv) ? 16 : 1), tile.depth);
}

int row_load_bytes(const plan::Step& step) {
  int bytes = 0;
  for (const plan::Access& load : step.loads)
    bytes += step.rows.empty() || load.strides[0] == 0 ? 0 : size_of(load.dtype);
  return bytes;
}

std::vector<int> filter_constants(const plan::Plan& plan, const plan::Step& step) {
  constexpr int kMostConstants = 8;
  std::vector<int> slots;
  if (!step.conv) return slots;
  const std::vector<plan::Variation> variations = plan::variations(step, step.body);
  for (int i = 0; i < count_of(variations) && count_of(slots) < kMostConstants; ++i) {
    const ir::Program::Line& line = step.body.lines[i];
    if (line.op == ir::Op::Load && line.type == DType::Float32 && line.arguments.empty() && variations[i].by_lane &&
        !variations[i].by_row && plan.buffers[step.loads[line.slot].buffer].kind == plan::Buffer::Kind::Constant) {
      slots.push_back(line.slot);
    }
  }
  return slots;
}

std::optional<std::array<Tile, 2>> pair_tiles(const plan::Plan& plan, const plan::Step& first, const plan::Step& second,
                                              const Target& target) {
  if (!first.conv || !second.conv || !first.conv->is_integer() || !second.conv->is_integer() || first.is_setup ||
      !second.conv->is_pointwise())
    return std::nullopt;
  const Convolution &wide = *first.conv, &next = *second.conv;
  const auto reads_first = [&](const plan::Access& access) { return access.buffer == first.store.buffer; };
  const bool takes_all = reads_first(next.pixels) && next.pixels.offset == first.store.offset &&
                         next.channels() == wide.filters() && first.store.strides == ir::Dims{next.pitch, 1} &&
                         product(first.rows) == product(second.rows);
  if (!takes_all || wide.groups * next.groups != 1 || std::ranges::any_of(second.loads, reads_first) ||
      next.filters() > 128 || wide.filters() < 48 || wide.filters() > 512)
    return std::nullopt;

  // Wider sums leave registers for fewer warps.
  const int threads = next.filters() > 64 || channel_bytes(wide) > 64 ? 384 : 512;
  std::array<Tile, 2> tiles;
  int64_t bytes = 0;
  for (const int i : {0, 1}) {
    const plan::Step& step = i == 0 ? first : second;
    const int columns = i == 0 ? 64 : static_cast<int>(round_up(next.filters(), 32));
    tiles[i] = {Family::Pair, threads / 2, columns, 16, columns, threads};
    tiles[i].in_groups = target.has_wgmma();
    tiles[i].span = span_of(columns, size_of(step.store.dtype));
    bytes +=
        round_up(step.lanes.sample(), columns) * (depth_steps(i == 0 ? wide : next, tiles[i]) * tiles[i].depth +
                                                  4 * std::max<int64_t>(std::ssize(filter_constants(plan, step)), 1));
  }
  if (depth_steps(wide, tiles[0]) > 4 || bytes > target.shared_bytes - kReservedSharedBytes) return std::nullopt;
  tiles[0].shared_bytes = static_cast<int>(bytes);
  return tiles;
}

std::vector<Tile> candidate_tiles(const plan::Plan& plan, const plan::Step& step, const Target& target) {
  if (is_tally(step.combine))
    return {{.family = Family::Tally,
             .rows = 1,
             .columns = 8,
             .threads = 1024,
             .shared_bytes = 8 * (tally::kBins + 2) * 4}};
  if (step.routine)
    return {
        {.family = Family::Routine, .rows = 1, .columns = 1, .threads = routines::kLargestTeam, .shared_bytes = 128}};
  if (step.combine == ir::Op::Dot)
    return {{.family = Family::Product,
             .rows = 64,
             .columns = 64,
             .threads = 256,
             .blocks = 2,
             .shared_bytes = 2 * 64 * (68 + 68)}};
  if (step.combine == ir::Op::Attend) return attention_tiles(step, target);
  if (step.has_row_reductions())
    return {{.family = Family::Rows, .rows = 4, .columns = ir::kLongestRow, .threads = 128}};
  // Any number of threads may share an integer sum.
  if (step.term && step.combine == ir::Op::Add && step.term->type() == DType::Int32 &&
      step.ways < ir::reduction_ways(step.window))
    return {loop_tile(step, step.ways), loop_tile(step, ir::reduction_ways(step.window))};
  if (!step.conv) return {loop_tile(step, step.ways)};
  return Candidates(*step.conv, count_of(filter_constants(plan, step)), size_of(step.store.dtype), target).list();
}

}  // namespace octavo::cuda
