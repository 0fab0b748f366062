// One plan bound on one backend, with its memory open to inspection.
#pragma once

#include "engine/file.h"
#include "engine/inputs.h"
#include "engine/session.h"
#include "ir/faults.h"

namespace octavo::tools {

inline plan::Plan only_stage(const engine::EngineFile& file, const std::vector<Tensor>& inputs,
                             const plan::Options& options) {
  engine::PlanCache plans(file, options);
  const auto stage = plans
                         .find(plans.start(), lower::as_given(model::inputs_of(file.model), engine::shapes_of(inputs)),
                               [&](int i) { return inputs[i]; })
                         .first;
  if (!stage->is_last) fail("the model has several stages");
  return stage->plan;
}

class Harness {
 public:
  Harness(const engine::EngineFile& file, const Tensors& given, plan::Backend& backend)
      : inputs(engine::in_order(model::inputs_of(file.model), given)),
        plan(only_stage(file, inputs, backend.plan_options())),
        binding(plan,
                plan.graph.match(engine::shapes_of(inputs), [&](int i) { return inputs[i]; }).value_or(ir::Sizes()),
                /*reuse=*/false),
        backend_(backend),
        loaded_(backend.load(plan)),
        scratch_(backend.allocate(binding.scratch_bytes)),
        fault_(backend.allocate_fault()) {
    for (const Tensor& input : inputs) backend.copy(add_io(io_.inputs, input.dtype(), input.shape()), input, nullptr);
    for (const ir::ValueId id : plan.graph.outputs)
      outputs_.push_back(add_io(io_.outputs, plan.graph[id].dtype, binding(plan.graph[id].shape)));
  }

  /// Binds afresh, so a GPU chooses its tiles again, and runs over poisoned outputs.
  std::vector<Tensor> run() {
    for (const Tensor& output : outputs_) {
      const Tensor poison(output.dtype(), output.shape());
      std::fill_n(poison.data<char>(), poison.bytes(), 0x55);
      backend_.copy(output, poison, nullptr);
    }
    const auto runner = loaded_->bind(binding, scratch_.get(), fault_.get(), false);
    runner->set_up(nullptr);
    runner->run(io_, nullptr);
    std::vector<Tensor> results;
    for (const Tensor& output : outputs_) results.push_back(to_host(output));
    if (*fault_ != 0) ir::raise_fault(*fault_);
    return results;
  }

  /// A copy of a whole buffer.
  Tensor buffer(int index) const {
    const plan::Buffer& buffer = plan.buffers[index];
    if (buffer.kind == plan::Buffer::Kind::Constant) return buffer.constant;
    const int64_t offset = binding.offsets[index];
    void* address = offset >= 0 ? static_cast<char*>(scratch_.get()) + offset : io_.address(buffer);
    return address == nullptr ? Tensor()
                              : to_host({buffer.dtype, {binding(buffer.elements)}, address, backend_.device()});
  }

  const std::vector<Tensor> inputs;
  const plan::Plan plan;
  const plan::Binding binding;

 private:
  Tensor add_io(std::vector<void*>& addresses, DType dtype, const Shape& shape) {
    const auto& memory = io_memory_.emplace_back(backend_.allocate(element_count(shape) * size_of(dtype)));
    return {dtype, shape, addresses.emplace_back(memory.get()), backend_.device()};
  }

  Tensor to_host(const Tensor& tensor) const {
    Tensor host(tensor.dtype(), tensor.shape());
    backend_.copy(host, tensor, nullptr);
    backend_.synchronize(nullptr);
    return host;
  }

  plan::Backend& backend_;
  std::unique_ptr<plan::LoadedPlan> loaded_;
  std::shared_ptr<void> scratch_;
  std::shared_ptr<int> fault_;
  std::vector<std::shared_ptr<void>> io_memory_;
  std::vector<Tensor> outputs_;
  plan::Io io_;
};

inline bool same_bytes(const std::vector<Tensor>& a, const std::vector<Tensor>& b) {
  return std::ranges::equal(a, b, {}, bytes_of, bytes_of);
}

}  // namespace octavo::tools
