#pragma once

#include "octavo/build.h"
#include "plan/backend.h"
#include "quantize/cache.h"

namespace octavo::quantize {

struct Batch {
  Tensors tensors;
  std::string origin;  ///< the file it came from; empty if it has none
};

using BatchSource = std::function<std::optional<Batch>()>;

struct CalibrationOptions {
  int64_t max_samples = 0;
  std::function<void(int64_t samples)> progress;
};

/// Runs the float model over the batches once, and fills in all of a cache but its fingerprint and recipe.
/// The order and batching of the samples change nothing.
Cache calibrate(const onnx::ModelProto& model, const BatchSource& next, const std::shared_ptr<plan::Backend>& backend,
                const CalibrationOptions& options);

}  // namespace octavo::quantize
