#include "cpu/operation.h"
#include "ir/lone_team.h"

namespace octavo::cpu {
namespace {

class Routine final : public Operation {
 public:
  Routine(const plan::Step& step, const ir::Routine& routine, plan::Binding binding)
      : step_(step), routine_(routine), binding_(std::move(binding)) {}

  std::string_view kernel_name() const override { return "routine"; }
  int64_t workspace_bytes() const override { return 0; }

  void run(const RunState& state) const override {
    const auto address = [&](const plan::Access& access) {
      return state.buffers[access.buffer] + binding_(access.offset) * size_of(access.dtype);
    };
    routines::Job job = job_for(routine_, binding_.sizes);
    job.output = address(step_.store);
    std::ranges::transform(step_.loads, job.inputs, address);
    state.pool.for_each(binding_(routine_.tasks),
                        [&](int64_t task, int) { run_task(routine_, job, static_cast<int>(task)); });
  }

 private:
  const plan::Step& step_;
  const ir::Routine& routine_;
  plan::Binding binding_;
};

}  // namespace

std::unique_ptr<Operation> make_routine(const plan::Step& step, const ir::Routine& routine,
                                        const plan::Binding& binding) {
  return std::make_unique<Routine>(step, routine, binding);
}

}  // namespace octavo::cpu
