#include "engine/session.h"

namespace octavo::engine {
namespace {

constexpr std::size_t kMostShapes = 16;

bool overlap(const Tensor& a, const Tensor& b) {
  const auto start = [](const Tensor& tensor) { return reinterpret_cast<std::uintptr_t>(tensor.data()); };
  return a.device() == b.device() &&
         std::max(start(a), start(b)) < std::min(start(a) + a.bytes(), start(b) + b.bytes());
}

}  // namespace

std::vector<Shape> shapes_of(const std::vector<Tensor>& tensors) {
  std::vector<Shape> shapes;
  for (const Tensor& tensor : tensors) shapes.push_back(tensor.shape());
  return shapes;
}

Session::Bound& Session::bound_for(const std::vector<Shape>& input_shapes) {
  if (const auto known = std::ranges::find(bound_, input_shapes, &Bound::input_shapes); known != bound_.end()) {
    bound_.splice(bound_.begin(), bound_, known);
    return bound_.front();
  }
  auto [compiled, sizes] = engine_.plan_for(input_shapes);
  const plan::Binding binding(compiled->plan, std::move(sizes));
  std::vector<Shape> output_shapes;
  for (const ir::ValueId id : compiled->plan.graph.outputs)
    output_shapes.push_back(binding(compiled->plan.graph[id].shape));
  if (bound_.size() == kMostShapes) bound_.pop_back();
  return bound_.emplace_front(Bound{input_shapes, std::move(output_shapes), std::move(compiled), binding, nullptr});
}

const std::vector<Shape>& Session::output_shapes(const std::vector<Shape>& input_shapes) {
  return bound_for(input_shapes).output_shapes;
}

void Session::grow(Memory& memory, std::size_t bytes) {
  if (memory.data && memory.bytes >= bytes) return;
  memory = {};
  memory = {engine_.backend->allocate(bytes), bytes};
}

void Session::make_ready(Bound& bound, void* stream) {
  if (!bound.runner) {
    if (std::cmp_greater(bound.binding.scratch_bytes, scratch_.bytes)) {
      for (Bound& other : bound_) other.runner.reset();
    }
    set_up_for_ = nullptr;
    grow(scratch_, bound.binding.scratch_bytes);
    bound.runner = bound.plan->loaded->bind(bound.binding, scratch_.data.get(), engine_.expects(bound.input_shapes));
  }
  if (set_up_for_ != bound.runner.get()) bound.runner->set_up(stream);
  set_up_for_ = bound.runner.get();
}

// The tensor itself, or a stand-in for it on the device.
Tensor Session::usable_by_kernels(const Tensor& tensor, const std::string& name, std::size_t slot) {
  const Device device = engine_.backend->device();
  if (tensor.device().is_cuda() && tensor.device() != device) {
    fail("'{}' is on {}, but the engine runs on {}; move it, or load the engine there", name, tensor.device().name(),
         device.name());
  }
  if (tensor.data() == nullptr && tensor.elements() > 0) fail("'{}' has no memory", name);
  const std::uintptr_t alignment = device.is_cuda() ? 16 : size_of(tensor.dtype());
  if (tensor.device() == device && reinterpret_cast<std::uintptr_t>(tensor.data()) % alignment == 0) return tensor;
  staging_.resize(engine_.inputs.size() + engine_.outputs.size());
  grow(staging_[slot], tensor.bytes());
  return {tensor.dtype(), tensor.shape(), staging_[slot].data.get(), device};
}

void Session::run(const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs, void* stream) {
  Bound& bound = bound_for(shapes_of(inputs));
  plan::Backend& backend = *engine_.backend;
  std::vector<Tensor> results;
  io_.outputs.clear();
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const TensorInfo& info = engine_.outputs[i];
    if (outputs[i].dtype() != info.dtype || outputs[i].shape() != bound.output_shapes[i]) {
      fail("output '{}' must be {} {}, but is {} {}", info.name, name_of(info.dtype),
           format_shape(bound.output_shapes[i]), name_of(outputs[i].dtype()), format_shape(outputs[i].shape()));
    }
    const auto overlaps = [&](const Tensor& other) { return overlap(other, outputs[i]); };
    if (std::ranges::any_of(inputs, overlaps) || std::ranges::any_of(std::span(outputs).first(i), overlaps)) {
      fail("output '{}' shares memory with another input or output; give it its own", info.name);
    }
    io_.outputs.push_back(results.emplace_back(usable_by_kernels(outputs[i], info.name, inputs.size() + i)).data());
  }
  io_.inputs.clear();
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Tensor usable = usable_by_kernels(inputs[i], engine_.inputs[i].name, i);
    if (usable.data() != inputs[i].data()) backend.copy(usable, inputs[i], stream);
    io_.inputs.push_back(usable.data());
  }

  make_ready(bound, stream);
  bound.runner->run(io_, stream);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (results[i].data() != outputs[i].data()) backend.copy(outputs[i], results[i], stream);
  }
  const auto on_host = [](const Tensor& tensor) { return !tensor.device().is_cuda(); };
  if (std::ranges::any_of(inputs, on_host) || std::ranges::any_of(outputs, on_host)) backend.synchronize(stream);
}

std::vector<StepTime> Session::profile() { return bound_.front().runner->profile(io_); }

}  // namespace octavo::engine
