#include "engine/session.h"

#include <atomic>
#include <bit>

#include "ir/faults.h"

namespace octavo::engine {
namespace {

constexpr std::size_t kMostShapes = 16;

}  // namespace

std::vector<Shape> shapes_of(const std::vector<Tensor>& tensors) {
  std::vector<Shape> shapes;
  for (const Tensor& tensor : tensors) shapes.push_back(tensor.shape());
  return shapes;
}

Session::Bound& Session::bind(lower::Place first, const std::vector<lower::Given>& given, const lower::Read& read) {
  std::list<Bound>& known = bound_[first];
  const auto found = std::ranges::find_if(known, [&](const Bound& bound) {
    if (!std::ranges::equal(bound.input_shapes, given, {}, {}, &lower::Given::shape)) return false;
    const bool shapes_say_all =
        first == engine_.start() && bound.plan->is_last && bound.plan->plan.graph.read_inputs.empty();
    return shapes_say_all || bound.plan->match(given, read) == bound.binding.sizes;
  });
  if (found != known.end()) {
    known.splice(known.begin(), known, found);
    return known.front();
  }
  auto [compiled, sizes] = engine_.plan_for(first, given, read);
  Bound bound{{}, {}, compiled, {compiled->plan, std::move(sizes)}, nullptr};
  std::ranges::transform(given, std::back_inserter(bound.input_shapes), &lower::Given::shape);
  for (const ir::ValueId id : compiled->plan.graph.outputs)
    bound.output_shapes.push_back(bound.binding(compiled->plan.graph[id].shape));
  // Sizes that depend on data change from run to run, and are not worth new kernels.
  bound.is_expected = first != engine_.start() || engine_.expects(bound.input_shapes);
  if (known.size() == kMostShapes) known.pop_back();
  // Each plan holds a copy of the weights.
  std::set<const CompiledPlan*> recent = {compiled.get()};
  known.remove_if([&](const Bound& other) {
    if (recent.size() < engine_.most_plans(first)) recent.insert(other.plan.get());
    return !recent.contains(other.plan.get());
  });
  return known.emplace_front(std::move(bound));
}

Session::Bound& Session::bind(const std::vector<Shape>& input_shapes) {
  return bind(engine_.start(), lower::as_given(engine_.inputs, input_shapes), {});
}

void Session::make_ready(Bound& bound, void* stream) {
  if (!bound.runner) {
    if (const auto needed = static_cast<std::size_t>(bound.binding.scratch_bytes);
        !scratch_.data || needed > scratch_.bytes) {
      for (auto& [place, known] : bound_) {
        for (Bound& other : known) other.runner.reset();
      }
      scratch_ = {};
      scratch_ = {allocate(needed), needed};
    }
    set_up_for_ = nullptr;
    bound.runner = bound.plan->loaded->bind(bound.binding, scratch_.data.get(), fault_.get(), bound.is_expected);
  }
  if (std::exchange(set_up_for_, nullptr) != bound.runner.get() || !captured_.empty()) bound.runner->set_up(stream);
  set_up_for_ = bound.runner.get();
}

std::shared_ptr<void> Session::allocate(std::size_t bytes) {
  try {
    return engine_.backend->allocate(bytes);
  } catch (const Error&) {
    for (auto& [size, blocks] : spare_) blocks.clear();
    return engine_.backend->allocate(bytes);
  }
}

Tensor Session::borrow(DType dtype, const Shape& shape) {
  const std::size_t bytes = std::bit_ceil(static_cast<std::size_t>(element_count(shape) * size_of(dtype)) | 255);
  std::vector<std::shared_ptr<void>>& spare = spare_[bytes];
  if (spare.empty()) spare.push_back(allocate(bytes));
  const std::shared_ptr<void> block = std::move(spare.back());
  spare.pop_back();
  return {dtype, shape, block.get(), engine_.backend->device(), {nullptr, [block, &spare](void*) {
                                                                   spare.push_back(block);
                                                                 }}};
}

// The tensor itself, or a stand-in for it on the device.
Tensor Session::usable_by_kernels(const Tensor& tensor, const std::string& name) {
  const Device device = engine_.backend->device();
  if (tensor.device().is_cuda() && tensor.device() != device) {
    fail("'{}' is on {}, but the engine runs on {}; move it, or load the engine there", name, tensor.device().name(),
         device.name());
  }
  if (tensor.data() == nullptr && tensor.elements() > 0) fail("'{}' has no memory", name);
  const std::uintptr_t alignment = device.is_cuda() ? 16 : size_of(tensor.dtype());
  if (tensor.device() == device && reinterpret_cast<std::uintptr_t>(tensor.data()) % alignment == 0) return tensor;
  return borrow(tensor.dtype(), tensor.shape());
}

void Session::run(Bound& bound, const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs, void* stream) {
  plan::Backend& backend = *engine_.backend;
  std::vector<Tensor> usable;
  io_.outputs.clear();
  io_.inputs.clear();
  for (std::size_t i = 0; i < outputs.size(); ++i)
    io_.outputs.push_back(usable.emplace_back(usable_by_kernels(outputs[i], bound.plan->outputs[i])).data());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    io_.inputs.push_back(usable.emplace_back(usable_by_kernels(inputs[i], bound.plan->inputs[i])).data());
    if (usable.back().data() != inputs[i].data()) backend.copy(usable.back(), inputs[i], stream);
  }

  make_ready(bound, stream);
  bound.runner->run(io_, stream);
  if (bound.runner->was_captured()) captured_.insert(bound.plan);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (usable[i].data() != outputs[i].data()) backend.copy(outputs[i], usable[i], stream);
  }
  if (profile != nullptr) {
    synchronize(stream);
    std::ranges::move(bound.runner->profile(), std::back_inserter(*profile));
  }
  // In reverse, so that the next run borrows the same blocks for the same tensors.
  while (!usable.empty()) usable.pop_back();
}

Tensor Session::on_host(const Tensor& tensor, void* stream) {
  Tensor host = engine_.backend->on_host(tensor, stream);
  if (tensor.device().is_cuda()) check_faults();
  return host;
}

void Session::synchronize(void* stream) {
  engine_.backend->synchronize(stream);
  check_faults();
}

void* Session::own_stream() {
  if (!stream_) stream_ = engine_.backend->make_stream();
  return stream_.get();
}

void Session::check_faults() {
  if (const int code = std::atomic_ref(*fault_).exchange(0); code != 0) ir::raise_fault(code);
}

}  // namespace octavo::engine
