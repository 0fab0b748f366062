// Times a model's steps on several tiles each, on the GPU at hand.
#pragma once

#include "cuda/backend.h"
#include "engine/file.h"

namespace octavo::engine {

struct TileTime {
  int step, rank;
  cuda::Tile tile;
  cuda::CostTerms terms;
  std::string key;  ///< of the choice
  double milliseconds = 0;
};

/// Tries each step's first `ranks` tiles by the cost model. Their kernels are added to `images`.
std::vector<TileTime> time_tiles(const EngineFile& file, const Tensors& inputs, int device, int ranks,
                                 cuda::KernelImages& images);

/// Has the engine use the quickest of a few tiles for each step, at the sizes of these inputs.
void tune(EngineFile& file, const Tensors& inputs, int device);

}  // namespace octavo::engine
