#pragma once

#include "quantize/judge.h"
#include "quantize/samples.h"
#include "quantize/scheme.h"

namespace octavo::quantize {

/// Runs the float model on the kept samples, and then judges quantized forms of it.
class Trials {
 public:
  /// `scheme` has every layer in INT8 that can be. `between_runs` may throw to cancel.
  Trials(const onnx::ModelProto& model, const Scheme& scheme, std::vector<Run> kept,
         const std::shared_ptr<plan::Backend>& backend, int threads, std::function<void()> between_runs);

  /// The mean of each channel of a rounded tensor; empty if it had no values, or is not rounded.
  std::vector<float> means(const Site& site) const;
  /// Those that time and memory allow.
  const std::vector<Run>& runs() const { return runs_; }
  int64_t samples() const;

  /// `roughly` takes only the first few samples.
  Judge::Meters measure(onnx::ModelProto quantized, bool roughly = false) const;

 private:
  onnx::ModelProto with_means(onnx::ModelProto model, const Scheme& scheme);

  Judge judge_;
  std::vector<Run> runs_;
  std::size_t rough_runs_;
  std::vector<Tensors> exact_;
  std::map<Site, std::string> mean_outputs_;
  std::shared_ptr<plan::Backend> backend_;
  std::function<void()> between_runs_;
};

}  // namespace octavo::quantize
