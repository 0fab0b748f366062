// What is compared, when one form of a model is judged against another.
//
// Where scores nearly tie, TopK, NMS or ArgMax picks other rows after the least noise. So what feeds such a selection
// is judged, and the judged model is handed the exact model's choices, which keeps all that follows comparable.
#pragma once

#include <set>

#include "base/json.h"
#include "model/graph_writer.h"
#include "quantize/measure.h"

namespace octavo::quantize {

class Judge {
 public:
  /// For a normalised model.
  explicit Judge(const onnx::ModelProto& model);

  /// The model with the judged tensors and its choices as outputs.
  onnx::ModelProto exact_form(onnx::ModelProto model) const;
  /// The model with the judged tensors as outputs, and the choices as further inputs.
  onnx::ModelProto judged_form(onnx::ModelProto model) const;
  /// The inputs of the judged form, from those of the exact form and its outputs.
  Tensors with_choices(Tensors inputs, const Tensors& exact) const;

  bool has_choices() const { return !choices_.empty(); }
  /// Whether a selection decides the number or order of the tensor's rows.
  bool is_reordered(const std::string& tensor) const { return reordered_.contains(tensor); }
  /// Whether the other model has every tensor that is judged or chosen.
  bool applies_to(const onnx::ModelProto& other) const;

  using Meters = std::map<std::string, ErrorMeter>;  ///< by tensor
  Meters meters() const;
  /// Takes the outputs of the two forms.
  static void add(Meters& meters, const Tensors& exact, const Tensors& actual);

 private:
  onnx::ModelProto with_judged_outputs(onnx::ModelProto model) const;

  std::map<std::string, ErrorMeter::Squashing> judged_;
  std::set<std::string> choices_, reordered_;
};

double worst_error(const Judge::Meters& meters);
/// For reports: each tensor's `name`, `error`, and `parts` if it has several.
Json describe(const Judge::Meters& meters);

}  // namespace octavo::quantize
