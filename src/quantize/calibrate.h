#pragma once

#include "quantize/observer.h"

namespace octavo::quantize {

struct Calibrated {
  Cache cache;  ///< with the samples' number, the inputs and the ranges
  std::vector<Run> kept;
};

/// Runs the float model over the samples once. Their order and batching change nothing.
Calibrated calibrate(const onnx::ModelProto& model, const SampleSource& source,
                     const std::shared_ptr<plan::Backend>& backend, Statistic statistic,
                     const RangeMethod& method = {});

}  // namespace octavo::quantize
