// Replaces calls by the nodes that define them.
#pragma once

#include "model/normalise.h"

namespace octavo::model {

/// Refuses a model with too many nodes, or nested too deeply, as it would be with its own functions expanded.
void check_size(const onnx::ModelProto& model);

void expand_own_functions(onnx::ModelProto& model);

/// Expands the operators that have a spelling, and those that ONNX defines and that are not supported as they are.
void expand_standard_functions(onnx::ModelProto& model, const IsSupported& is_supported);
/// The operators that ONNX defines.
std::vector<std::string> standard_functions();

}  // namespace octavo::model
