#pragma once

#include "octavo/build.h"
#include "plan/backend.h"
#include "quantize/cache.h"

namespace octavo {

bool has_data(const BuildOptions& options);

/// Calibrates on the data and writes the cache or, if there is no data, reads the cache and checks that it belongs.
quantize::Cache obtain_cache(const onnx::ModelProto& model, const model::Fingerprint& fingerprint,
                             const BuildOptions& options, const Shapes& usual_shapes,
                             const std::shared_ptr<plan::Backend>& backend);

}  // namespace octavo
