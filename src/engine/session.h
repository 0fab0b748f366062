#pragma once

#include "engine/state.h"

namespace octavo::engine {

/// One thread's scratch memory, with the runners for the shapes it has seen lately. Tensors are in declared order.
class Session {
 public:
  explicit Session(EngineState& engine) : engine_(engine) {}

  const std::vector<Shape>& output_shapes(const std::vector<Shape>& input_shapes);
  /// Does the work of a first run at these shapes, short of running.
  void prepare(const std::vector<Shape>& input_shapes) { make_ready(bound_for(input_shapes), nullptr); }
  void run(const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs, void* stream);
  /// Times the steps of the last run.
  std::vector<StepTime> profile();
  std::size_t scratch_bytes() const { return scratch_.bytes; }

 private:
  struct Bound {
    std::vector<Shape> input_shapes, output_shapes;
    std::shared_ptr<const CompiledPlan> plan;
    plan::Binding binding;
    std::unique_ptr<plan::Runner> runner;
  };

  struct Memory {
    std::shared_ptr<void> data;
    std::size_t bytes = 0;
  };

  Bound& bound_for(const std::vector<Shape>& input_shapes);
  void make_ready(Bound& bound, void* stream);
  void grow(Memory& memory, std::size_t bytes);
  Tensor usable_by_kernels(const Tensor& tensor, const std::string& name, std::size_t slot);

  EngineState& engine_;
  Memory scratch_;
  std::vector<Memory> staging_;  // by input, then by output
  std::list<Bound> bound_;       // most recently used first
  const plan::Runner* set_up_for_ = nullptr;
  plan::Io io_;
};

std::vector<Shape> shapes_of(const std::vector<Tensor>& tensors);

}  // namespace octavo::engine
