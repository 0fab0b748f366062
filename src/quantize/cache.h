// The calibration cache: all that was learned from data. docs/formats.md describes the text.
#pragma once

#include "base/json.h"
#include "model/fingerprint.h"

namespace octavo::quantize {

constexpr int kCacheVersion = 1;

/// A tensor, seen as channels along one axis.
struct Site {
  std::string tensor;
  int axis = 1;

  auto operator<=>(const Site&) const = default;
};

struct Ranges {
  std::vector<float> lowest, highest;  ///< per channel
  std::vector<float> mean = {};        ///< the same, or empty if unknown

  /// The signed scale that covers a channel.
  float tensor_scale(std::size_t channel) const { return std::max(-lowest[channel], highest[channel]) / 127; }
};

struct InputSummary {
  Shape shape;  ///< of the largest sample
  double lowest = 0, highest = 0;
};

/// Why each layer stays in float, by its output tensor.
using FloatLayers = std::map<std::string, std::string>;

struct Cache {
  model::Fingerprint fingerprint;
  std::string method;
  int64_t samples = 0;
  Json preprocess;  ///< null unless the samples were photos
  std::map<std::string, InputSummary> inputs;
  std::map<Site, Ranges> ranges;
  FloatLayers asked_in_float, moved_to_float;  ///< by the user, and by the budget
  Json accuracy;                               ///< what the budget measured; null without one

  Shapes input_shapes() const;
  /// One scale per tensor, as TensorRT has them.
  std::map<std::string, float> tensor_scales() const;
  /// What reports show: everything but the ranges and the layers.
  Json summary() const;
};

/// Whether the start of a file looks like one of our caches.
bool is_cache(std::string_view first_bytes);
Cache read_cache(const fs::path& path);

/// If the path holds something else, that is first saved under a new name, which is returned.
std::optional<fs::path> write_cache(const fs::path& path, const Cache& cache);

}  // namespace octavo::quantize
