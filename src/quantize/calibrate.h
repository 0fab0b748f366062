#pragma once

#include "plan/backend.h"
#include "quantize/statistics.h"

namespace octavo::quantize {

struct Batch {
  Tensors tensors;
  std::string origin;                          ///< for messages, unless the samples have names
  std::vector<std::string> sample_names = {};  ///< such as the paths of photos
};

using BatchSource = std::function<std::optional<Batch>()>;

struct CalibrationOptions {
  std::string source;  ///< the folder, file or loader, for messages
  RangeMethod method;
  int64_t max_samples = 0;
  std::function<void(int64_t samples)> progress;
  bool for_half = false;  ///< gives the extremes of every float tensor
};

/// Runs the float model over the batches once, and fills in all of a cache but its fingerprint and recipe.
/// The order and batching of the samples change nothing.
Cache calibrate(const onnx::ModelProto& model, const BatchSource& next, const std::shared_ptr<plan::Backend>& backend,
                const CalibrationOptions& options);

}  // namespace octavo::quantize
