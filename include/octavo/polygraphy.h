// What Polygraphy's `run` does: several runners on the same batches, its files, and its test of their outputs.
#pragma once

#include "octavo/build.h"

namespace octavo::polygraphy {

/// Every batch of `input_files` or `loader_script`, by the names of the inputs.
OCTAVO_API std::vector<Tensors> read_batches(const std::vector<TensorInfo>& inputs, const DataOptions& options);
/// Writes them as Polygraphy's JSON.
OCTAVO_API void save_batches(const std::filesystem::path& path, const std::vector<Tensors>& batches);

struct RunnerResults {
  std::string runner;
  std::vector<Tensors> outputs;  ///< by batch
};
/// Reads Polygraphy's RunResults, or any file of batches as those of one runner.
OCTAVO_API std::vector<RunnerResults> load_results(const std::filesystem::path& path);
OCTAVO_API void save_results(const std::filesystem::path& path, const std::vector<RunnerResults>& results);

/// Runs the model on the CPU, in the ONNX Runtime of the user's own Python.
OCTAVO_API std::vector<Tensors> run_in_onnx_runtime(const std::filesystem::path& model,
                                                    const std::vector<Tensors>& batches);

struct Tolerance {
  enum class Statistic : std::uint8_t { Elementwise, Max, Mean, Median };
  double absolute = 1e-5, relative = 1e-5;
  Statistic statistic = Statistic::Elementwise;
  bool infinities_are_equal = false;
};

struct Difference {
  bool is_within;
  double absolute, relative;  ///< the statistic's, or else the largest
};
/// Two tensors of one shape differ if they are past both tolerances, or either holds NaN.
OCTAVO_API Difference difference(const Tensor& actual, const Tensor& expected, const Tolerance& tolerance);
OCTAVO_API bool is_finite(const Tensor& tensor);

}  // namespace octavo::polygraphy
