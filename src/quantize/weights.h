#pragma once

#include "quantize/scheme.h"

namespace octavo::quantize {

/// weight * input_scales[channel] = byte * scales[filter], but for rounding.
struct RoundedWeights {
  Tensor bytes;
  std::vector<float> scales;
  std::vector<float> corrections;  ///< per filter: what rounding takes from its mean output
};

/// `input_means` has one for each channel, or none.
RoundedWeights round_weights(const WeightedLayer& layer, const std::vector<float>& input_scales,
                             const std::vector<float>& input_means);

}  // namespace octavo::quantize
