#pragma once

#include <cmath>

#include "plan/backend.h"
#include "quantize/cache.h"

namespace octavo::quantize {

/// The float model with each rounded tensor's extremes as its only outputs, so that any device can calibrate.
class Observer {
 public:
  Observer(const onnx::ModelProto& model, const std::vector<Shape>& sample_shapes,
           const std::shared_ptr<plan::Backend>& backend);

  /// Widens `ranges`, which always include 0, to what these inputs produce.
  void observe(const Tensors& inputs, std::map<Site, Ranges>& ranges) const;

 private:
  struct Probe {
    Site site;
    std::string lowest, highest;  // output names
  };

  onnx::ModelProto with_probes(onnx::ModelProto model, const std::vector<Shape>& sample_shapes);

  std::vector<Probe> probes_;
  Engine engine_;
};

inline void check_finite(double value, const std::string& tensor) {
  if (std::isfinite(value)) return;
  fail("the tensor '{}' holds {}; check the sample and its preprocessing", tensor,
       std::isnan(value) ? "NaN" : "infinity");
}

}  // namespace octavo::quantize
