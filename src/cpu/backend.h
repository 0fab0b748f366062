#pragma once

#include "plan/backend.h"

namespace octavo::cpu {

/// The instruction sets that this processor runs, best first.
std::vector<std::string> instruction_sets();

/// An empty `instruction_set` takes $OCTAVO_CPU_KERNELS, or else the best. All give the same bits.
std::shared_ptr<plan::Backend> make_backend(int threads, std::string instruction_set = {});

}  // namespace octavo::cpu
