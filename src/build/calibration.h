#pragma once

#include "engine/file.h"
#include "octavo/build.h"
#include "plan/backend.h"
#include "quantize/quantize.h"

namespace octavo {

/// How many kinds of calibration data the options give.
int data_sources(const BuildOptions& options);

/// Calibrates on the data and writes the cache or, if there is no data, reads the cache and checks that it belongs.
quantize::Quantized calibrate_and_quantize(onnx::ModelProto model, const model::Fingerprint& fingerprint,
                                           const BuildOptions& options, const Shapes& usual_shapes,
                                           const std::shared_ptr<plan::Backend>& backend);

/// Runs the data, and notes in the file which tensors FP16 cannot hold.
void find_fp32_tensors(engine::EngineFile& file, const BuildOptions& options,
                       const std::shared_ptr<plan::Backend>& backend);

}  // namespace octavo
