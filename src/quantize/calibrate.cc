#include "quantize/calibrate.h"

#include "engine/inputs.h"
#include "engine/session.h"
#include "quantize/observer.h"

namespace octavo::quantize {
namespace {

// One tensor per input, and how messages name it.
struct Sample {
  std::vector<Tensor> tensors;
  std::string name;
};

// -1 if the model leaves it open.
int64_t fixed_batch(const TensorInfo& info) { return info.shape.empty() ? -1 : info.shape[0]; }

// A copy, since the loader may reuse its memory.
Tensor row_of(const Tensor& batch, int64_t row) {
  Shape shape = batch.shape();
  const std::size_t bytes = batch.bytes() / std::exchange(shape[0], 1);
  return tensor_from_bytes(batch.dtype(), shape, bytes_of(batch).substr(row * bytes, bytes));
}

// Batches are taken apart into samples, and these are put together again as suits the model and the device.
class Calibration {
 public:
  Calibration(const onnx::ModelProto& model, std::shared_ptr<plan::Backend> backend, const CalibrationOptions& options)
      : model_(model), inputs_(model::inputs_of(model)), backend_(std::move(backend)), options_(options) {}

  bool is_full() const { return options_.max_samples > 0 && cache_.samples >= options_.max_samples; }

  void add(const Batch& batch) {
    const std::vector<Tensor> tensors =
        within(batch.origin.empty() ? options_.source : batch.origin, [&] { return conformed(batch.tensors); });
    if (!is_batch(tensors)) {
      count({tensors, batch.origin});
      observe(tensors, batch.origin);
      return;
    }
    const int64_t rows = tensors[0].shape()[0];
    for (int64_t row = 0; row < rows && !is_full(); ++row) {
      Sample sample{{},
                    !batch.sample_names.empty() ? batch.sample_names[row]
                    : rows > 1                  ? fmt::format("{}, sample {}", batch.origin, row + 1)
                                                : batch.origin};
      for (const Tensor& tensor : tensors) sample.tensors.push_back(row_of(tensor, row));
      count(sample);
      if (!waiting_.empty() && engine::shapes_of(sample.tensors) != engine::shapes_of(waiting_[0].tensors))
        run_waiting();
      waiting_.push_back(std::move(sample));
      if (std::ssize(waiting_) == batch_size()) run_waiting();
    }
  }

  Cache finish() {
    run_waiting();
    if (!observer_) fail("{} has no samples", options_.source);
    if (std::ranges::all_of(cache_.inputs,
                            [](const auto& input) { return input.second.lowest == 0 && input.second.highest == 0; })) {
      fail("every input in {} is all zeros; calibrate on real samples", options_.source);
    }
    cache_.method = describe(options_.method);
    cache_.ranges = observer_->ranges(options_.method);
    return std::move(cache_);
  }

 private:
  std::vector<Tensor> conformed(const Tensors& given) const {
    std::vector<Tensor> tensors = engine::in_order(inputs_, given);
    for (int i = 0; i < count_of(tensors); ++i) {
      TensorInfo any_batch = inputs_[i];
      if (!any_batch.shape.empty()) any_batch.shape[0] = -1;
      Shape shape = tensors[i].shape();
      if (!any_batch.any_rank && shape.size() + 1 == any_batch.shape.size()) shape.insert(shape.begin(), 1);
      engine::check_shape(any_batch, engine::fits(any_batch, shape) ? shape : tensors[i].shape());
      tensors[i] = engine::with_declared_type(any_batch, on_host(tensors[i], any_batch.name).reshaped(shape));
    }
    return tensors;
  }

  Tensor on_host(const Tensor& tensor, const std::string& name) const {
    if (!tensor.device().is_cuda()) return tensor;
    if (tensor.device() != backend_->device()) {
      fail("input '{}' is on {}, but calibration runs on {}; move it there", name, tensor.device().name(),
           backend_->device().name());
    }
    Tensor host(tensor.dtype(), tensor.shape());
    backend_->copy(host, tensor, nullptr);
    backend_->synchronize(nullptr);
    return host;
  }

