#pragma once

#include "octavo/engine.h"

namespace octavo {

OCTAVO_API std::string_view version();

/// Describes a model, engine or calibration cache as JSON. It needs no GPU.
OCTAVO_API std::string inspect(const std::filesystem::path& path);

/// Seeded random inputs, of `shapes` where given and otherwise of the engine's usual shapes.
OCTAVO_API Tensors random_inputs(const Engine& engine, const Shapes& shapes = {});

struct BenchmarkOptions {
  double seconds = 2;
  bool steps = true;  ///< also time each step alone
};

/// Times the engine with inputs and outputs on its device. JSON: percentiles, throughput, memory and steps.
OCTAVO_API std::string benchmark(const Engine& engine, const Tensors& inputs, const BenchmarkOptions& options = {});

}  // namespace octavo
