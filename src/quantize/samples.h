// Batches are taken apart into samples, and these are put together again as suits the model and the device.
#pragma once

#include <cmath>

#include "base/tensor.h"
#include "plan/backend.h"

namespace octavo::quantize {

struct Batch {
  Tensors tensors;
  std::string origin;                          ///< for messages, unless the samples have names
  std::vector<std::string> sample_names = {};  ///< such as the paths of photos
};

struct SampleSource {
  std::function<std::optional<Batch>()> next;
  std::string name;  ///< the folder, file or loader, for messages
  int64_t max_samples = 0;
  std::function<void(int64_t samples)> progress = {};
};

struct Sample {
  std::vector<Tensor> tensors;  ///< by input, in memory of their own
  std::string name;
  bool is_row = false;  ///< of a batch; otherwise the inputs share no batch axis
};

/// Checks each sample against the inputs and hands it to `visitor`. Gives their number, which is at least 1.
int64_t read_samples(const std::vector<TensorInfo>& inputs, const SampleSource& source, plan::Backend& backend,
                     const std::function<void(Sample)>& visitor);

/// The inputs of one call of the model.
struct Run {
  Tensors inputs;
  std::string name;
  int64_t samples = 1, rows = 1;  ///< rows past the samples repeat them, to fill a fixed batch
};

/// Stacks samples of one size.
class Batcher {
 public:
  /// A batch of open size holds about `elements` of the first input. With `evenly`, no run repeats some of its
  /// samples more often than others.
  Batcher(std::vector<TensorInfo> inputs, int64_t elements, bool evenly, std::function<void(const Run&)> visitor)
      : inputs_(std::move(inputs)), elements_(elements), evenly_(evenly), visitor_(std::move(visitor)) {}

  void add(Sample sample);
  void flush();

 private:
  Run stacked(std::span<const Sample> samples, int64_t rows) const;

  std::vector<TensorInfo> inputs_;
  int64_t elements_;
  bool evenly_;
  std::function<void(const Run&)> visitor_;
  std::vector<Sample> waiting_;
};

/// The samples with the lowest hashes, bounded in count and bytes. The order in which they come changes nothing.
class KeptSamples {
 public:
  void offer(const Sample& sample);
  /// Keeps none whose hash is this or higher, now or later.
  void drop_from(const std::string& hash);
  std::vector<Run> runs(const std::vector<TensorInfo>& inputs) const;

  const std::map<std::string, Sample>& by_hash() const { return by_hash_; }
  const std::optional<std::string>& lowest_dropped() const { return lowest_dropped_; }

 private:
  std::map<std::string, Sample> by_hash_;
  std::optional<std::string> lowest_dropped_;
  std::size_t bytes_ = 0;
};

inline void check_finite(double value, const std::string& tensor) {
  if (std::isfinite(value)) return;
  fail("the tensor '{}' holds {}; check the sample and its preprocessing", tensor,
       std::isnan(value) ? "NaN" : "infinity");
}

}  // namespace octavo::quantize
