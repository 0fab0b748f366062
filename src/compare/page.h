#pragma once

#include "base/json.h"

namespace octavo::comparing {

/// One self-contained HTML page for the result of a comparison.
std::string page_for(const Json& result, const std::string& reference, const std::string& candidate);

}  // namespace octavo::comparing
