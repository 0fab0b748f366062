// 3x3 layers by Winograd's F(4x4, 3x3): 36 products in 16 bits stand for 144 in 8, and the sums are exactly the same.
//
// The filters' transform is scaled by 24 each way to keep it in integers, less a factor of 4 in its last line and
// column that the sums' transform makes up. Everything else may wrap around: 576 times the sum is right modulo 2^32,
// which gives the sum if that has at most 26 bits. Pixels are made signed, so it has whenever a filter's magnitudes add
// up to under 2^18.
#include <cstring>
#include <numeric>

#include "cpu/operation.h"
#include "cpu/packed_filters.h"

namespace octavo::cpu {
namespace {

constexpr int kOutputs = Transforms::kOutputs, kSide = Transforms::kSide, kPositions = Transforms::kPositions;
// Tiles whose sums go through the epilogue together.
constexpr int kRunTiles = 6, kTaskTiles = 48;

int flip_to_signed(const plan::Convolution& conv) { return conv.pixels.dtype == DType::UInt8 ? 128 : 0; }
int panel_width(const Gemm& gemm) { return gemm.vector_columns * gemm.max_vectors; }

// The panels are [panel][position][pair of channels][column][2]. Nothing if a sum could be too large.
std::optional<PackedFilters::Transformed> transform_filters(const plan::Convolution& conv, const Gemm& gemm) {
  const int64_t channels = conv.channels(), steps = ceil_div(channels, 2),
                columns = round_up(conv.filters(), gemm.vector_columns);
  PackedFilters::Transformed result{zeros(DType::Int32, {columns, kPositions, steps}),
                                    zeros(DType::Int32, {round_up(columns, kLaneUnit)})};
  constexpr std::array<std::array<int, 3>, kSide> kSpread = {
      {{6, 0, 0}, {-4, -4, -4}, {-4, 4, -4}, {1, 2, 4}, {1, -2, 4}, {0, 0, 6}}};
  std::vector<std::int16_t> line(2 * steps);
  for (int64_t filter = 0; filter < conv.filters(); ++filter) {
    const std::span weights(conv.weights.data<std::int8_t>() + filter * 9 * channels, 9 * channels);
    if (std::transform_reduce(weights.begin(), weights.end(), 0, std::plus{}, [](int x) { return std::abs(x); }) >=
        1 << 18)
      return std::nullopt;
    result.offsets.data<int>()[filter] =
        std::accumulate(weights.begin(), weights.end(), 0) * (flip_to_signed(conv) - conv.zero_point);
    const int64_t first = filter / panel_width(gemm) * panel_width(gemm),
                  width = std::min<int64_t>(panel_width(gemm), columns - first);
    for (int position = 0; position < kPositions; ++position) {
      const auto &down = kSpread[position / kSide], &across = kSpread[position % kSide];
      std::ranges::fill(line, 0);
      for (int tap = 0; tap < 9; ++tap) {
        const auto factor = static_cast<std::int16_t>(down[tap / 3] * across[tap % 3]);
        const std::int8_t* const from = &weights[tap * channels];
        std::int16_t* const to = line.data();
#pragma omp simd
        for (int64_t i = 0; i < (factor != 0 ? channels : 0); ++i)
          to[i] = static_cast<std::int16_t>(to[i] + factor * from[i]);
      }
      int* const column = result.panels.data<int>() + (first * kPositions + position * width) * steps + filter - first;
      for (int64_t step = 0; step < steps; ++step) std::memcpy(column + step * width, &line[2 * step], 4);
    }
  }
  return result;
}

// A task is a run of tiles, counted through all images, and a range of panels.
class Winograd final : public Operation {
 public:
  Winograd(const Kernels& kernels, const plan::Step& step, const plan::Convolution& conv, const plan::Binding& binding,
           const PackedFilters::Transformed& filters, int threads)
      : transforms_(kernels.winograd),
        conv_(conv),
        filters_(filters),
        offset_(binding(conv.pixels.offset)),
        size_{binding(conv.size[0]), binding(conv.size[1])},
        outputs_{binding(conv.outputs[0]), binding(conv.outputs[1])},
        down_(ceil_div(outputs_[0], kOutputs)),
        across_(ceil_div(outputs_[1], kOutputs)),
        tiles_(binding(conv.batch) * down_ * across_),
        width_(static_cast<int>(std::min<int64_t>(panel_width(transforms_.gemm), round_up(conv.filters(), kLaneUnit)))),
        panels_(ceil_div(conv.filters(), width_)),
        task_tiles_(static_cast<int>(round_up(
            ceil_div(tiles_, round_up(ceil_div(tiles_, kTaskTiles), std::min<int64_t>(threads, ceil_div(tiles_, 24)))),
            2))),
        ranges_(threads == 1 ? 1 : std::min(panels_, ceil_div(threads, ceil_div(tiles_, task_tiles_)))),
        row_bytes_(static_cast<int>(round_up(int64_t{2} * conv.channels(), 64))),
        // An odd number of cache lines spreads the positions over the cache's sets.
        pixels_pitch_(static_cast<int>(padded_tiles() * row_bytes_) | 64),
        sums_pitch_(static_cast<int>(padded_tiles() * width_ * 4) | 64),
        padding_(round_up(conv.channels(), 64), static_cast<char>(conv.zero_point)),
        pixels_(workspace_.take(int64_t{kPositions} * pixels_pitch_)),
        sums_(workspace_.take(int64_t{kPositions} * sums_pitch_)),
        lines_(workspace_.take(int64_t{kOutputs} * kOutputs * kRunTiles * width_ * 4)),
        rows_(workspace_.take(padded_tiles() * static_cast<int64_t>(sizeof(char*)))),
        epilogue_(kernels, step, step.body, binding, {kOutputs * kRunTiles, width_}, workspace_) {}

