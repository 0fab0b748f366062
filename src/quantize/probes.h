#pragma once

#include "quantize/observations.h"

namespace octavo::quantize {

/// What calibration gathers.
enum class Statistic : std::uint8_t {
  Extremes,    ///< of each tensor that INT8 rounds
  Histograms,  ///< of the same
  Magnitudes,  ///< the extremes of every float tensor, for FP16. There, infinity is no error.
};

struct Probe {
  Site site;
  std::string output;
  int64_t channels;
  bool is_decisive = false;
};

/// The float model with statistics as its only outputs. They stay on the device, and each run adds to them.
class ProbedModel {
 public:
  ProbedModel(const onnx::ModelProto& model, const std::vector<Shape>& sample_shapes, Statistic statistic,
              const std::shared_ptr<plan::Backend>& backend);

  /// `copies` says how often each sample is repeated in the batch, so that it still counts once.
  void observe(const Tensors& inputs, int64_t copies = 1);

  /// What the runs since the last call or `forget` have gathered.
  std::map<Site, Observations::OfSite> take();
  void forget() { states_.clear(); }

 private:
  onnx::ModelProto with_probes(onnx::ModelProto model, const std::vector<Shape>& sample_shapes);
  Statistics download(const Tensor& state, bool with_counts) const;

  Statistic statistic_;
  std::vector<Probe> probes_;
  Engine engine_;
  Context context_;
  std::map<int64_t, Tensors> states_;  // by copies
};

}  // namespace octavo::quantize
