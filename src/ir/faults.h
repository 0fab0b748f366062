// What a running model can get wrong, such as an index out of range. Kernels report a number; this table has the words.
#pragma once

#include <string>

namespace octavo::ir {

/// Above 0, and the same for the same message.
int fault_code(const std::string& message);
[[noreturn]] void raise_fault(int code);

}  // namespace octavo::ir
