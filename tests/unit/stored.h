#pragma once

#include "octavo/octavo.h"

namespace octavo {

inline std::filesystem::path stored(const char* name) { return std::filesystem::path(OCTAVO_STORED_FORMATS) / name; }

inline std::vector<float> values(const Tensor& tensor) {
  return {tensor.data<float>(), tensor.data<float>() + tensor.elements()};
}

}  // namespace octavo
