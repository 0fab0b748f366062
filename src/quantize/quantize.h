#pragma once

#include "quantize/scheme.h"
#include "quantize/tensorrt_cache.h"

namespace octavo::quantize {

struct Quantized {
  onnx::ModelProto model;
  FloatLayers float_reasons;
  std::vector<Shape> sample_shapes;     ///< by input
  std::map<std::string, float> scales;  ///< one for each 8-bit tensor of the float model, for TensorRT
  Json summary;                         ///< for the report
};

/// Where the cache has the model quantized.
Scheme scheme_for(const onnx::ModelProto& model, const Cache& cache);

/// Writes a normalised model as Q/DQ ONNX. The result depends on nothing but the model and the cache.
Quantized quantize(onnx::ModelProto model, const Cache& cache);

/// The same with TensorRT's one signed scale per tensor. Its caches hold no shapes; `usual_shapes` may be empty.
Quantized quantize(onnx::ModelProto model, const TensorRtCache& cache, const Shapes& usual_shapes,
                   const FloatLayers& in_float);

/// The same where the scheme is known.
Quantized quantize_per_tensor(onnx::ModelProto model, const Scheme& scheme, const TensorRtCache& cache);

/// How well the cache's names fit the model: `needed` tensors, `covered` ones, and the cache's `names` and
/// `known_names`.
Json coverage(const onnx::ModelProto& model, const TensorRtCache& cache, const Shapes& usual_shapes);

}  // namespace octavo::quantize
