#pragma once

#include <functional>

#include "model/model.h"

namespace octavo::model {

/// Whether an operator of ONNX's own domain can be lowered as it is.
using IsSupported = std::function<bool(const std::string&)>;

inline bool is_known(const onnx::NodeProto& node, const IsSupported& is_supported) {
  return node.domain().empty() && is_supported(node.op_type());
}

/// The oldest opset that has per-channel Q/DQ, and so the oldest that lowerings need to know.
constexpr int kOldestOpset = 13;

/// Checks the model and brings it to one form, keeping tensor names: nodes in order and none unused, an opset from
/// kOldestOpset on, constants as initializers of the outermost graph, no name twice, float16 only beside a Cast, and
/// only operators for which `is_supported` holds. Others are expanded where ONNX, the model or spellings.h defines
/// them; any that remain are all named in one error.
onnx::ModelProto normalise(onnx::ModelProto model, const IsSupported& is_supported);

/// Those that `normalise` replaces with others.
std::vector<std::string> expanded_operators();

/// Refuses a model that claims to be normalised, if lowering could not rely on that.
void check_normalised(onnx::ModelProto& model, const IsSupported& is_supported);

}  // namespace octavo::model