  // Whether the first axis of every input counts the same samples.
  bool is_batch(const std::vector<Tensor>& tensors) const {
    return !tensors.empty() && std::ranges::equal(tensors, inputs_, [&](const Tensor& tensor, const TensorInfo& info) {
      return !tensor.shape().empty() && tensors[0].shape().size() > 1 && tensor.shape()[0] == tensors[0].shape()[0] &&
             fixed_batch(info) == fixed_batch(inputs_[0]);
    });
  }

  Statistic statistic() const {
    if (options_.for_half) return Statistic::Magnitudes;
    return options_.method.kind == RangeMethod::Kind::MinMax ? Statistic::Extremes : Statistic::Histograms;
  }

  // Small batches stay in a CPU's caches; large ones fill a GPU.
  int64_t batch_size() const {
    if (fixed_batch(inputs_[0]) > 0) return fixed_batch(inputs_[0]);
    const int64_t elements = backend_->device().is_cuda() ? 1 << 22 : 1 << 17;
    return std::clamp<int64_t>(elements / std::max<int64_t>(waiting_[0].tensors[0].elements(), 1), 1, 64);
  }

  void count(const Sample& sample) {
    for (int i = 0; i < count_of(inputs_); ++i) within(sample.name, [&] { summarise(inputs_[i], sample.tensors[i]); });
    ++cache_.samples;
    if (options_.progress) options_.progress(cache_.samples);
  }

  void summarise(const TensorInfo& info, const Tensor& tensor) {
    const auto [lowest, highest] = extremes_of(tensor);
    if (tensor.elements() > 0) {
      check_finite(lowest, info.name);
      check_finite(highest, info.name);
    }
    Shape shape = tensor.shape();
    if (fixed_batch(info) >= 0) shape[0] = fixed_batch(info);
    InputSummary& summary = cache_.inputs.try_emplace(info.name, InputSummary{shape, lowest, highest}).first->second;
    summary.lowest = std::min(summary.lowest, lowest);
    summary.highest = std::max(summary.highest, highest);
    if (std::pair(element_count(shape), shape) > std::pair(element_count(summary.shape), summary.shape))
      summary.shape = shape;
  }

  // A fixed batch that is short is filled with copies. Counts must not favour any sample, so there each fills its own.
  void run_waiting() {
    const std::vector<Sample> samples = std::exchange(waiting_, {});
    if (samples.empty()) return;
    const int64_t size = std::max(fixed_batch(inputs_[0]), std::ssize(samples));
    if (size == std::ssize(samples) || options_.method.kind == RangeMethod::Kind::MinMax) {
      observe(stacked(samples, size),
              samples[0].name + (samples.size() > 1 ? fmt::format(", or one of the next {}", samples.size() - 1) : ""));
      return;
    }
    for (const Sample& sample : samples) observe(stacked({&sample, 1}, size), sample.name, size);
  }

  static std::vector<Tensor> stacked(std::span<const Sample> samples, int64_t size) {
    if (size == 1) return samples[0].tensors;
    std::vector<Tensor> batch;
    for (const Tensor& first : samples[0].tensors) {
      Shape shape = first.shape();
      shape[0] = size;
      const std::size_t input = batch.size();
      char* next = batch.emplace_back(first.dtype(), shape).data<char>();
      for (int64_t row = 0; row < size; ++row)
        next += bytes_of(samples[row % samples.size()].tensors[input]).copy(next, first.bytes());
    }
    return batch;
  }

  void observe(const std::vector<Tensor>& tensors, const std::string& name, int64_t copies = 1) {
    within(name, [&] {
      Tensors named;
      for (int i = 0; i < count_of(inputs_); ++i)
        engine::check_shape(inputs_[i], (named[inputs_[i].name] = tensors[i]).shape());
      if (!observer_) observer_.emplace(model_, engine::shapes_of(tensors), statistic(), backend_);
      observer_->observe(named, copies);
    });
  }

  const onnx::ModelProto& model_;
  std::vector<TensorInfo> inputs_;
  std::shared_ptr<plan::Backend> backend_;
  const CalibrationOptions& options_;
  std::optional<Observer> observer_;
  std::vector<Sample> waiting_;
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