  std::string_view kernel_name() const override { return "winograd int8"; }

  void run(const RunState& state) const override {
    state.pool.for_each(ceil_div(tiles_, task_tiles_) * ranges_, [&](int64_t task, int worker) {
      char* const workspace = state.workspaces[worker].data<char>();
      const int64_t first = task / ranges_ * task_tiles_, range = task % ranges_;
      const int count = static_cast<int>(std::min<int64_t>(task_tiles_, tiles_ - first));
      for (int i = 0; i < count; ++i)
        transform_pixels(state.buffers[conv_.pixels.buffer], first + i, workspace + pixels_ + int64_t{i} * row_bytes_);
      for (int64_t panel = panels_ * range / ranges_; panel < panels_ * (range + 1) / ranges_; ++panel) {
        const int column = static_cast<int>(panel) * width_;
        const Cursor at{state.buffers, workspace, column, std::min(width_, conv_.filters() - column)};
        multiply(at, count);
        finish(at, first, count);
      }
    });
  }

 private:
  int64_t padded_tiles() const { return round_up(task_tiles_, transforms_.gemm.tile_rows); }

  void transform_pixels(const char* buffer, int64_t tile, char* to) const {
    const int64_t image = tile / across_ / down_, top = tile / across_ % down_ * kOutputs - conv_.pad_before[0],
                  left = tile % across_ * kOutputs - conv_.pad_before[1];
    std::array<const char*, kPositions> pixels;
    for (int64_t y = top, i = 0; y < top + kSide; ++y) {
      for (int64_t x = left; x < left + kSide; ++x) {
        const bool is_inside = y >= 0 && y < size_[0] && x >= 0 && x < size_[1];
        pixels[i++] =
            is_inside ? buffer + offset_ + ((image * size_[0] + y) * size_[1] + x) * conv_.pitch : padding_.data();
      }
    }
    transforms_.pixels(to, pixels_pitch_, pixels.data(), conv_.channels(), flip_to_signed(conv_));
  }

  void multiply(const Cursor& at, int count) const {
    static constexpr std::array<int, 64> kZeros = {};
    const auto** const rows = reinterpret_cast<const char**>(at.workspace + rows_);
    for (int64_t i = 0; i < padded_tiles(); ++i) rows[i] = at.workspace + pixels_ + i * row_bytes_;
    const Gemm& gemm = transforms_.gemm;
    const Segment channels{0, static_cast<int>(ceil_div(conv_.channels(), 2))};
    const int vectors = static_cast<int>(ceil_div(at.lanes, gemm.vector_columns)),
              bytes = channels.steps * vectors * gemm.vector_columns * 4;
    const char* weights = filters_.panels.data<char>() + int64_t{at.first_lane} * kPositions * channels.steps * 4;
    for (int position = 0; position < kPositions; ++position, weights += bytes) {
      gemm.tile({rows, count, position * pixels_pitch_, &channels, 1, weights, kZeros.data(), 0,
                 at.workspace + sums_ + int64_t{position} * sums_pitch_, width_, weights + bytes, bytes},
                vectors);
    }
  }

