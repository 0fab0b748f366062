// Convolution as a GEMM whose rows are pointers into an NHWC image. A task is a patch of pixels and a range of filters.
#include "cpu/operation.h"
#include "cpu/patches.h"

namespace octavo::cpu {
namespace {

// The sums of one block stay in the first-level cache for its epilogue.
constexpr int kBlockRows = kRowUnit, kBlockColumns = 64;
// The weights of one pass over the depth, and a task's pixels and results, stay in the second-level cache.
constexpr int64_t kPassBytes = 64 << 10, kTaskBytes = 128 << 10;
// Smaller weights arrive soon enough by themselves.
constexpr int64_t kStreamedBytes = 96 << 10;
// Less work than this is not worth handing to another thread.
constexpr int64_t kLeastProducts = 1 << 19;

struct Split {
  int64_t patches, ranges;
};

Split split_work(const plan::Step& step, const plan::Convolution& conv, const PackedFilters& filters, int64_t rows,
                 int threads) {
  const int64_t read = filters.gemm.step_unit > 1
                           ? filters.steps * 4
                           : int64_t{conv.all_channels()} * filters.gemm.input_bytes * conv.stride[0] * conv.stride[1];
  const int64_t row_bytes = read + std::min(conv.filters(), 4 * kBlockColumns) * size_of(step.store.dtype) + 8;
  Split split{ceil_div(rows, std::max<int64_t>(kTaskBytes / row_bytes, 2 * kRowUnit + 16)), 1};
  const int64_t blocks = ceil_div(conv.filters(), kBlockColumns),
                products = rows * filters.columns * (filters.steps + 8) * 4;
  const int64_t wanted =
      threads == 1 ? 1 : std::min<int64_t>(threads * (threads > 4 ? 2 : 4), products / kLeastProducts);
  // Each task reads its pixels and its weights, so the larger of the two is cut.
  while (split.patches * split.ranges < wanted) {
    const bool cuts_columns = 2 * split.ranges <= blocks && !conv.is_depthwise &&
                              conv.filters() / split.ranges * conv.taps(0) >= rows / split.patches;
    (cuts_columns ? split.ranges : split.patches) *= 2;
  }
  return split;
}

class Convolution final : public Operation {
 public:
  Convolution(const Kernels& kernels, const plan::Step& step, const plan::Convolution& conv,
              const plan::Binding& binding, const PackedFilters& filters, Split split)
      : kernels_(kernels),
        conv_(conv),
        filters_(filters),
        gemm_(filters.gemm),
        patches_(kernels, conv, filters, binding, split.patches),
        ranges_(split.ranges),
        sums_pitch_(static_cast<int>(std::min<int64_t>(round_up(conv.filters(), kLaneUnit), kBlockColumns))),
        block_rows_(kBlockRows * (kBlockColumns / sums_pitch_)),
        // An odd number of cache lines spreads the rows over the cache's sets.
        gathered_pitch_(gemm_.step_unit > 1 ? static_cast<int>(filters.steps * 4) | 64 : 0),
        sums_(workspace_.take(int64_t{block_rows_} * sums_pitch_ * 4)),
        rows_(workspace_.take(int64_t{2} * padded_rows() * sizeof(char*))),
        staging_(workspace_.take(patches_.staging_bytes() + 64)),
        gathered_(workspace_.take(padded_rows() * gathered_pitch_ + 64)),
        epilogue_(kernels, step, step.body, binding, {block_rows_, sums_pitch_}, workspace_) {
    list_segments();
    plan_passes(gathered_pitch_ == 0 ? segments_ : std::vector{Segment{0, static_cast<int>(filters.steps)}});
  }

  std::string_view kernel_name() const override {
    if (conv_.is_depthwise) return conv_.is_integer() ? "depthwise int8" : "depthwise fp32";
    return conv_.is_integer() ? "gemm int8" : "gemm fp32";
  }

  void run(const RunState& state) const override {
    state.pool.for_each(patches_.count() * ranges_, [&](int64_t task, int worker) {
      const int64_t blocks = ceil_div(conv_.filters(), kBlockColumns), range = task % ranges_;
      run_task(state.buffers, state.workspaces[worker].data<char>(), patches_[task / ranges_], blocks * range / ranges_,
               blocks * (range + 1) / ranges_);
    });
  }

 private:
  struct Pass {
    int64_t first_step = 0, steps = 0;
    std::vector<Segment> segments;
  };

  int64_t padded_rows() const { return round_up(patches_.most_rows(), gemm_.tile_rows); }

  void list_segments() {
    const int64_t taps = int64_t{conv_.taps(0)} * conv_.taps(1);
    for (int64_t tap = 0; tap < taps; tap += filters_.taps_per_run)
      segments_.push_back({patches_.tap_offset(tap), filters_.run_steps});
    if (conv_.is_depthwise) segments_.resize(filters_.steps * 4 / gemm_.input_bytes);
  }

