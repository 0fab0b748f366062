// A convolution's weights in the order that its kernel copies them to shared memory.
#pragma once

#include "cuda/tiles.h"

namespace octavo::cuda {

/// Tiles with equal keys read the same packing.
std::array<int, 4> packing_key(const Tile& tile);

/// [column tile][step][column][depth], or for FP32 [column tile][step][depth][column].
Tensor pack_weights(const plan::Convolution& conv, const Tile& tile);

/// [kind of border][column]: what each sum starts at, to cancel the input's zero point.
Tensor pack_corrections(const plan::Convolution& conv, const Tile& tile);

}  // namespace octavo::cuda
