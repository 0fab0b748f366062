#pragma once

#include "quantize/cache.h"

namespace octavo::quantize {

struct Quantized {
  onnx::ModelProto model;
  std::map<std::string, std::string> float_reasons;  ///< by a layer's output tensor
  std::vector<Shape> sample_shapes;                  ///< of the calibration samples, by input
};

/// Writes a normalised model as Q/DQ ONNX. The result depends on nothing but the model and the cache.
Quantized quantize(onnx::ModelProto model, const Cache& cache);

}  // namespace octavo::quantize
