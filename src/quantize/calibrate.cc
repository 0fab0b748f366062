#include "quantize/calibrate.h"

#include "engine/inputs.h"
#include "engine/session.h"

namespace octavo::quantize {
namespace {

InputSummary summary_of(const TensorInfo& info, const Tensor& tensor) {
  const auto [lowest, highest] = extremes_of(tensor);
  check_finite(lowest, info.name);
  check_finite(highest, info.name);
  Shape shape = tensor.shape();
  if (!info.shape.empty() && info.shape[0] >= 0) shape[0] = info.shape[0];
  return {shape, lowest, highest};
}

}  // namespace

Observations Calibrator::observe(const SampleSource& source) {
  const std::vector<TensorInfo> inputs = model::inputs_of(model_);
  const bool counts = statistic_ == Statistic::Histograms;
  if (probed_) probed_->forget();  // the last call may have failed midway
  // Small batches stay in a CPU's caches; large ones fill a GPU.
  Batcher batcher(inputs, backend_->device().is_cuda() ? 1 << 22 : 1 << 17, /*evenly=*/counts, [&](const Run& run) {
    within(run.name, [&] {
      if (!probed_)
        probed_.emplace(model_, engine::shapes_of(engine::in_order(inputs, run.inputs)), statistic_, backend_);
      probed_->observe(run.inputs, counts ? run.rows / run.samples : 1);
    });
  });

  Observations seen;
  seen.samples = read_samples(inputs, source, *backend_, [&](Sample sample) {
    for (int i = 0; i < count_of(inputs); ++i)
      within(sample.name, [&] { seen.add_input(inputs[i].name, summary_of(inputs[i], sample.tensors[i])); });
    seen.kept.offer(sample);
    batcher.add(std::move(sample));
  });
  batcher.flush();
  if (probed_) seen.sites = probed_->take();
  return seen;
}

Cache ranges_from(const Observations& observations, const RangeMethod& method, const std::string& source) {
  if (observations.samples == 0) fail("{} has no samples", source);
  const auto is_silent = [](const auto& input) { return input.second.lowest == 0 && input.second.highest == 0; };
  if (std::ranges::all_of(observations.inputs, is_silent))
    fail("every input in {} is all zeros; calibrate on real samples", source);
  Cache cache;
  cache.samples = observations.samples;
  cache.inputs = observations.inputs;
  cache.method = describe(method);
  for (const auto& [site, seen] : observations.sites) {
    const bool keeps_all = method.kind == RangeMethod::Kind::Auto && seen.is_decisive;
    cache.ranges[site] = choose_ranges(seen.statistics, keeps_all ? RangeMethod{RangeMethod::Kind::MinMax} : method);
  }
  return cache;
}

}  // namespace octavo::quantize
