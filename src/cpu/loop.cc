#include "cpu/operation.h"

namespace octavo::cpu {
namespace {

// A few such blocks fit the first-level cache.
constexpr int kBlockElements = 2048;
// Enough work to hide the cost of handing out a task.
constexpr int64_t kTaskElements = 32768;

// Taps whose addresses are worked out at a time.
constexpr int kPoolTaps = 512;

// Whether it only moves whole rows of a tensor, or takes their maximum. That needs no block.
bool is_pool_or_copy(const plan::Step& step) {
  const ir::Program& program = step.term ? *step.term : step.body;
  const ir::Program::Line& last = program.lines.back();
  if (last.op != ir::Op::Load ||
      (step.term && (step.combine != ir::Op::Max || step.body.lines.back().op != ir::Op::Accumulator)))
    return false;
  const plan::Access& source = step.loads[last.slot];
  return source.dtype == step.store.dtype && (is_byte(source.dtype) || source.dtype == DType::Float32) &&
         source.strides[step.lane_axis()] == 1 && step.store.strides[step.lane_axis()] == 1 &&
         !step.has_row_reductions() &&
         (last.arguments.empty() || !plan::variations(step, program)[last.arguments[0]].by_lane);
}

class Pool final : public Operation {
 public:
  Pool(const Kernels& kernels, const plan::Step& step, const plan::Binding& binding)
      : kernels_(kernels),
        dtype_(step.store.dtype),
        rows_(binding(product(step.rows))),
        lanes_(static_cast<int>(binding(step.lanes))),
        window_(static_cast<int>(binding(product(step.window)))),
        source_(kernels, step, step.term ? *step.term : step.body, binding, {kPoolTaps, kLaneUnit}, workspace_),
        result_(kernels, step, step.body, binding, {kPoolTaps, kLaneUnit}, workspace_) {}

  std::string_view kernel_name() const override { return window_ > 1 ? "pool" : "copy"; }

  void run(const RunState& state) const override {
    const int64_t task_rows = ceil_div(4 * kTaskElements, int64_t{window_} * lanes_), at_once = kPoolTaps / window_;
    state.pool.for_each(ceil_div(rows_, task_rows), [&](int64_t task, int worker) {
      // Indices do not vary by lane, so a few lanes stand for all.
      const Cursor at{state.buffers, state.workspaces[worker].data<char>(), 0, std::min(lanes_, kLaneUnit)};
      source_.begin(at);
      for (int64_t row = task * task_rows, end = std::min(rows_, row + task_rows); row < end; row += at_once) {
        const int count = static_cast<int>(std::min(at_once, end - row));
        kernels_.max_pool(dtype_, result_.destination(at, row, count),
                          source_.locate(at, row * window_, count * window_), count, window_, lanes_);
      }
    });
  }

 private:
  const Kernels& kernels_;
  DType dtype_;
  int64_t rows_;
  int lanes_, window_;
  BlockProgram source_, result_;
};

BlockShape block_shape(int64_t positions, int64_t lanes, bool whole_rows) {
  const int64_t width =
      whole_rows ? lanes : std::min<int64_t>(lanes, positions >= 4 ? kBlockElements / 4 : kBlockElements);
  const int64_t rows = lanes == 1 ? kBlockElements / 8 : kBlockElements / round_up(width, kLaneUnit);
  return {static_cast<int>(std::max<int64_t>(std::min(rows, positions), 1)), static_cast<int>(width)};
}

class Loop final : public Operation {
 public:
  Loop(const Kernels& kernels, const plan::Step& step, const plan::Binding& binding)
      : rows_(binding(product(step.rows))),
        lanes_(binding(step.lanes)),
        window_(binding(product(step.window))),
        ways_(step.ways),
        shape_(block_shape(rows_ * std::max<int64_t>(window_, 1), lanes_, step.has_row_reductions())),
        body_(kernels, step, step.body, binding, shape_, workspace_) {
    if (!step.term) return;
    term_.emplace(kernels, step, *step.term, binding, shape_, workspace_);
    sum_type_ = step.term->type();
    identity_ = identity_of(step.combine, sum_type_);
    fold_ = kernels.fold(step.combine, sum_type_);
    partials_ =
        workspace_.take(ways_ * round_up(int64_t{shape_.rows} * shape_.pitch(), kLaneUnit) * size_of(sum_type_));
  }

