#pragma once

#include "engine/session.h"

namespace octavo::engine {

/// Runs the model stage by stage, and gives its outputs. It waits for the device only where the way on depends on data.
std::vector<Tensor> run_model(Session& session, const std::vector<Tensor>& inputs, const Allocate& allocate,
                              void* stream);

}  // namespace octavo::engine
