#pragma once

#include "quantize/trials.h"

namespace octavo::quantize {

/// Tries the two forms that are exported for TensorRT, "cache" and "signed". Each gets its `error`, and as `layers`
/// the names of those that it rounds most coarsely.
Json try_tensorrt_forms(const onnx::ModelProto& model, const Cache& cache, const Trials& trials);

}  // namespace octavo::quantize
