#pragma once

#include <stdexcept>

#define OCTAVO_API __attribute__((visibility("default")))

namespace octavo {

/// All that octavo refuses. The message names the file, node or sample at fault, and the remedy.
class OCTAVO_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace octavo
