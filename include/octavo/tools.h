#pragma once

#include "octavo/engine.h"

namespace octavo {

OCTAVO_API std::string_view version();

/// The ONNX operators that a model may use, in order of name.
OCTAVO_API std::vector<std::string> operators();

/// Describes a model, engine or calibration cache as JSON. With a cache and a `model`, it also says how well they
/// match.
OCTAVO_API std::string inspect(const std::filesystem::path& path, const std::filesystem::path& model = {});

/// One signed scale per tensor, from our caches or TensorRT's. A tensor's range is 127 times its scale.
struct CacheScales {
  std::string method;
  std::map<std::string, float> scales;
};
OCTAVO_API CacheScales read_cache(const std::filesystem::path& path);

/// The least and greatest value by input name. The empty name stands for all others.
using ValueRanges = std::map<std::string, std::pair<double, double>>;

/// Random inputs, of `shapes` and `ranges` where given, and otherwise of those that the engine was built for.
OCTAVO_API Tensors random_inputs(const Engine& engine, const Shapes& shapes = {}, const ValueRanges& ranges = {},
                                 unsigned seed = 1);

struct BenchmarkOptions {
  double seconds = 2;
  bool steps = true;  ///< also time each step alone
};

/// Times the engine with inputs and outputs on its device. JSON: percentiles, throughput, memory and steps.
OCTAVO_API std::string benchmark(const Engine& engine, const Tensors& inputs, const BenchmarkOptions& options = {});

}  // namespace octavo
