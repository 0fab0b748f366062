#include "quantize/calibrate.h"

#include "engine/inputs.h"
#include "engine/session.h"

namespace octavo::quantize {
namespace {

void summarise(Cache& cache, const TensorInfo& info, const Tensor& tensor) {
  const auto [lowest, highest] = extremes_of(tensor);
  check_finite(lowest, info.name);
  check_finite(highest, info.name);
  Shape shape = tensor.shape();
  if (!info.shape.empty() && info.shape[0] >= 0) shape[0] = info.shape[0];
  InputSummary& summary = cache.inputs.try_emplace(info.name, InputSummary{shape, lowest, highest}).first->second;
  summary.lowest = std::min(summary.lowest, lowest);
  summary.highest = std::max(summary.highest, highest);
  if (std::pair(element_count(shape), shape) > std::pair(element_count(summary.shape), summary.shape))
    summary.shape = shape;
}

}  // namespace

Calibrated calibrate(const onnx::ModelProto& model, const SampleSource& source,
                     const std::shared_ptr<plan::Backend>& backend, Statistic statistic, const RangeMethod& method) {
  const std::vector<TensorInfo> inputs = model::inputs_of(model);
  const bool counts = statistic == Statistic::Histograms;
  std::optional<Observer> observer;
  // Small batches stay in a CPU's caches; large ones fill a GPU.
  Batcher batcher(inputs, backend->device().is_cuda() ? 1 << 22 : 1 << 17, /*evenly=*/counts, [&](const Run& run) {
    within(run.name, [&] {
      if (!observer)
        observer.emplace(model, engine::shapes_of(engine::in_order(inputs, run.inputs)), statistic, backend);
      observer->observe(run.inputs, counts ? run.rows / run.samples : 1);
    });
  });

  Cache cache;
  KeptSamples kept;
  cache.samples = read_samples(inputs, source, *backend, [&](Sample sample) {
    for (int i = 0; i < count_of(inputs); ++i)
      within(sample.name, [&] { summarise(cache, inputs[i], sample.tensors[i]); });
    kept.offer(sample);
    batcher.add(std::move(sample));
  });
  batcher.flush();
  const auto is_silent = [](const auto& input) { return input.second.lowest == 0 && input.second.highest == 0; };
  if (!observer || std::ranges::all_of(cache.inputs, is_silent))
    fail("every input in {} is all zeros; calibrate on real samples", source.name);
  cache.method = describe(method);
  cache.ranges = observer->ranges(method);
  return {std::move(cache), kept.runs(inputs)};
}

}  // namespace octavo::quantize
