// The operator of python/octavo/torch/_operator.py, for programs without Python.
#include "octavo_torch.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <torch/csrc/jit/serialization/import.h>
#include <torch/library.h>

#include <mutex>
#include <thread>

#include "octavo/octavo.h"

// In libtorch_cuda. Its C interface needs no CUDA headers.
extern "C" [[gnu::weak]] std::int32_t aoti_torch_get_current_cuda_stream(std::int32_t device, void** stream);

namespace octavo {
namespace {

// By DType.
constexpr std::array kTypes = {at::kFloat, at::kDouble, at::kChar, at::kByte,  at::kInt,
                               at::kLong,  at::kBool,   at::kHalf, at::kShort, at::kUInt16};

at::ScalarType type_of(DType dtype) { return kTypes.at(static_cast<std::size_t>(dtype)); }

Device place_of(const at::Tensor& tensor) {
  TORCH_CHECK(tensor.is_cpu() || tensor.is_cuda(), "an input is on ", tensor.device(),
              "; move it to the CPU or an NVIDIA GPU");
  return tensor.is_cuda() ? Device::cuda(tensor.get_device()) : Device::cpu();
}

Tensor view_of(const at::Tensor& tensor, const TensorInfo& info) {
  return {info.dtype, tensor.sizes().vec(), tensor.data_ptr(), place_of(tensor), std::make_shared<at::Tensor>(tensor)};
}

class Runner {
 public:
  Runner(const at::Tensor& bytes, Device device)
      : bytes_(bytes.storage().getWeakStorageImpl()), engine_(opened(bytes.cpu(), device)) {}

  bool is_orphaned() const { return bytes_.expired(); }

  std::vector<at::Tensor> run(at::TensorList given, const at::TensorOptions& place) {
    TORCH_CHECK(given.size() == engine_.inputs().size(), "the engine takes ", engine_.inputs().size(), " inputs");
    Tensors inputs, views;
    Shapes shapes;
    for (const TensorInfo& info : engine_.inputs()) {
      const at::Tensor& x = given[inputs.size()];
      const at::ScalarType type = type_of(info.dtype);
      TORCH_CHECK(
          x.scalar_type() == type || (!at::isFloatingType(type) && at::promoteTypes(x.scalar_type(), type) == type),
          "input '", info.name, "' is ", x.scalar_type(), ", but was compiled as ", type, "; convert it");
      shapes[info.name] = (inputs[info.name] = view_of(x.to(type).contiguous(), info)).shape();
    }
    void* stream = nullptr;
    if (place.device().is_cuda() && aoti_torch_get_current_cuda_stream != nullptr)
      aoti_torch_get_current_cuda_stream(place.device().index(), &stream);

    Context& context = context_for(stream);
    try {
      shapes = context.output_shapes(shapes);
    } catch (const Error&) {
      context.synchronize(stream);
      return run_and_wait(inputs, place);
    }
    std::vector<at::Tensor> outputs;
    for (const TensorInfo& info : engine_.outputs())
      views[info.name] =
          view_of(outputs.emplace_back(at::empty(shapes.at(info.name), place.dtype(type_of(info.dtype)))), info);
    context.run(inputs, views, stream);
    return outputs;
  }

 private:
  static Engine opened(const at::Tensor& bytes, Device device) {
    return deserialize({static_cast<const char*>(bytes.data_ptr()), bytes.nbytes()}, {device, 0, {}});
  }

  Context& context_for(void* stream) {
    const std::scoped_lock lock(mutex_);
    const std::pair key(std::this_thread::get_id(), stream);
    if (!contexts_.contains(key)) contexts_.emplace(key, engine_.context());
    return contexts_.at(key);
  }

  // For sizes that depend on data. It also reports inputs that do not fit.
  std::vector<at::Tensor> run_and_wait(const Tensors& inputs, const at::TensorOptions& place) const {
    const Tensors results = engine_.run(inputs);
    std::vector<at::Tensor> outputs;
    for (const TensorInfo& info : engine_.outputs()) {
      const Tensor& result = results.at(info.name);
      outputs.push_back(
          at::from_blob(result.data(), result.shape(), [result](void*) {}, place.dtype(type_of(info.dtype))));
    }
    return outputs;
  }

  c10::weak_intrusive_ptr<c10::StorageImpl> bytes_;
  Engine engine_;
  std::mutex mutex_;
  std::map<std::pair<std::thread::id, void*>, Context> contexts_;
};

std::shared_ptr<Runner> runner_for(const at::Tensor& bytes, const std::string& signature, Device device) {
  static std::mutex mutex;
  // Never destroyed, since CUDA may be gone by then.
  static auto& runners = *new std::map<std::pair<std::string, std::string>, std::shared_ptr<Runner>>;
  const std::scoped_lock lock(mutex);
  const std::pair key(signature, device.name());
  if (const auto found = runners.find(key); found != runners.end()) return found->second;
  std::erase_if(runners, [](const auto& entry) { return entry.second->is_orphaned(); });
  return runners.emplace(key, std::make_shared<Runner>(bytes, device)).first->second;
}

std::vector<at::Tensor> run(const at::Tensor& engine, const std::string& signature, at::TensorList inputs) {
  TORCH_CHECK(!inputs.empty(), "octavo::run needs an input");
  // PyTorch lets a scalar on the CPU join tensors anywhere.
  const at::Tensor& placed = *std::ranges::max_element(inputs, {}, [](const at::Tensor& x) { return x.dim() > 0; });
  return runner_for(engine, signature, place_of(placed))->run(inputs, placed.options());
}

}  // namespace

torch::jit::Module load_module(const std::string& path, std::optional<c10::Device> device) {
  return torch::jit::load(path, device);
}

}  // namespace octavo

TORCH_LIBRARY(octavo, library) {
  library.def("run(Tensor engine, str signature, Tensor[] inputs) -> Tensor[]");
  library.impl("run", torch::dispatch(c10::DispatchKey::CompositeExplicitAutograd, &octavo::run));
  library.impl("run", torch::dispatch(c10::DispatchKey::Autograd, torch::CppFunction::makeFallthrough()));
}
