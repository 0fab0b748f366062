#pragma once

#include "engine/file.h"

namespace octavo {

/// Has the model take RGB bytes as [batch, height, width, channels], and scale them as the recipe says. By default that
/// is the one it was calibrated with.
void take_pixels(engine::EngineFile& file, std::optional<Preprocess> recipe);

}  // namespace octavo
