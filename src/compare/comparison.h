#pragma once

#include "compare/detections.h"
#include "compare/layer_probes.h"
#include "quantize/judge.h"
#include "quantize/samples.h"

namespace octavo::comparing {

/// Runs two engines side by side, in memory that does not grow with the number of samples.
class Comparison {
 public:
  /// The files must outlive it. Inputs and outputs are paired by name, or in order if the names differ.
  Comparison(const engine::EngineFile& reference, const engine::EngineFile& candidate,
             std::shared_ptr<plan::Backend> backend);

  /// The inputs have the reference's names.
  void add(const quantize::Run& run);

  /// As docs/accuracy.md describes it, less the names of the two sides.
  Json result(std::optional<double> max_error) const;

 private:
  struct Agreement {
    int64_t same = 0, all = 0;
    double share() const { return all > 0 ? static_cast<double>(same) / static_cast<double>(all) : 1; }
  };

  void look_inside(const Tensors& inputs, const Tensors& renamed, quantize::Judge::Meters& of_this_run);
  void add_outputs(const Tensors& exact, const Tensors& actual, quantize::Judge::Meters& of_this_run);
  Json add_answers(const quantize::Run& run, const Tensors& exact, const Tensors& actual);

  const engine::EngineFile &reference_file_, &candidate_file_;
  std::shared_ptr<plan::Backend> backend_;
  Engine reference_, candidate_;
  quantize::Judge judge_;
  bool judges_inside_;
  quantize::Judge::Meters blank_meters_, meters_;

  std::optional<LayerProbes> probes_;
  std::vector<Engine> opened_;  // the two, with the judged tensors and the probes as outputs
  std::vector<StepTime> times_;

  int64_t runs_ = 0, samples_ = 0;
  std::map<std::string, Agreement> equal_values_, top_1_;  // by output
  std::optional<Detector> detector_;
  DetectionCounts detections_;
  std::vector<Json> worst_;
  std::string range_warning_;
};

}  // namespace octavo::comparing
