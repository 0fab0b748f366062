#include "cpu/backend.h"

#include <chrono>

#include "base/system.h"
#include "cpu/instruction_sets.h"
#include "cpu/operation.h"
#include "cpu/packed_filters.h"

namespace octavo::cpu {
namespace {

Tensor host_block(int64_t bytes) { return {DType::Float64, {ceil_div(bytes, 8)}}; }

class LoadedPlan final : public plan::LoadedPlan {
 public:
  LoadedPlan(const plan::Plan& plan, const Kernels& kernels, ThreadPool& pool)
      : plan(plan), kernels(kernels), pool(pool), filters(plan.steps.size()) {
    // In one block and in order, so that reading ahead runs on into the next layer.
    std::vector<int64_t> offsets = {0};
    for (int i = 0; i < count_of(filters); ++i) {
      if (const auto& conv = plan.steps[i].conv) filters[i] = std::make_unique<PackedFilters>(kernels, *conv);
      offsets.push_back(offsets.back() + (filters[i] ? filters[i]->bytes() : 0));
    }
    weights = host_block(offsets.back());
    pool.for_each(std::ssize(filters), [&](int64_t i, int) {
      if (const auto& conv = plan.steps[i].conv) filters[i]->fill(*conv, weights.data<char>() + offsets[i]);
    });
  }

  std::unique_ptr<plan::Runner> bind(const plan::Binding& binding, void* scratch, int* fault,
                                     bool compiled_only) override;

  const plan::Plan& plan;
  const Kernels& kernels;
  ThreadPool& pool;
  std::vector<std::unique_ptr<PackedFilters>> filters;  // by step
  Tensor weights;
};

class Runner final : public plan::Runner {
 public:
  Runner(const LoadedPlan& loaded, const plan::Binding& binding, char* scratch) : loaded_(loaded) {
    const plan::Plan& plan = loaded.plan;
    for (int i = 0; i < count_of(plan.buffers); ++i) {
      buffers_.push_back(binding.offsets[i] >= 0 ? scratch + binding.offsets[i]
                                                 : plan.buffers[i].constant.data<char>());
    }
    int64_t workspace_bytes = 0;
    for (int i = 0; i < count_of(plan.steps); ++i) {
      const plan::Step& step = plan.steps[i];
      if (binding(product(step.rows) * step.lanes) == 0) continue;
      auto operation = step.conv
                           ? make_convolution(loaded.kernels, step, binding, *loaded.filters[i], loaded.pool.size())
                           : make_loop(loaded.kernels, step, binding);
      workspace_bytes = std::max(workspace_bytes, operation->workspace_bytes());
      (step.is_setup ? setup_ : steps_).push_back({step, binding(step.multiply_adds()), std::move(operation)});
    }
    for (int worker = 0; worker < loaded.pool.size(); ++worker)
      workspaces_.push_back(zeros(DType::UInt8, {workspace_bytes}));
  }

  void set_up(void* /*stream*/) override {
    for (const Bound& bound : setup_) bound.operation->run(state());
  }

  void run(const plan::Io& io, void* /*stream*/) override {
    for (int i = 0; i < count_of(buffers_); ++i) {
      if (void* address = io.address(loaded_.plan.buffers[i])) buffers_[i] = static_cast<char*>(address);
    }
    for (const Bound& bound : steps_) bound.operation->run(state());
  }

  // Whole runs, so that each step finds the caches as it does in use.
  std::vector<StepTime> profile() override {
    using Clock = std::chrono::steady_clock;
    std::vector<StepTime> times;
    for (const Bound& bound : steps_) {
      times.push_back({bound.step.name, std::string(bound.operation->kernel_name()), INFINITY, bound.multiply_adds});
    }
    const auto deadline = Clock::now() + std::chrono::milliseconds(300);
    for (int round = 0; round < 100 && (round == 0 || Clock::now() < deadline); ++round) {
      for (int i = 0; i < count_of(steps_); ++i) {
        const auto start = Clock::now();
        steps_[i].operation->run(state());
        times[i].milliseconds =
            std::min(times[i].milliseconds, std::chrono::duration<double, std::milli>(Clock::now() - start).count());
      }
    }
    return times;
  }

 private:
  struct Bound {
    const plan::Step& step;
    int64_t multiply_adds;
    std::unique_ptr<Operation> operation;
  };

  RunState state() const { return {loaded_.pool, buffers_, workspaces_}; }

  const LoadedPlan& loaded_;
  Buffers buffers_;
  std::vector<Bound> setup_, steps_;
  std::vector<Tensor> workspaces_;
};

std::unique_ptr<plan::Runner> LoadedPlan::bind(const plan::Binding& binding, void* scratch, int* /*fault*/,
                                               bool /*compiled_only*/) {
  return std::make_unique<Runner>(*this, binding, static_cast<char*>(scratch));
}

class Backend final : public plan::Backend {
 public:
  Backend(const Kernels& kernels, int threads) : kernels_(kernels), pool_(threads) {}

  Device device() const override { return Device::cpu(); }
  std::string description() const override {
    return fmt::format("{}, {}, {} thread{}", processor_name(), kernels_.name, pool_.size(),
                       pool_.size() == 1 ? "" : "s");
  }
  plan::Options plan_options() const override { return {}; }

  std::unique_ptr<plan::LoadedPlan> load(const plan::Plan& plan) override {
    return std::make_unique<LoadedPlan>(plan, kernels_, pool_);
  }

  std::shared_ptr<void> allocate(std::size_t bytes) override {
    const auto block = std::make_shared<Tensor>(host_block(static_cast<int64_t>(bytes)));
    return {block, block->data()};
  }
  std::shared_ptr<int> allocate_fault() override { return std::make_shared<int>(); }
  void copy(const Tensor& to, const Tensor& from, void* /*stream*/) override {
    std::copy_n(from.data<char>(), from.bytes(), to.data<char>());
  }
  void synchronize(void* /*stream*/) override {}

 private:
  const Kernels& kernels_;
  ThreadPool pool_;
};

}  // namespace

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const Kernels* kernels : usable_kernels()) names.emplace_back(kernels->name);
  return names;
}

std::shared_ptr<plan::Backend> make_backend(int threads, std::string instruction_set) {
  if (instruction_set.empty()) instruction_set = environment("OCTAVO_CPU_KERNELS");
  for (const Kernels* kernels : usable_kernels()) {
    if (instruction_set.empty() || instruction_set == kernels->name)
      return std::make_shared<Backend>(*kernels, threads);
  }
  fail("OCTAVO_CPU_KERNELS is '{}', but this processor runs: {}", instruction_set, fmt::join(instruction_sets(), ", "));
}

}  // namespace octavo::cpu
