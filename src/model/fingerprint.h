#pragma once

#include "model/model.h"

namespace octavo::model {

/// Tells one model from another. Node names, declared shapes and metadata do not count.
/// Calibration caches hold these, so the recipe never changes, and it is taken before the model is normalised.
struct Fingerprint {
  std::string graph, weights;
};

Fingerprint fingerprint_of(const onnx::ModelProto& model);

}  // namespace octavo::model