  std::string_view kernel_name() const override { return term_ ? "reduce" : "map"; }

  void run(const RunState& state) const override {
    const int64_t task_rows = ceil_div(kTaskElements, std::max<int64_t>(window_, 1) * shape_.lanes);
    const int64_t lane_blocks = ceil_div(lanes_, shape_.lanes);
    state.pool.for_each(ceil_div(rows_, task_rows) * lane_blocks, [&](int64_t task, int worker) {
      const int64_t first_lane = task % lane_blocks * shape_.lanes, first_row = task / lane_blocks * task_rows;
      const Cursor at{state.buffers, state.workspaces[worker].data<char>(), static_cast<int>(first_lane),
                      static_cast<int>(std::min<int64_t>(shape_.lanes, lanes_ - first_lane))};
      body_.begin(at);
      if (term_ && window_ > 0) term_->begin(at);
      for (int64_t row = first_row, end = std::min(rows_, first_row + task_rows); row < end; row += shape_.rows) {
        const int count = static_cast<int>(std::min<int64_t>(shape_.rows, end - row));
        body_.store(at, row, count, term_ ? reduce(*term_, at, row, count) : Rows{});
      }
    });
  }

 private:
  // The partial results lie as [way][row][lane].
  Rows reduce(const BlockProgram& term, const Cursor& at, int64_t first_row, int rows) const {
    const int pitch = shape_.pitch(), per_way = static_cast<int>(round_up(int64_t{rows} * pitch, kLaneUnit));
    const int64_t bytes = size_of(sum_type_);
    char* partials = at.workspace + partials_;
    ir::visit_compute_type(sum_type_, [&]<class T>(T) {
      std::fill_n(reinterpret_cast<T*>(partials), ways_ * per_way, identity_.as<T>());
    });

    int64_t row = 0, position = 0;
    for (int64_t done = 0, total = rows * window_; done < total; done += shape_.rows) {
      const int count = static_cast<int>(std::min<int64_t>(shape_.rows, total - done));
      const Rows terms = term.evaluate(at, first_row * window_ + done, count);
      for (int used = 0; used < count;) {
        const int run = static_cast<int>(std::min<int64_t>(count - used, window_ - position));
        fold_({partials + row * pitch * bytes, per_way}, static_cast<int>(position & (ways_ - 1)), ways_,
              {static_cast<char*>(terms.data) + used * bytes * terms.pitch, terms.pitch}, run, at.lanes);
        used += run;
        position += run;
        if (position == window_) std::tie(row, position) = std::pair(row + 1, 0);
      }
    }
    for (int half = ways_ / 2; half > 0; half /= 2) {
      fold_({partials, per_way}, 0, half, {partials + half * bytes * per_way, per_way}, half, per_way);
    }
    return {partials, pitch};
  }

  int64_t rows_, lanes_, window_;
  int ways_;
  BlockShape shape_;
  BlockProgram body_;
  std::optional<BlockProgram> term_;
  DType sum_type_ = DType::Float32;
  ir::Scalar identity_;
  Fold fold_ = nullptr;
  int64_t partials_ = 0;
};

}  // namespace

std::unique_ptr<Operation> make_loop(const Kernels& kernels, const plan::Step& step, const plan::Binding& binding) {
  if (step.term && is_tally(step.combine)) return make_tally(kernels, step, *step.term, binding);
  if (step.combine == ir::Op::Dot) return make_product(kernels, step, binding);
  if (step.routine) return make_routine(step, *step.routine, binding);
  if (const int64_t window = binding(product(step.window));
      is_pool_or_copy(step) && window > 0 && window <= kPoolTaps && !step.rows.empty())
    return std::make_unique<Pool>(kernels, step, binding);
  return std::make_unique<Loop>(kernels, step, binding);
}

}  // namespace octavo::cpu
