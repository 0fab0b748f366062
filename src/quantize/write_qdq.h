#pragma once

#include "quantize/steps.h"

namespace octavo::quantize {

/// Adds the scheme's Q/DQ pairs to the graph that it was found for, and rounds the weights.
void write_qdq(onnx::GraphProto& graph, const Scheme& scheme, std::map<Site, Steps> steps);

}  // namespace octavo::quantize
