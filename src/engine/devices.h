#pragma once

#include "engine/file.h"
#include "plan/backend.h"

namespace octavo::engine {

/// The device asked for, or else the GPU if one is usable. With a `file`, its kernels may stand in for NVRTC, and it
/// does not leave the GPU that it was built for unasked.
Device choose_device(const LoadOptions& options, const EngineFile* file = nullptr);

std::shared_ptr<plan::Backend> make_backend(Device device, int threads, const cuda::KernelImages& kernels = {});

void log_device(const LoadOptions& options, const plan::Backend& backend);

}  // namespace octavo::engine
