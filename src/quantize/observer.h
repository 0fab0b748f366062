#pragma once

#include <cmath>

#include "plan/backend.h"
#include "quantize/statistics.h"

namespace octavo::quantize {

/// The float model with statistics of each rounded tensor as its only outputs. They stay on the device, and each run
/// adds to them.
class Observer {
 public:
  Observer(const onnx::ModelProto& model, const std::vector<Shape>& sample_shapes, bool counts,
           const std::shared_ptr<plan::Backend>& backend);

  /// `copies` says how often each sample is repeated in the batch, so that it still counts once.
  void observe(const Tensors& inputs, int64_t copies = 1);

  std::map<Site, Ranges> ranges(const RangeMethod& method) const;

 private:
  struct Probe {
    Site site;
    std::string output;
  };

  onnx::ModelProto with_probes(onnx::ModelProto model, const std::vector<Shape>& sample_shapes, bool counts);
  Statistics download(const Tensor& state, bool with_counts) const;

  std::vector<Probe> probes_;
  Engine engine_;
  Context context_;
  std::map<int64_t, Tensors> states_;  // by copies
};

inline void check_finite(double value, const std::string& tensor) {
  if (std::isfinite(value)) return;
  fail("the tensor '{}' holds {}; check the sample and its preprocessing", tensor,
       std::isnan(value) ? "NaN" : "infinity");
}

}  // namespace octavo::quantize
