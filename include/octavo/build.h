#pragma once

#include "octavo/data.h"
#include "octavo/engine.h"

namespace octavo {

enum class Precision : std::uint8_t { FP32, FP16, INT8 };

struct ShapeRange {
  Shape smallest, usual, largest;
};

/// The shapes that an engine accepts, by input name.
using Profile = std::map<std::string, ShapeRange>;

/// Gives the next batch of samples for the named inputs, or nothing at the end. Its exceptions pass through `build`.
using Batches = std::function<std::optional<Tensors>(const std::vector<std::string>& input_names)>;

/// How a channel's range is chosen from the values that it took.
struct OCTAVO_API RangeMethod {
  enum class Kind : std::uint8_t { MinMax, Entropy, Percentile, LeastSquares };
  Kind kind = Kind::MinMax;
  double percentile = 99.99;

  /// "minmax", "entropy", "percentile" or "mse".
  static RangeMethod named(std::string_view name, std::optional<double> percentile = {});
};

/// Called after each calibration sample; `total` is 0 if unknown. Throw from it to cancel the build.
using Progress = std::function<void(std::int64_t done, std::int64_t total)>;

/// Draws a bar on standard error, if that is a terminal.
OCTAVO_API Progress terminal_progress();

struct BuildOptions : LoadOptions {
  Precision precision = Precision::FP32;

  /// Calibration data: one of these four. FP16 uses it to find the tensors that must stay FP32.
  Batches calibration;
  std::vector<std::filesystem::path> input_files;  ///< .npz, .npy, or Polygraphy's JSON
  std::string loader_script;                       ///< "file.py" or "file.py:function"
  std::filesystem::path images;
  /// Needed with `images`, unless `cache` already holds a recipe.
  std::optional<Preprocess> preprocess;
  /// 0 uses every sample.
  std::int64_t max_samples = 0;
  /// By default min-max, or whatever made the cache that is read.
  std::optional<RangeMethod> method;
  /// Written when there is data. Read when there is none, and then it may be TensorRT's.
  std::filesystem::path cache;

  /// Without any, a dynamic dimension takes any size.
  std::vector<Profile> profiles;
  /// Further GPUs to compile kernels for, such as "sm_87".
  std::vector<std::string> targets;
  /// Where to save the engine, if anywhere. It is checked before the long work.
  std::filesystem::path output;

  Progress progress;
};

/// Compiles an ONNX file.
OCTAVO_API Engine build(const std::filesystem::path& model, const BuildOptions& options = {});

/// Loads an engine file, or builds an ONNX file as it stands.
OCTAVO_API Engine open(const std::filesystem::path& engine_or_model, const LoadOptions& options = {});

}  // namespace octavo