  void plan_passes(const std::vector<Segment>& segments) {
    if (conv_.is_depthwise) {
      passes_ = {{0, filters_.steps, segments}};
      return;
    }
    const int64_t passes = ceil_div(filters_.steps * filters_.panel_width * 4, kPassBytes);
    const int64_t most = round_up(ceil_div(filters_.steps, passes), gemm_.step_unit);
    int64_t step = 0;
    for (Segment rest : segments) {
      while (rest.steps > 0) {
        if (step % most == 0) passes_.push_back({step, 0, {}});
        const int steps = static_cast<int>(std::min<int64_t>(rest.steps, most - step % most));
        passes_.back().segments.push_back({rest.offset, steps});
        passes_.back().steps += steps;
        rest = {rest.offset + 4 * steps, rest.steps - steps};
        step += steps;
      }
    }
  }

  void run_task(const Buffers& buffers, char* workspace, const Patch& patch, int64_t first_block,
                int64_t end_block) const {
    const auto** rows = reinterpret_cast<const char**>(workspace + rows_);
    const int count = patch.rows();
    patches_.locate(patch, buffers[conv_.pixels.buffer], workspace + staging_, rows);
    std::fill(rows + count, rows + round_up(count, gemm_.tile_rows), rows[0]);
    if (gathered_pitch_ != 0) {
      for (int64_t row = 0; row < padded_rows(); ++row)
        rows[padded_rows() + row] = workspace + gathered_ + row * gathered_pitch_;
      if (conv_.groups == 1) gather(rows, count, 0, workspace);
      gemm_.claim_tiles(true);
    }
    for (int64_t block = first_block; block < end_block; ++block) {
      const int column = static_cast<int>(block) * kBlockColumns;
      const Cursor at{buffers, workspace, column, std::min(kBlockColumns, conv_.filters() - column)};
      epilogue_.begin(at);
      // Each row asks for its share of the next block's weights.
      const int64_t block_bytes = filters_.steps * kBlockColumns * 4,
                    share = filters_.bytes() > kStreamedBytes ? block_bytes / count + 1 : 0;
      for (int done = 0; done < count;) {
        const int now = static_cast<int>(std::min<int64_t>(
            round_up(ceil_div(count - done, ceil_div(count - done, block_rows_)), gemm_.tile_rows), count - done));
        multiply(rows + done, now, at, (block + 1) * block_bytes + done * share, now * share);
        epilogue_.store(at, patches_.first_row(patch) + done, now, {workspace + sums_, sums_pitch_});
        done += now;
      }
    }
    if (gathered_pitch_ != 0) gemm_.claim_tiles(false);
  }

  void gather(const char* const* rows, int count, int offset, char* workspace) const {
    const int64_t first = rows - reinterpret_cast<const char**>(workspace + rows_);
    kernels_.gather(
        workspace + gathered_ + first * gathered_pitch_, gathered_pitch_,
        {rows, count, offset, segments_.data(), count_of(segments_), nullptr, nullptr, 0, nullptr, 0, nullptr, 0});
  }

  void multiply(const char* const* rows, int count, const Cursor& at, int64_t next_weights, int64_t next_bytes) const {
    const char* const panels = filters_.panels;
    for (int column = 0; column < at.lanes; column += filters_.panel_width) {
      const int64_t first = at.first_lane + column,
                    width = std::min<int64_t>(filters_.panel_width, filters_.columns - first);
      int offset = static_cast<int>(conv_.is_depthwise ? first
                                    : conv_.groups > 1 ? first / conv_.group_filters() * conv_.channels()
                                                       : 0) *
                   gemm_.input_bytes;
      if (gathered_pitch_ != 0 && conv_.groups > 1) gather(rows, count, std::exchange(offset, 0), at.workspace);
      int* const sums = reinterpret_cast<int*>(at.workspace + sums_) + column;
      for (const Pass& pass : passes_) {
        const bool starts = pass.first_step == 0;
        const int64_t part = next_bytes * width * pass.steps / (kBlockColumns * filters_.steps);
        gemm_.tile({gathered_pitch_ != 0 ? rows + padded_rows() : rows, count, offset, pass.segments.data(),
                    count_of(pass.segments), panels + (first * filters_.steps + pass.first_step * width) * 4,
                    starts ? filters_.initial.data<int>() + first : sums, starts ? 0 : sums_pitch_, sums, sums_pitch_,
                    panels + std::exchange(next_weights, next_weights + part), static_cast<int>(part)},
                   static_cast<int>(width / gemm_.vector_columns));
      }
    }
  }

  const Kernels& kernels_;
  const plan::Convolution& conv_;
  const PackedFilters& filters_;
  const Gemm& gemm_;
  Patches patches_;
  int64_t ranges_;
  int sums_pitch_, block_rows_;  // a narrow layer has more rows to a block
  int gathered_pitch_;           // 0 unless the GEMM needs its rows evenly spaced
  int64_t sums_, rows_, staging_, gathered_;
  BlockProgram epilogue_;
  std::vector<Segment> segments_;  // of a window
  std::vector<Pass> passes_;
};

}  // namespace

std::unique_ptr<Operation> make_convolution(const Kernels& kernels, const plan::Step& step,
                                            const plan::Binding& binding, const PackedFilters& filters, int threads) {
  if (!step.conv) fail("node '{}': internal error: it is not a convolution", step.name);
  if (auto quicker = make_winograd(kernels, step, *step.conv, binding, filters, threads)) return quicker;
  const Split split = split_work(step, *step.conv, filters, binding(product(step.rows)), threads);
  return std::make_unique<Convolution>(kernels, step, *step.conv, binding, filters, split);
}

}  // namespace octavo::cpu
