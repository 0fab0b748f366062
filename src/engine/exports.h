#pragma once

#include "model/model.h"

namespace octavo::engine {

/// Gives every Q/DQ pair that has a zero point, or is unsigned, a signed range that covers its own.
onnx::ModelProto signed_form(onnx::ModelProto model);

}  // namespace octavo::engine
