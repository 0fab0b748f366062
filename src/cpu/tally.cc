#include "cpu/operation.h"

namespace octavo::cpu {
namespace {

// A task owns its channels, and their counts stay in cache while it walks the tensor.
class Tally final : public Operation {
 public:
  Tally(const Kernels& kernels, const plan::Step& step, const ir::Program& term, const plan::Binding& binding)
      : kernels_(kernels),
        step_(step),
        channels_(binding(step.lanes)),
        positions_(binding(product(step.window))),
        shape_{kMostTallyRows, static_cast<int>(std::min<int64_t>(channels_, kMostTallyLanes))},
        term_(kernels, step, term, binding, shape_, workspace_) {}

  std::string_view kernel_name() const override { return "tally"; }

  void run(const RunState& state) const override {
    auto* const extremes = reinterpret_cast<tally::Extremes*>(state.buffers[step_.store.buffer]);
    auto* const counts = reinterpret_cast<tally::Count*>(extremes + channels_);
    state.pool.for_each(ceil_div(channels_, shape_.lanes), [&](int64_t task, int worker) {
      const int first = static_cast<int>(task) * shape_.lanes;
      const Cursor at{state.buffers, state.workspaces[worker].data<char>(), first,
                      std::min(shape_.lanes, static_cast<int>(channels_) - first)};
      term_.begin(at);
      for (int64_t done = 0; done < positions_; done += shape_.rows) {
        const int rows = static_cast<int>(std::min<int64_t>(shape_.rows, positions_ - done));
        kernels_.tally(term_.evaluate(at, done, rows), rows, at.lanes, extremes + first,
                       step_.combine == ir::Op::Histogram ? counts + int64_t{first} * tally::kBins : nullptr);
      }
    });
  }

 private:
  const Kernels& kernels_;
  const plan::Step& step_;
  int64_t channels_, positions_;
  BlockShape shape_;
  BlockProgram term_;
};

}  // namespace

std::unique_ptr<Operation> make_tally(const Kernels& kernels, const plan::Step& step, const ir::Program& term,
                                      const plan::Binding& binding) {
  return std::make_unique<Tally>(kernels, step, term, binding);
}

}  // namespace octavo::cpu
