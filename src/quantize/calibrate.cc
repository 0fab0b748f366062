#include "quantize/calibrate.h"

#include <cmath>

#include "engine/inputs.h"
#include "engine/session.h"
#include "quantize/observer.h"

namespace octavo::quantize {
namespace {

Tensor rows_of(const Tensor& batch, int64_t first, int64_t count) {
  Shape shape = batch.shape();
  const int64_t row_bytes = static_cast<int64_t>(batch.bytes()) / shape[0];
  shape[0] = count;
  return tensor_from_bytes(batch.dtype(), shape, bytes_of(batch).substr(first * row_bytes, count * row_bytes));
}

// -1 if the model leaves it open.
int64_t fixed_batch(const TensorInfo& info) { return info.shape.empty() ? -1 : info.shape[0]; }

class Calibration {
 public:
  Calibration(const onnx::ModelProto& model, std::shared_ptr<plan::Backend> backend, const CalibrationOptions& options)
      : model_(model), inputs_(model::inputs_of(model)), backend_(std::move(backend)), options_(options) {}

  bool is_full() const { return options_.max_samples > 0 && cache_.samples >= options_.max_samples; }

  void add(const Batch& batch) {
    place_ = batch.origin.empty() ? fmt::format("calibration batch {}", ++batches_) : batch.origin;
    within(place_, [&] { add_tensors(engine::in_order(inputs_, batch.tensors)); });
    if (options_.progress) options_.progress(cache_.samples);
  }

  Cache finish() {
    within(place_, [&] { run_waiting(); });
    if (cache_.samples == 0) fail("the calibration data has no samples");
    if (std::ranges::all_of(cache_.inputs,
                            [](const auto& input) { return input.second.lowest == 0 && input.second.highest == 0; })) {
      fail("every calibration input is all zeros; calibrate on real samples");
    }
    return std::move(cache_);
  }

 private:
  void add_tensors(std::vector<Tensor> tensors) {
    for (int i = 0; i < count_of(tensors); ++i) tensors[i] = conformed(inputs_[i], tensors[i]);
    if (!is_batch(tensors)) {
      ++cache_.samples;
      run(tensors);
      return;
    }
    const int64_t given = tensors[0].shape()[0], fixed = fixed_batch(inputs_[0]);
    const int64_t count = options_.max_samples > 0 ? std::min(given, options_.max_samples - cache_.samples) : given;
    cache_.samples += count;
    // A large array is run in parts, which bounds the memory for activations.
    const int64_t part =
        fixed > 0 ? 1 : std::max<int64_t>(kPartElements * given / std::max<int64_t>(tensors[0].elements(), 1), 1);
    for (int64_t first = 0; first < count; first += part) {
      std::vector<Tensor> rows;
      for (const Tensor& tensor : tensors) rows.push_back(rows_of(tensor, first, std::min(part, count - first)));
      if (fixed <= 0) {
        run(rows);
        continue;
      }
      if (!waiting_.empty() && engine::shapes_of(rows) != engine::shapes_of(waiting_[0])) run_waiting();
      waiting_.push_back(std::move(rows));
      if (std::ssize(waiting_) == fixed) run_waiting();
    }
  }

  // Whether the first axis of every input counts the same samples.
  bool is_batch(const std::vector<Tensor>& tensors) const {
    return !tensors.empty() && std::ranges::equal(tensors, inputs_, [&](const Tensor& tensor, const TensorInfo& info) {
      return !tensor.shape().empty() && tensor.shape()[0] == tensors[0].shape()[0] &&
             fixed_batch(info) == fixed_batch(inputs_[0]) && tensors[0].shape().size() > 1;
    });
  }

