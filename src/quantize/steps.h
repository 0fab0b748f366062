// From ranges to the size of one step in each channel.
#pragma once

#include "quantize/scheme.h"

namespace octavo::quantize {

/// value = (byte - zero_point) * scales[channel]
struct Steps {
  DType dtype = DType::UInt8;
  int zero_point = 0;
  std::vector<float> scales;
  std::vector<float> means = {};  ///< of the values, or empty if unknown
};

/// The steps of every carried tensor.
std::map<Site, Steps> choose_steps(const Scheme& scheme, const std::map<Site, Ranges>& ranges, int64_t samples);

}  // namespace octavo::quantize
