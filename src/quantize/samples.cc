#include "quantize/samples.h"

#include "base/hash.h"
#include "engine/inputs.h"
#include "engine/session.h"

namespace octavo::quantize {
namespace {

constexpr std::size_t kMostKept = 128, kMostKeptBytes = std::size_t{128} << 20;

// -1 if the model leaves it open.
int64_t fixed_batch(const TensorInfo& info) { return info.shape.empty() ? -1 : info.shape[0]; }

Tensor row_of(const Tensor& batch, int64_t row) {
  Shape shape = batch.shape();
  const std::size_t bytes = batch.bytes() / std::exchange(shape[0], 1);
  return {batch.dtype(), shape, batch.data<char>() + row * bytes};
}

std::vector<Tensor> conformed(const std::vector<TensorInfo>& inputs, const Tensors& given, plan::Backend& backend) {
  std::vector<Tensor> tensors = engine::in_order(inputs, given);
  for (int i = 0; i < count_of(tensors); ++i) {
    TensorInfo any_batch = inputs[i];
    if (!any_batch.shape.empty()) any_batch.shape[0] = -1;
    Shape shape = tensors[i].shape();
    if (!any_batch.any_rank && shape.size() + 1 == any_batch.shape.size()) shape.insert(shape.begin(), 1);
    engine::check_shape(any_batch, engine::fits(any_batch, shape) ? shape : tensors[i].shape());
    if (tensors[i].device().is_cuda() && tensors[i].device() != backend.device()) {
      fail("input '{}' is on {}, but calibration runs on {}; move it there", any_batch.name, tensors[i].device().name(),
           backend.device().name());
    }
    tensors[i] = engine::with_declared_type(any_batch, backend.on_host(tensors[i], nullptr).reshaped(shape));
  }
  return tensors;
}

// Whether the first axis of every input counts the same samples.
bool is_batch(const std::vector<TensorInfo>& inputs, const std::vector<Tensor>& tensors) {
  return !tensors.empty() && std::ranges::equal(tensors, inputs, [&](const Tensor& tensor, const TensorInfo& info) {
    return !tensor.shape().empty() && tensors[0].shape().size() > 1 && tensor.shape()[0] == tensors[0].shape()[0] &&
           fixed_batch(info) == fixed_batch(inputs[0]);
  });
}

std::size_t bytes_in(const Sample& sample) {
  return std::transform_reduce(sample.tensors.begin(), sample.tensors.end(), std::size_t{0}, std::plus{},
                               std::mem_fn(&Tensor::bytes));
}

}  // namespace

int64_t read_samples(const std::vector<TensorInfo>& inputs, const SampleSource& source, plan::Backend& backend,
                     const std::function<void(Sample)>& visitor) {
  int64_t count = 0;
  const auto wants_more = [&] { return source.max_samples == 0 || count < source.max_samples; };
  for (std::optional<Batch> batch; wants_more() && (batch = source.next());) {
    const std::vector<Tensor> tensors = within(batch->origin.empty() ? source.name : batch->origin,
                                               [&] { return conformed(inputs, batch->tensors, backend); });
    const bool has_rows = is_batch(inputs, tensors);
    const int64_t rows = has_rows ? tensors[0].shape()[0] : 1;
    for (int64_t row = 0; row < rows && wants_more(); ++row) {
      Sample sample{{},
                    !batch->sample_names.empty() ? batch->sample_names[row]
                    : rows > 1                   ? fmt::format("{}, sample {}", batch->origin, row + 1)
                                                 : batch->origin,
                    has_rows};
      // Copies, since the loader may reuse its memory.
      for (const Tensor& tensor : tensors) {
        const Tensor part = has_rows ? row_of(tensor, row) : tensor;
        sample.tensors.push_back(tensor_from_bytes(part.dtype(), part.shape(), bytes_of(part)));
      }
      if (++count; source.progress) source.progress(count);
      visitor(std::move(sample));
    }
  }
  if (count == 0) fail("{} has no samples", source.name);
  return count;
}

void Batcher::add(Sample sample) {
  if (!sample.is_row) return visitor_(stacked({&sample, 1}, 1));
  if (!waiting_.empty() && engine::shapes_of(sample.tensors) != engine::shapes_of(waiting_[0].tensors)) flush();
  const int64_t open_size = std::clamp<int64_t>(elements_ / std::max<int64_t>(sample.tensors[0].elements(), 1), 1, 64);
  waiting_.push_back(std::move(sample));
  if (std::ssize(waiting_) == (fixed_batch(inputs_[0]) > 0 ? fixed_batch(inputs_[0]) : open_size)) flush();
}

void Batcher::flush() {
  const std::vector<Sample> samples = std::exchange(waiting_, {});
  if (samples.empty()) return;
  const int64_t rows = std::max(fixed_batch(inputs_[0]), std::ssize(samples));
  if (rows == std::ssize(samples) || !evenly_) return visitor_(stacked(samples, rows));
  for (const Sample& sample : samples) visitor_(stacked({&sample, 1}, rows));
}

Run Batcher::stacked(std::span<const Sample> samples, int64_t rows) const {
  Run run{{},
          samples[0].name + (samples.size() > 1 ? fmt::format(", or one of the next {}", samples.size() - 1) : ""),
          std::ssize(samples),
          rows};
  for (int i = 0; i < count_of(inputs_); ++i) {
    Tensor& batch = run.inputs[inputs_[i].name] = samples[0].tensors[i];
    if (rows > 1) {
      Shape shape = batch.shape();
      shape[0] = rows;
      batch = Tensor(batch.dtype(), shape);
      char* next = batch.data<char>();
      for (int64_t row = 0; row < rows; ++row)
        next += bytes_of(samples[row % samples.size()].tensors[i]).copy(next, batch.bytes());
    }
    within(run.name, [&] { engine::check_shape(inputs_[i], batch.shape()); });
  }
  return run;
}

void KeptSamples::offer(const Sample& sample) {
  std::string facts;
  for (const Tensor& tensor : sample.tensors) facts += format_shape(tensor.shape()) + digest(bytes_of(tensor));
  const std::string hash = digest(facts);
  if ((lowest_dropped_ && hash >= *lowest_dropped_) || !by_hash_.emplace(hash, sample).second) return;
  bytes_ += bytes_in(sample);
  while (by_hash_.size() > kMostKept || (bytes_ > kMostKeptBytes && by_hash_.size() > 1))
    drop_from(by_hash_.rbegin()->first);
}

void KeptSamples::drop_from(const std::string& hash) {
  lowest_dropped_ = std::min(lowest_dropped_.value_or(hash), hash);
  for (auto entry = by_hash_.lower_bound(*lowest_dropped_); entry != by_hash_.end(); entry = by_hash_.erase(entry))
    bytes_ -= bytes_in(entry->second);
}

std::vector<Run> KeptSamples::runs(const std::vector<TensorInfo>& inputs) const {
  std::vector<Run> runs;
  Batcher batcher(inputs, 0, /*evenly=*/false, [&](const Run& run) { runs.push_back(run); });
  for (const auto& [hash, sample] : by_hash_) batcher.add(sample);
  batcher.flush();
  return runs;
}

}  // namespace octavo::quantize
