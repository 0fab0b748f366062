#pragma once

#include "engine/noise.h"
#include "engine/state.h"

namespace octavo::engine {

/// Gives the memory for an output, once its shape is known.
using Allocate = std::function<Tensor(int output, DType dtype, const Shape& shape)>;

/// One thread's scratch memory, with the runners for the stages and shapes that it has seen lately.
class Session {
 public:
  /// A stage, ready for one set of sizes.
  struct Bound {
    std::vector<Shape> input_shapes, output_shapes;
    std::shared_ptr<const CompiledPlan> plan;
    plan::Binding binding;
    std::unique_ptr<plan::Runner> runner;
    bool is_expected = false;
  };

  explicit Session(EngineState& engine) : engine_(engine), fault_(engine.backend->allocate_fault()) {}
  EngineState& engine() const { return engine_; }

  /// Valid until the next call.
  Bound& bind(lower::Place first, const std::vector<lower::Given>& given, const lower::Read& read);
  /// The first stage, as far as it goes without data.
  Bound& bind(const std::vector<Shape>& input_shapes);
  /// Does the work of a first run, short of running.
  void make_ready(Bound& bound, void* stream);
  /// Only enqueues the work. Host tensors must last until the stream has been waited for.
  void run(Bound& bound, const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs, void* stream);

  /// Memory on the device that goes back to the session when it is dropped.
  Tensor borrow(DType dtype, const Shape& shape);
  /// The tensor itself, or a copy once the stream is done.
  Tensor on_host(const Tensor& tensor, void* stream);
  void synchronize(void* stream);
  void* own_stream();
  /// Throws if a kernel has reported a fault since the last call.
  void check_faults();

  Noise noise;
  /// While set, each stage that runs adds the times of its steps.
  std::vector<StepTime>* profile = nullptr;
  std::size_t scratch_bytes() const { return scratch_.bytes; }

 private:
  struct Memory {
    std::shared_ptr<void> data;
    std::size_t bytes = 0;
  };

  /// Gives up the spare blocks if that is what it takes.
  std::shared_ptr<void> allocate(std::size_t bytes);
  Tensor usable_by_kernels(const Tensor& tensor, const std::string& name);

  EngineState& engine_;
  std::shared_ptr<int> fault_;
  std::shared_ptr<void> stream_;
  Memory scratch_;
  std::map<std::size_t, std::vector<std::shared_ptr<void>>> spare_;  // by size, a power of two
  std::map<lower::Place, std::list<Bound>> bound_;                   // most recently used first
  // Graphs of the caller's run these, and overwrite what was set up without our knowing.
  std::set<std::shared_ptr<const CompiledPlan>> captured_;
  const plan::Runner* set_up_for_ = nullptr;
  plan::Io io_;
};

std::vector<Shape> shapes_of(const std::vector<Tensor>& tensors);

}  // namespace octavo::engine
