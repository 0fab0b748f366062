// The public Engine and Context.
#include "octavo/engine.h"

#include <future>

#include "engine/control_flow.h"
#include "engine/devices.h"
#include "engine/inputs.h"
#include "model/normalise.h"

namespace octavo {
namespace {

using engine::in_order;

std::vector<Tensor> typed_inputs(const EngineState& state, const Tensors& given) {
  std::vector<Tensor> inputs = in_order(state.inputs, given);
  for (int i = 0; i < count_of(inputs); ++i) inputs[i] = engine::with_declared_type(state.inputs[i], inputs[i]);
  return inputs;
}

Tensor allocate_on_device(const EngineState& state, DType dtype, const Shape& shape) {
  const std::shared_ptr<void> memory = state.backend->allocate(element_count(shape) * size_of(dtype));
  return {dtype, shape, memory.get(), state.backend->device(), memory};
}

bool is_on_gpu(const Tensor& tensor) { return tensor.device().is_cuda(); }

// Allocates the outputs beside the inputs, runs, and waits.
std::vector<Tensor> run_to_completion(engine::Session& session, const std::vector<Tensor>& inputs) {
  const auto allocate = [&](int, DType dtype, const Shape& shape) {
    return std::ranges::any_of(inputs, is_on_gpu) ? allocate_on_device(session.engine(), dtype, shape)
                                                  : Tensor(dtype, shape);
  };
  std::vector<Tensor> outputs = engine::run_model(session, inputs, allocate, nullptr);
  session.synchronize(nullptr);
  return outputs;
}

// The number of an output that shares memory with another tensor, or -1.
int overlapping_output(const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs) {
  struct Span {
    bool is_on_gpu;
    std::uintptr_t start, end;
    int output;
    auto operator<=>(const Span&) const = default;
  };
  std::vector<Span> spans;
  spans.reserve(inputs.size() + outputs.size());
  for (int i = -count_of(inputs); i < count_of(outputs); ++i) {
    const Tensor& tensor = i < 0 ? inputs[-1 - i] : outputs[i];
    const auto start = reinterpret_cast<std::uintptr_t>(tensor.data());
    if (tensor.bytes() > 0) spans.push_back({is_on_gpu(tensor), start, start + tensor.bytes(), std::max(i, -1)});
  }
  std::ranges::sort(spans);
  const Span* furthest = nullptr;
  for (const Span& span : spans) {
    const bool follows = furthest != nullptr && furthest->is_on_gpu == span.is_on_gpu;
    if (follows && span.start < furthest->end && std::max(span.output, furthest->output) >= 0)
      return std::max(span.output, furthest->output);
    if (!follows || span.end > furthest->end) furthest = &span;
  }
  return -1;
}

template <class T>
std::map<std::string, T> by_name(const std::vector<TensorInfo>& declared, const std::vector<T>& values) {
  std::map<std::string, T> named;
  for (int i = 0; i < count_of(declared); ++i) named[declared[i].name] = values[i];
  return named;
}

Tensor copied(const EngineState& state, Tensor to, const Tensor& from) {
  if (from.device().is_cuda() && from.device() != state.backend->device())
    fail("the tensor is on {}, which is not the engine's device", from.device().name());
  state.backend->copy(to, from, nullptr);
  state.backend->synchronize(nullptr);
  return to;
}

}  // namespace

class Context::State {
 public:
  explicit State(std::shared_ptr<EngineState> shared) : engine(std::move(shared)), session(*engine) {}
  std::shared_ptr<EngineState> engine;
  engine::Session session;
};

Context::Context(std::shared_ptr<EngineState> engine) : state_(std::make_unique<State>(std::move(engine))) {}
Context::Context(Context&&) noexcept = default;
Context& Context::operator=(Context&&) noexcept = default;
Context::~Context() = default;

Shapes Context::output_shapes(const Shapes& inputs) {
  const engine::Session::Bound& bound = state_->session.bind(in_order(state_->engine->inputs, inputs));
  if (!bound.plan->is_last)
    fail(
        "the outputs' shapes depend on the inputs' values; give flat buffers that are large enough, and `run` returns "
        "the shapes");
  return by_name(state_->engine->outputs, bound.output_shapes);
}

Shapes Context::run(const Tensors& given_inputs, const Tensors& given_outputs, void* stream) {
  const std::vector<TensorInfo>& declared = state_->engine->outputs;
  const std::vector<Tensor> inputs = typed_inputs(*state_->engine, given_inputs),
                            outputs = in_order(declared, given_outputs, "output");
  const auto lend = [&](int i, DType dtype, const Shape& shape) {
    const Tensor& output = outputs[i];
    const bool fits =
        output.shape() == shape || (output.shape().size() == 1 && output.elements() >= element_count(shape));
    if (output.dtype() != dtype || !fits) {
      fail("output '{}' must be {} {}, but is {} {}", declared[i].name, name_of(dtype), format_shape(shape),
           name_of(output.dtype()), format_shape(output.shape()));
    }
    return Tensor(dtype, shape, output.data(), output.device());
  };
  if (const int shared = overlapping_output(inputs, outputs); shared >= 0)
    fail("output '{}' shares memory with another input or output; give it its own", declared[shared].name);
  state_->session.check_faults();
  const std::vector<Tensor> results = engine::run_model(state_->session, inputs, lend, stream);
  if (!std::ranges::all_of(inputs, is_on_gpu) || !std::ranges::all_of(outputs, is_on_gpu)) synchronize(stream);
  return by_name(declared, engine::shapes_of(results));
}

void Context::synchronize(void* stream) { state_->session.synchronize(stream); }

std::vector<StepTime> Context::profile(const Tensors& inputs) {
  std::vector<StepTime> times;
  const std::unique_ptr<engine::Session, void (*)(engine::Session*)> timing(
      &state_->session, [](engine::Session* session) { session->profile = nullptr; });
  timing->profile = &times;
  run_to_completion(*timing, typed_inputs(*state_->engine, inputs));
  return times;
}

std::size_t Context::scratch_bytes() const { return state_->session.scratch_bytes(); }

const std::vector<TensorInfo>& Engine::inputs() const { return state_->inputs; }
const std::vector<TensorInfo>& Engine::outputs() const { return state_->outputs; }
std::map<std::string, std::string> Engine::metadata() const { return model::metadata_of(state_->file.model); }
std::string Engine::report() const { return to_text(state_->report()); }
Shapes Engine::usual_shapes() const { return state_->file.usual_shapes; }

Shapes Engine::largest_output_shapes() const {
  std::vector<Shapes> corners;
  for (const Profile& profile : state_->file.profiles)
    corners.push_back(engine::corner_of(profile, &ShapeRange::largest));
  if (std::ranges::all_of(inputs(), engine::is_fixed)) corners = {usual_shapes()};
  engine::Session measuring(*state_);
  Shapes largest;
  for (const Shapes& corner : corners) {
    const engine::Session::Bound& stage = measuring.bind(in_order(inputs(), corner));
    if (!stage.plan->is_last) return {};
    for (const auto& [name, shape] : by_name(outputs(), stage.output_shapes)) {
      Shape& bound = largest.try_emplace(name, shape).first->second;
      std::ranges::transform(bound, shape, bound.begin(), [](int64_t a, int64_t b) { return std::max(a, b); });
    }
  }
  return largest;
}

Device Engine::device() const { return state_->backend->device(); }
std::string Engine::device_description() const { return state_->backend->description(); }
Tensor Engine::allocate(DType dtype, const Shape& shape) const { return allocate_on_device(*state_, dtype, shape); }
Tensor Engine::to_device(const Tensor& tensor) const {
  return copied(*state_, allocate(tensor.dtype(), tensor.shape()), tensor);
}
Tensor Engine::to_host(const Tensor& tensor) const { return copied(*state_, {tensor.dtype(), tensor.shape()}, tensor); }

Tensors Engine::run(const Tensors& inputs) const {
  const std::vector<Tensor> typed = typed_inputs(*state_, inputs);
  std::unique_ptr<engine::Session> session = state_->borrow();
  const std::vector<Tensor> outputs = run_to_completion(*session, typed);
  state_->give_back(std::move(session));
  return by_name(state_->outputs, outputs);
}

std::function<Tensors()> Engine::start(const Tensors& inputs) const {
  if (!device().is_cuda()) return [outputs = run(inputs)] { return outputs; };
  // The tensors are the session's, so they go first.
  struct Started {
    std::shared_ptr<EngineState> engine;
    std::unique_ptr<engine::Session> session;
    std::vector<Tensor> tensors;
  };
  const auto started = std::make_shared<Started>(Started{state_, state_->borrow(), typed_inputs(*state_, inputs)});
  engine::Session& session = *started->session;
  if (std::ranges::any_of(started->tensors, is_on_gpu)) fail("an input is on the GPU already; use `run`, or a context");
  for (Tensor& input : started->tensors) {
    const Tensor on_host = std::exchange(input, session.borrow(input.dtype(), input.shape()));
    state_->backend->copy(input, on_host, session.own_stream());
  }
  session.synchronize(session.own_stream());
  const auto allocate = [&](int, DType dtype, const Shape& shape) { return session.borrow(dtype, shape); };
  started->tensors = engine::run_model(session, started->tensors, allocate, session.own_stream());
  // The result, or the fault, stays for later calls from any thread.
  const std::shared_future<Tensors> outputs = std::async(std::launch::deferred, [started] {
    engine::Session& running = *started->session;
    for (Tensor& output : started->tensors) output = running.on_host(output, running.own_stream());
    started->engine->give_back(std::move(started->session));
    return by_name(started->engine->outputs, started->tensors);
  });
  return [outputs] { return outputs.get(); };
}

std::string Engine::range_warning(const Tensors& given) const {
  const Json ranges = state_->file.report.value("input_ranges", Json::object());
  const std::vector<Tensor> tensors = in_order(inputs(), given);
  for (int i = 0; i < count_of(tensors); ++i) {
    if (!ranges.contains(inputs()[i].name) || tensors[i].device().is_cuda() || !is_float(inputs()[i].dtype)) continue;
    const double low = ranges[inputs()[i].name].at("min"), high = ranges[inputs()[i].name].at("max"), span = high - low;
    const auto [lowest, highest] = extremes_of(tensors[i]);
    // Constant inputs are warm-up runs or settings.
    if (span > 0 && lowest != highest &&
        (lowest < low - span || highest > high + span || highest - lowest < span / 16)) {
      return fmt::format(
          "input '{}' ranges from {:.4g} to {:.4g}, but was calibrated on {:.4g} to {:.4g}; check its preprocessing",
          inputs()[i].name, lowest, highest, low, high);
    }
  }
  return {};
}

std::string Engine::serialize() const { return engine::serialize(state_->file); }
void Engine::save(const fs::path& path) const { write_file(path, serialize()); }

Engine deserialize(std::string_view bytes, const LoadOptions& options) {
  engine::EngineFile file = engine::parse(bytes);
  // Such an engine may be a stranger's. The check has ONNX set up its tables, which takes longer than most loads.
  if (options.recompile) {
    std::erase_if(file.kernels, [](const auto& kernel) { return !cuda::is_choice(kernel.first); });
    model::check_normalised(file.model, lower::is_supported);
  }
  const Device device = engine::choose_device(options, &file);
  auto backend = engine::make_backend(device, options.threads, file.kernels);
  engine::log_device(options, *backend);
  const auto state = std::make_shared<EngineState>(std::move(file), std::move(backend));
  if (device.is_cuda() && !state->file.kernels.empty() && !cuda::problem_with_compiler().empty()) {
    // The stored kernels are all there is, so find out now whether they are this release's.
    std::unique_ptr<engine::Session> session = state->borrow();
    session->make_ready(session->bind(in_order(state->inputs, state->file.usual_shapes)), nullptr);
    state->give_back(std::move(session));
  }
  return Engine(state);
}

Engine load(const fs::path& path, const LoadOptions& options) {
  const std::string bytes = read_file(path);
  return within(path.string(), [&] { return deserialize(bytes, options); });
}

}  // namespace octavo
