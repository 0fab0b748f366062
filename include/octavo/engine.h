#pragma once

#include <filesystem>
#include <functional>
#include <optional>

#include "octavo/tensor.h"

namespace octavo {

/// Receives one line of news at a time, such as which device was chosen.
using Log = std::function<void(const std::string& line)>;

/// The accuracy budget, in the measure of docs/accuracy.md.
inline constexpr double kDefaultMaxError = 0.15;

struct LoadOptions {
  /// By default the GPU if one is usable. An engine built for a GPU runs on the CPU only when this says so.
  std::optional<Device> device;
  /// CPU threads; 0 takes all that the process may use.
  int threads = 0;
  Log log;
  /// Ignores the GPU code that an engine holds, and compiles its kernels afresh.
  bool recompile = false;
};

/// The time that one step of the plan takes alone.
struct StepTime {
  std::string name;
  std::string kernel;
  double milliseconds = 0;
  std::int64_t multiply_adds = 0;
};

class EngineState;

/// Runs an engine on the caller's buffers. It owns the scratch memory, so each thread needs its own.
class OCTAVO_API Context {
 public:
  explicit Context(std::shared_ptr<EngineState> engine);
  Context(Context&&) noexcept;
  Context& operator=(Context&&) noexcept;
  ~Context();

  /// The shapes that the outputs have for inputs of these shapes. It is an error if they depend on the inputs' values.
  Shapes output_shapes(const Shapes& inputs);

  /// Fills `outputs`. With every tensor on the engine's GPU the work is only enqueued on `stream` (a cudaStream_t),
  /// and a warm call neither allocates nor waits. Host tensors are copied, and then the call waits, as it does for each
  /// size or branch that depends on data. An output has its exact shape, or is flat and large enough. Gives the shapes.
  Shapes run(const Tensors& inputs, const Tensors& outputs, void* stream = nullptr);

  /// Waits for the work that was enqueued on `stream`. A fault in it, such as an index out of range, is thrown here
  /// or by a later `run`.
  void synchronize(void* stream = nullptr);

  /// Times each step alone on these inputs.
  std::vector<StepTime> profile(const Tensors& inputs);

  /// Memory held for intermediate tensors.
  std::size_t scratch_bytes() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

/// A compiled model. Copies share it, and any number of threads may call it.
class OCTAVO_API Engine {
 public:
  explicit Engine(std::shared_ptr<EngineState> state) : state_(std::move(state)) {}

  const std::vector<TensorInfo>& inputs() const;
  const std::vector<TensorInfo>& outputs() const;
  /// The model's own metadata, such as class names.
  std::map<std::string, std::string> metadata() const;
  /// JSON: precision, samples, `int8_share`, and each layer's precision with the reason.
  std::string report() const;
  /// The input shapes that the engine expects most; empty if it is dynamic and has seen none.
  Shapes usual_shapes() const;
  /// The largest shape of each output over the profiles; empty if the inputs' sizes have no bound, or data decides it.
  Shapes largest_output_shapes() const;

  Device device() const;
  /// The processor's name and the kernels in use.
  std::string device_description() const;
  /// Unset memory on the engine's device.
  Tensor allocate(DType dtype, const Shape& shape) const;
  /// A copy on the engine's device, or on the host.
  Tensor to_device(const Tensor& tensor) const;
  Tensor to_host(const Tensor& tensor) const;

  /// Runs and waits. The outputs are on the GPU if an input is.
  Tensors run(const Tensors& inputs) const;
  /// Returns once the inputs have been read; the function that it gives waits for the outputs, which are on the host.
  /// On a GPU, starting the next batch before that overlaps copies with compute.
  std::function<Tensors()> start(const Tensors& inputs) const;
  /// Says so if a host input lies far from the range that it had in calibration; otherwise empty.
  std::string range_warning(const Tensors& given) const;
  Context context() const { return Context(state_); }

  /// The bytes of the engine file.
  std::string serialize() const;
  void save(const std::filesystem::path& path) const;
  /// Writes the model that the engine runs: Q/DQ ONNX if it is quantized. `is_signed` gives int8 with zero point 0, for
  /// TensorRT. Both exports for TensorRT refuse if calibration found them past `max_error`.
  void export_onnx(const std::filesystem::path& path, bool is_signed = false,
                   std::optional<double> max_error = kDefaultMaxError) const;
  /// Writes one scale per tensor of the original model. A different file at the path is kept as NAME.old.
  void export_tensorrt_cache(const std::filesystem::path& path,
                             std::optional<double> max_error = kDefaultMaxError) const;

 private:
  friend class Observer;
  std::shared_ptr<EngineState> state_;
};

OCTAVO_API Engine load(const std::filesystem::path& path, const LoadOptions& options = {});
OCTAVO_API Engine deserialize(std::string_view bytes, const LoadOptions& options = {});

}  // namespace octavo
