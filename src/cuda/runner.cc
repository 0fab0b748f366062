#include "cuda/runner.h"

namespace octavo::cuda {
namespace {

class Runner final : public plan::Runner {
 public:
  Runner(const DeviceContext& context, std::vector<BoundStep> steps, plan::Binding binding, bool overlap)
      : context_(context), binding_(std::move(binding)), overlap_(overlap) {
    for (BoundStep& bound : steps) (bound.steps[0].is_setup ? setup_ : steps_).push_back(std::move(bound));
  }

  void set_up(void* stream) override {
    const auto entered = context_.enter();
    for (BoundStep& bound : setup_) bound.launch.enqueue(stream, false);
  }

  void run(const plan::Io& io, void* stream) override {
    if (steps_.empty()) return;
    const auto entered = context_.enter();
    if (io != io_) point_at(io);
    int capturing = 0;
    check(driver().cuStreamIsCapturing(stream, &capturing), "checking the stream");
    // The caller's graph may be replayed after a run at another shape has overwritten what was set up.
    if (capturing != 0) set_up(stream);
    was_captured_ |= capturing != 0;
    // Sizes that depend on data may never come again, so only a second run makes a graph.
    if (!std::exchange(has_run_, true) || capturing != 0) {
      for (BoundStep& bound : steps_) bound.launch.enqueue(stream, overlap_ && &bound != steps_.data());
      return;
    }
    if (!graph_) {
      std::vector<Launch*> launches;
      for (BoundStep& bound : steps_) launches.push_back(&bound.launch);
      graph_.emplace(context_, launches, overlap_, order().prerequisites);
    }
    graph_->replay(stream);
  }

  bool was_captured() const override { return was_captured_; }

  std::vector<StepTime> profile() override {
    const auto entered = context_.enter();
    std::vector<StepTime> times;
    for (BoundStep& bound : steps_) {
      // The difference between two chains leaves out the cost of starting a graph.
      constexpr int kShort = 2, kLong = 12;
      const auto chain = [&](int length) {
        return Graph(context_, std::vector(length, &bound.launch), overlap_).milliseconds(context_);
      };
      times.push_back({bound.steps[0].name, bound.launch.tile().text(),
                       std::max(chain(kLong) - chain(kShort), 0.0) / (kLong - kShort), bound.multiply_adds});
    }
    return times;
  }

 private:
  plan::Order order() const {
    return {count_of(steps_), [&](int later, int earlier) {
              return std::ranges::any_of(steps_[later].steps, [&](const plan::Step& second) {
                return std::ranges::any_of(steps_[earlier].steps, [&](const plan::Step& first) {
                  return plan::reads_from(second, first) || binding_.overwrites(second, first);
                });
              });
            }};
  }

  void point_at(const plan::Io& io) {
    io_ = {};  // should an update fail
    for (int i = 0; i < count_of(steps_); ++i) {
      BoundStep& bound = steps_[i];
      for (const BoundStep::Open& open : bound.open)
        bound.launch.set_address(open.slot, static_cast<char*>(io.address(*open.buffer)) + open.offset);
      if (graph_ && !bound.open.empty()) graph_->update(i, bound.launch);
    }
    io_ = io;
  }

  const DeviceContext& context_;
  plan::Binding binding_;
  bool overlap_, has_run_ = false, was_captured_ = false;
  std::vector<BoundStep> setup_, steps_;
  plan::Io io_;
  std::optional<Graph> graph_;
};

}  // namespace

std::unique_ptr<plan::Runner> make_runner(const DeviceContext& context, std::vector<BoundStep> steps,
                                          const plan::Binding& binding, bool overlap) {
  return std::make_unique<Runner>(context, std::move(steps), binding, overlap);
}

}  // namespace octavo::cuda
