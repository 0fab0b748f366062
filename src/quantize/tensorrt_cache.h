// TensorRT's calibration caches: a header line, then "name: hex" with the bits of each tensor's scale.
#pragma once

#include <map>

#include "model/model.h"

namespace octavo::quantize {

struct TensorRtCache {
  std::string header;
  std::map<std::string, float> scales;  ///< a tensor's range is 127 times its scale
};

bool is_tensorrt_cache(std::string_view first_bytes);
bool holds_tensorrt_cache(const fs::path& path);
TensorRtCache read_tensorrt_cache(const fs::path& path);

/// Finds the scale of a model's tensor, also through operators that only move values.
class ScaleFinder {
 public:
  ScaleFinder(const onnx::GraphProto& graph, const TensorRtCache& cache);

  /// It may be 0 or infinite.
  std::optional<float> find(const std::string& tensor) const;
  /// How many of the cache's names the model has.
  int known_names() const { return known_names_; }

 private:
  std::map<std::string, float> scales_;
  int known_names_ = 0;
};

}  // namespace octavo::quantize
