#pragma once

#include "quantize/trials.h"

namespace octavo::quantize {

/// Quantizes the model with these further layers in float.
using Recipe = std::function<onnx::ModelProto(const FloatLayers&)>;

struct Retreat {
  FloatLayers layers;
  Judge::Meters meters;  ///< with those layers in float
  double first_error;    ///< with none
};

/// Finds the layers of `scheme` that buy the most accuracy for the least time, until the error is within `max_error`.
Retreat hold_to_budget(const Scheme& scheme, const Recipe& recipe, const Trials& trials, double max_error,
                       const Log& log);

}  // namespace octavo::quantize
