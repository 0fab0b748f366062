// Runs modules that octavo.torch compiled, in a program that uses libtorch.
#pragma once

#include <torch/csrc/jit/api/module.h>

namespace octavo {

/// torch::jit::load, with the operator `octavo::run` known. Linking the library is enough for that function too.
[[gnu::visibility("default")]] torch::jit::Module load_module(const std::string& path,
                                                              std::optional<c10::Device> device = {});

}  // namespace octavo