  Tensor conformed(const TensorInfo& info, Tensor tensor) const {
    if (tensor.device().is_cuda()) {
      if (tensor.device() != backend_->device())
        fail("input '{}' is on {}, but calibration runs on {}; move it there", info.name, tensor.device().name(),
             backend_->device().name());
      const Tensor host(tensor.dtype(), tensor.shape());
      backend_->copy(host, tensor, nullptr);
      backend_->synchronize(nullptr);
      tensor = host;
    }
    Shape shape = tensor.shape();
    if (!info.any_rank && shape.size() + 1 == info.shape.size()) shape.insert(shape.begin(), 1);
    TensorInfo any_batch = info;
    if (!any_batch.shape.empty()) any_batch.shape[0] = -1;
    engine::check_shape(any_batch, engine::fits(any_batch, shape) ? shape : tensor.shape());
    tensor = engine::with_declared_type(info, tensor.reshaped(shape));
    visit(tensor.dtype(), [&]<class T>(T) {
      for (const T value : elements_of<T>(tensor)) {
        check_finite(static_cast<double>(value), info.name);
      }
    });
    return tensor;
  }

  // A short batch is filled up with its own samples, which changes no range.
  void run_waiting() {
    if (waiting_.empty()) return;
    std::vector<Tensor> batch;
    for (int i = 0; i < count_of(inputs_); ++i) {
      Shape shape = waiting_[0][i].shape();
      shape[0] = inputs_[i].shape[0];
      char* next = batch.emplace_back(inputs_[i].dtype, shape).data<char>();
      for (int64_t row = 0; row < shape[0]; ++row)
        next = std::ranges::copy(bytes_of(waiting_[row % waiting_.size()][i]), next).out;
    }
    waiting_.clear();
    run(batch);
  }

  void run(const std::vector<Tensor>& tensors) {
    Tensors named;
    for (int i = 0; i < count_of(inputs_); ++i) {
      engine::check_shape(inputs_[i], tensors[i].shape());
      summarise(inputs_[i], named[inputs_[i].name] = tensors[i], is_batch(tensors));
    }
    if (!observer_) observer_.emplace(model_, engine::shapes_of(tensors), backend_);
    observer_->observe(named, cache_.ranges);
  }

  void summarise(const TensorInfo& info, const Tensor& tensor, bool is_batch) {
    Shape shape = tensor.shape();
    if (is_batch && fixed_batch(info) < 0) shape[0] = 1;
    if (tensor.elements() == 0) {
      cache_.inputs.try_emplace(info.name, InputSummary{shape});
      return;
    }
    const auto [lowest, highest] = visit(tensor.dtype(), [&]<class T>(T) {
      const auto [low, high] = std::ranges::minmax(elements_of<T>(tensor));
      return std::pair(static_cast<double>(low) + 0.0, static_cast<double>(high) + 0.0);  // without negative zeros
    });
    InputSummary& summary = cache_.inputs.try_emplace(info.name, InputSummary{shape, lowest, highest}).first->second;
    summary.lowest = std::min(summary.lowest, lowest);
    summary.highest = std::max(summary.highest, highest);
    if (std::pair(element_count(shape), shape) > std::pair(element_count(summary.shape), summary.shape))
      summary.shape = shape;
  }

  static constexpr int64_t kPartElements = 1 << 20;

  const onnx::ModelProto& model_;
  std::vector<TensorInfo> inputs_;
  std::shared_ptr<plan::Backend> backend_;
  const CalibrationOptions& options_;
  std::optional<Observer> observer_;
  std::vector<std::vector<Tensor>> waiting_;  // single samples for a model with a fixed batch
  int64_t batches_ = 0;
  std::string place_;
  Cache cache_;
};

}  // namespace

Cache calibrate(const onnx::ModelProto& model, const BatchSource& next, const std::shared_ptr<plan::Backend>& backend,
                const CalibrationOptions& options) {
  Calibration calibration(model, backend, options);
  while (!calibration.is_full()) {
    const std::optional<Batch> batch = next();
    if (!batch) break;
    calibration.add(*batch);
  }
  return calibration.finish();
}

}  // namespace octavo::quantize
