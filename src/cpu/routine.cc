#include "cpu/operation.h"
#include "ir/lone_team.h"

namespace octavo::cpu {
namespace {

class Routine final : public Operation {
 public:
  Routine(const plan::Step& step, const ir::Routine& routine, ir::Sizes sizes)
      : step_(step), routine_(routine), sizes_(std::move(sizes)) {}

  std::string_view kernel_name() const override { return "routine"; }

  void run(const RunState& state) const override {
    const auto address = [&](const plan::Access& access) {
      return state.buffers[access.buffer] + access.offset.evaluate(sizes_) * size_of(access.dtype);
    };
    routines::Job job = job_for(routine_, sizes_);
    job.output = address(step_.store);
    std::ranges::transform(step_.loads, job.inputs, address);
    state.pool.for_each(routine_.tasks.evaluate(sizes_),
                        [&](int64_t task, int) { run_task(routine_, job, static_cast<int>(task)); });
  }

 private:
  const plan::Step& step_;
  const ir::Routine& routine_;
  ir::Sizes sizes_;
};

}  // namespace

std::unique_ptr<Operation> make_routine(const plan::Step& step, const ir::Routine& routine,
                                        const plan::Binding& binding) {
  return std::make_unique<Routine>(step, routine, binding.sizes);
}

}  // namespace octavo::cpu
