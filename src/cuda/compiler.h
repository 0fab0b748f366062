// From kernel source to machine code, through NVRTC.
#pragma once

#include <map>
#include <vector>

#include "cuda/target.h"

namespace octavo::cuda {

/// Compiled kernels by `kernel_key`.
using KernelImages = std::map<std::string, std::string>;

/// Other keys start with this, and give the tile that tuning chose for a step.
constexpr std::string_view kChoices = "tuned/";
inline bool is_choice(std::string_view key) { return key.starts_with(kChoices); }

/// Changes with the source, the kernel files and the target, so a kernel from another release is simply not found.
std::string kernel_key(const std::string& source, const Target& target);

/// The oldest version of NVIDIA's Linux driver that loads this kernel.
int oldest_driver_for(std::string_view key, std::string_view image);

/// Why kernels cannot be compiled here; empty if they can.
std::string problem_with_compiler();

/// Compiles, on every core, those of `sources` that `images` lacks.
void compile_missing(const std::vector<std::string>& sources, const Target& target, KernelImages& images);

}  // namespace octavo::cuda
