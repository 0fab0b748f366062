#pragma once

#include <functional>

#include "model/model.h"

namespace octavo::model {

/// The oldest opset that has per-channel Q/DQ, and so the oldest that lowerings need to know.
constexpr int kOldestOpset = 13;

/// Checks the model and brings it to one form, keeping tensor names: nodes in order and none unused, an opset from
/// kOldestOpset on, constants as initializers, and only operators for which `is_supported` holds. Others are expanded
/// where ONNX or the model defines them as functions; any that remain are all named in one error.
onnx::ModelProto normalise(onnx::ModelProto model, const std::function<bool(const std::string&)>& is_supported);

/// Drops the nodes and initializers that no output needs.
void remove_unused(onnx::GraphProto& graph);

}  // namespace octavo::model