  void finish(const Cursor& at, int64_t first, int count) const {
    epilogue_.begin(at);
    int* const lines = reinterpret_cast<int*>(at.workspace + lines_);
    const int line_pitch = kOutputs * kRunTiles * width_;
    for (int64_t done = 0, run = 0; done < count; done += run) {
      const int64_t tile = first + done, top = tile / across_ % down_ * kOutputs, left = tile % across_ * kOutputs;
      run = std::min<int64_t>({kRunTiles, count - done, across_ - tile % across_});
      for (int64_t i = 0; i < run; ++i) {
        transforms_.sums({lines + i * kOutputs * width_, line_pitch}, width_,
                         at.workspace + sums_ + (done + i) * width_ * 4, sums_pitch_,
                         filters_.offsets.data<int>() + at.first_lane, at.lanes);
      }
      for (int64_t y = 0; y < std::min<int64_t>(kOutputs, outputs_[0] - top); ++y) {
        epilogue_.store(at, (tile / across_ / down_ * outputs_[0] + top + y) * outputs_[1] + left,
                        static_cast<int>(std::min(run * kOutputs, outputs_[1] - left)),
                        {lines + y * line_pitch, width_});
      }
    }
  }

  const Transforms& transforms_;
  const plan::Convolution& conv_;
  const PackedFilters::Transformed& filters_;
  int64_t offset_;
  std::array<int64_t, 2> size_, outputs_;
  int64_t down_, across_, tiles_;
  int width_;
  int64_t panels_;
  int task_tiles_;
  int64_t ranges_;
  int row_bytes_, pixels_pitch_, sums_pitch_;
  std::vector<char> padding_;  // one pixel of it
  int64_t pixels_, sums_, lines_, rows_;
  BlockProgram epilogue_;
};

// In multiply instructions, for one lane.
bool is_quicker(const Kernels& kernels, const plan::Convolution& conv, const plan::Binding& binding) {
  // What the transforms cost for each channel and filter of a tile.
  constexpr int64_t kPerChannel = 150, kPerFilter = 350;
  // Weights too large for the cache arrive no quicker than this many tiles use them.
  constexpr int64_t kCachedWeights = 128 * 128, kTilesPerFetch = 36;
  const Shape sizes = binding(ir::Dims{conv.batch, conv.outputs[0], conv.outputs[1]});
  const int64_t weights = int64_t{conv.channels()} * conv.filters(),
                tiles = sizes[0] * ceil_div(sizes[1], kOutputs) * ceil_div(sizes[2], kOutputs);
  const int64_t products =
      std::max(tiles, weights > kCachedWeights ? kTilesPerFetch : kTilesPerFetch / 3) * weights * kPositions / 2;
  const int64_t transforms =
      tiles * (round_up(conv.channels(), 32) * kPerChannel + round_up(conv.filters(), kLaneUnit) * kPerFilter);
  return products + transforms / kernels.int8.input_bytes <
         element_count(sizes) * weights * 9 * kernels.int8.input_bytes / 4;
}

}  // namespace

std::unique_ptr<Operation> make_winograd(const Kernels& kernels, const plan::Step& step, const plan::Convolution& conv,
                                         const plan::Binding& binding, const PackedFilters& filters, int threads) {
  const bool is_plain_3x3 = conv.taps(0) == 3 && conv.taps(1) == 3 && conv.stride == std::array{1, 1} &&
                            conv.dilation == std::array{1, 1} && conv.groups == 1 && !conv.is_depthwise &&
                            !is_planar(conv);
  if (kernels.winograd.gemm.tile == nullptr || !conv.is_integer() || !is_plain_3x3 ||
      !is_quicker(kernels, conv, binding))
    return nullptr;
  std::call_once(filters.transforming, [&] { filters.transformed = transform_filters(conv, kernels.winograd.gemm); });
  return filters.transformed ? std::make_unique<Winograd>(kernels, step, conv, binding, *filters.transformed, threads)
                             : nullptr;
}

}  // namespace octavo::cpu
