#pragma once

#include "base/json.h"
#include "lower/lower.h"

namespace octavo::engine {

/// Sets the precision, `int8_share` and the list of layers, counted at the sample sizes.
/// `reasons` says, by output tensor, why the quantizer left a layer in float.
void describe_layers(Json& report, const std::vector<lower::Layer>& layers,
                     const std::map<std::string, std::string>& reasons = {});

}  // namespace octavo::engine
