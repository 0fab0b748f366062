#pragma once

#include "octavo/data.h"
#include "octavo/engine.h"

namespace octavo {

enum class Precision : std::uint8_t { FP32, INT8 };

struct ShapeRange {
  Shape smallest, usual, largest;
};

/// The shapes that an engine accepts, by input name.
using Profile = std::map<std::string, ShapeRange>;

/// Gives the next batch of samples for the named inputs, or nothing at the end. Its exceptions pass through `build`.
using Batches = std::function<std::optional<Tensors>(const std::vector<std::string>& input_names)>;

struct BuildOptions : LoadOptions {
  Precision precision = Precision::FP32;

  /// Calibration data: one of `calibration`, `input_files` and `images`.
  Batches calibration;
  std::vector<std::filesystem::path> input_files;
  std::filesystem::path images;
  /// Needed with `images`, unless `cache` already holds a recipe.
  std::optional<Preprocess> preprocess;
  /// 0 uses every sample.
  std::int64_t max_samples = 0;
  /// Written when there is data, read when there is none.
  std::filesystem::path cache;

  /// Without any, a dynamic dimension takes any size.
  std::vector<Profile> profiles;
  /// Further GPUs to compile kernels for, such as "sm_87".
  std::vector<std::string> targets;
  /// Where to save the engine, if anywhere. It is checked before the long work.
  std::filesystem::path output;

  /// Called after each calibration batch; `total` is 0 if unknown. Throw from it to cancel the build.
  std::function<void(std::int64_t done, std::int64_t total)> progress;
};

/// Compiles an ONNX file.
OCTAVO_API Engine build(const std::filesystem::path& model, const BuildOptions& options = {});

/// Loads an engine file, or builds an ONNX file as it stands.
OCTAVO_API Engine open(const std::filesystem::path& engine_or_model, const LoadOptions& options = {});

}  // namespace octavo
