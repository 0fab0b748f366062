// Reads the objects out of a detector's outputs, and counts how many another form of it keeps.
#pragma once

#include <array>
#include <functional>
#include <optional>

#include "base/tensor.h"

namespace octavo::comparing {

struct Detection {
  std::array<float, 4> corners;
  float score;
  int64_t label;
};

struct Detector {
  std::string layout;
  /// Those of one row of the batch.
  std::function<std::vector<Detection>(const Tensors& outputs, int64_t row)> read;
};

/// Tells the layout from the shapes and values of one run. Nothing if it is none of the common ones.
std::optional<Detector> recognise_detector(const Tensors& inputs, const Tensors& outputs);

struct DetectionCounts {
  int64_t kept = 0, lost = 0, added = 0;
};
DetectionCounts match(const std::vector<Detection>& exact, const std::vector<Detection>& actual);

}  // namespace octavo::comparing
