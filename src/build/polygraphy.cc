#include "octavo/polygraphy.h"

#include "base/embedded.h"
#include "build/data.h"
#include "data/loader_script.h"
#include "engine/inputs.h"

namespace octavo::polygraphy {

std::vector<Tensors> read_batches(const std::vector<TensorInfo>& inputs, const DataOptions& options) {
  std::vector<Tensors> batches;
  const Data data = open_data(inputs, options, {}, {});
  while (options.max_samples == 0 || std::ssize(batches) < options.max_samples) {
    const std::optional<quantize::Batch> batch = data.source.next();
    if (!batch) break;
    batches.emplace_back();
    within(batch->origin, [&] {
      const std::vector<Tensor> tensors = engine::in_order(inputs, batch->tensors);
      for (std::size_t i = 0; i < inputs.size(); ++i)
        batches.back()[inputs[i].name] = engine::with_declared_type(inputs[i], tensors[i]);
    });
  }
  if (batches.empty()) fail("{} has no samples", data.source.name);
  return batches;
}

std::vector<Tensors> run_in_onnx_runtime(const fs::path& model, const std::vector<Tensors>& batches) {
  const TemporaryFolder folder;
  fs::create_symlink(fs::absolute(model), folder.path / "model");
  write_file(folder.path / "run.py", loader_files()[1].text);
  for (std::size_t i = 0; i < batches.size(); ++i) save_tensors(folder.path / fmt::format("{}.npz", i), batches[i]);
  data::LoaderScript script(folder.path / "run.py", {});
  std::vector<Tensors> outputs;
  try {
    while (std::optional<Tensors> batch = script.next()) outputs.push_back(std::move(*batch));
  } catch (const Error&) {
    fail("ONNX Runtime could not run {}; its own message is above", model.string());
  }
  return outputs;
}

Difference difference(const Tensor& actual, const Tensor& expected, const Tolerance& tolerance) {
  using Statistic = Tolerance::Statistic;
  const std::vector<double> ours = to_vector<double>(actual), theirs = to_vector<double>(expected);
  if (ours.empty()) return {true, 0, 0};
  std::vector<double> absolute, relative;
  bool all_within = true;
  for (std::size_t i = 0; i < ours.size(); ++i) {
    absolute.push_back(tolerance.infinities_are_equal && ours[i] == theirs.at(i) ? 0
                                                                                 : std::abs(ours[i] - theirs.at(i)));
    relative.push_back(absolute.back() / (std::abs(theirs[i]) + std::numeric_limits<double>::epsilon()));
    if (std::isnan(relative.back())) return {false, NAN, NAN};
    all_within &= absolute.back() <= tolerance.absolute || relative.back() <= tolerance.relative;
  }
  const auto summary = [&](std::vector<double>& values) {
    if (tolerance.statistic == Statistic::Mean)
      return std::reduce(values.begin(), values.end()) / static_cast<double>(values.size());
    if (tolerance.statistic != Statistic::Median) return std::ranges::max(values);
    std::ranges::sort(values);
    return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
  };
  Difference result{all_within, summary(absolute), summary(relative)};
  if (tolerance.statistic != Statistic::Elementwise)
    result.is_within = result.absolute <= tolerance.absolute || result.relative <= tolerance.relative;
  return result;
}

bool is_finite(const Tensor& tensor) {
  const auto [lowest, highest] = extremes_of(tensor);
  return std::isfinite(lowest) && std::isfinite(highest);
}

}  // namespace octavo::polygraphy
