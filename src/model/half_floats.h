#pragma once

#include "model/model.h"

namespace octavo::model {

/// Makes a float16 model compute in float32, which an FP16 engine narrows again where that is safe. Inputs, outputs and
/// weights keep their type, and a Cast to float16 still rounds.
void widen_half_floats(onnx::GraphProto& graph);

}  // namespace octavo::model
