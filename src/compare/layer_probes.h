#pragma once

#include "base/json.h"
#include "engine/file.h"
#include "quantize/measure.h"

namespace octavo::comparing {

/// Draws values from what goes into and comes out of each layer that two models share.
class LayerProbes {
 public:
  LayerProbes(const onnx::ModelProto& reference, const engine::EngineFile& candidate, const std::vector<Shape>& shapes);

  /// The model with what is drawn as further outputs.
  onnx::ModelProto added_to(onnx::ModelProto model, bool is_reference) const;
  void add(const Tensors& exact, const Tensors& actual);

  /// The candidate's layers as its report lists them, with `ms` and, if probed, `error`, `histogram` and `range`.
  Json describe(const std::vector<StepTime>& times) const;

 private:
  struct Probe {
    std::string input;
    std::vector<float> range;  ///< its two ends, if it is rounded
    std::vector<float> inputs = {};
    quantize::ErrorMeter meter{};
  };

  Json layers_;
  std::vector<std::string> outputs_;     // of each of those
  std::map<std::string, Probe> probes_;  // by output
};

}  // namespace octavo::comparing
