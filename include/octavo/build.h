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
  enum class Kind : std::uint8_t { Auto, MinMax, Entropy, Percentile, LeastSquares };
  Kind kind = Kind::Auto;
  double percentile = 99.99;

  /// "auto", "minmax", "entropy", "percentile" or "mse".
  static RangeMethod named(std::string_view name, std::optional<double> percentile = {});
};

/// Called after each calibration sample; `total` is 0 if unknown. Throw from it to cancel the build.
using Progress = std::function<void(std::int64_t done, std::int64_t total)>;

/// Draws a bar on standard error, if that is a terminal.
OCTAVO_API Progress terminal_progress();

/// Where samples come from: one of `calibration`, `input_files`, `loader_script` and `images`.
struct DataOptions : LoadOptions {
  Batches calibration;
  std::vector<std::filesystem::path> input_files;  ///< .npz, .npy, or Polygraphy's JSON
  std::string loader_script;                       ///< "file.py" or "file.py:function"
  std::filesystem::path images;
  /// Needed with `images`, unless a cache or an engine already holds a recipe.
  std::optional<Preprocess> preprocess;
  /// 0 uses every sample.
  std::int64_t max_samples = 0;
  Progress progress;
};

/// What a build that has data does with a cache that is already there.
enum class CacheUse : std::uint8_t {
  Replace,  ///< calibrates
  Reuse,    ///< takes ours unchecked if it fits, or TensorRT's if it passes on the data; otherwise calibrates
  Require,  ///< never calibrates or writes; the data only checks a cache that is TensorRT's or has other weights
};

struct BuildOptions : DataOptions {
  /// FP16 uses data, if there is any, to find the tensors that must stay FP32.
  Precision precision = Precision::FP32;

  /// In place of samples: gives the next result of `Observer::observe`, or nothing at the end.
  std::function<std::optional<std::string>()> observations;

  /// By default Auto, or whatever made the cache that is read.
  std::optional<RangeMethod> method;
  /// Written when there is data. Read when there is none, and then it may be TensorRT's.
  std::filesystem::path cache;
  CacheUse cache_use = CacheUse::Replace;
  /// Layers move to float until the error on the samples is within this. Nothing skips the budget.
  std::optional<double> max_error = kDefaultMaxError;
  /// Layers that stay in float, by node or output name. `*` and `?` are wildcards.
  std::vector<std::string> keep_float;

  /// Without any, a dynamic dimension takes any size.
  std::vector<Profile> profiles;
  /// Further GPUs to compile kernels for, such as "sm_87".
  std::vector<std::string> targets;
  /// Times several kernels for each layer on the GPU at hand, at the usual shapes, and keeps the quickest.
  bool tune = false;
  /// The engine takes its image as uint8 [batch, height, width, channels], and applies `preprocess` to it but for
  /// resizing.
  bool takes_pixels = false;
  /// Where to save the engine, if anywhere. It is checked before the long work.
  std::filesystem::path output;
  /// Where to write a page that shows the error and time of each layer, if anywhere. It needs data.
  std::filesystem::path html;
};

/// Compiles an ONNX file.
OCTAVO_API Engine build(const std::filesystem::path& model, const BuildOptions& options = {});

/// Does the long part of calibration for a share of the samples, in any process. However they are shared out, a build
/// from all the results writes the cache that it would write from the samples.
class OCTAVO_API Observer {
 public:
  /// Takes the model's FP32 engine, and runs on its device.
  explicit Observer(const Engine& engine);
  /// Gives bytes for `BuildOptions::observations`, which only this release reads. One thread may call it at a time.
  std::string observe(const Batches& batches);

 private:
  struct State;
  std::shared_ptr<State> state_;
};

/// Loads an engine file, or builds an ONNX file as it stands.
OCTAVO_API Engine open(const std::filesystem::path& engine_or_model, const LoadOptions& options = {});

}  // namespace octavo
