#pragma once

#include "quantize/probes.h"

namespace octavo::quantize {

/// Runs a float model over samples. Their order and batching change nothing.
class Calibrator {
 public:
  /// The model must outlive this.
  Calibrator(const onnx::ModelProto& model, std::shared_ptr<plan::Backend> backend, Statistic statistic)
      : model_(model), backend_(std::move(backend)), statistic_(statistic) {}

  Observations observe(const SampleSource& source);

 private:
  const onnx::ModelProto& model_;
  std::shared_ptr<plan::Backend> backend_;
  Statistic statistic_;
  std::optional<ProbedModel> probed_;  // made for the first samples
};

/// A cache with the samples' number, the inputs and the ranges. `source` names the samples.
Cache ranges_from(const Observations& observations, const RangeMethod& method, const std::string& source);

}  // namespace octavo::quantize
