#pragma once

#include <vector>

#include "cpu/kernels.h"

namespace octavo::cpu {

/// Those that this processor runs, best first.
std::vector<const Kernels*> usable_kernels();

}  // namespace octavo::cpu
