#include "quantize/for_tensorrt.h"

#include "engine/exports.h"
#include "quantize/quantize.h"
#include "quantize/steps.h"

namespace octavo::quantize {
namespace {

using StepOf = std::function<double(const Site& input, std::size_t channel)>;

// The mean over the filters of the input's rounding noise against its range, as the weights pass them on.
double coarseness(const WeightedLayer& layer, const Scheme& scheme, const Cache& cache, const StepOf& step_of) {
  std::vector<double> steps, spans, noise(layer.filters()), signal(layer.filters());
  for (const auto& [site, channel] : scheme.carried.at(layer.input).channels) {
    spans.push_back(cache.ranges.at(site).highest[channel] - cache.ranges.at(site).lowest[channel]);
    steps.push_back(std::min(step_of(layer.input, steps.size()), spans.back()));
  }
  layer.for_each_kernel([&](std::span<const float> kernel, int64_t filter, int64_t channel) {
    const double power = std::inner_product(kernel.begin(), kernel.end(), kernel.begin(), 0.0);
    noise[filter] += power * steps[channel] * steps[channel];
    signal[filter] += power * spans[channel] * spans[channel];
  });
  double sum = 0;
  for (std::size_t filter = 0; filter < noise.size(); ++filter)
    sum += signal[filter] > 0 ? noise[filter] / signal[filter] : 0;
  return sum / static_cast<double>(noise.size());
}

}  // namespace

Json try_tensorrt_forms(const onnx::ModelProto& model, const Cache& cache, const Trials& trials) {
  constexpr std::size_t kNamed = 5;
  const Scheme scheme = scheme_for(model, cache);
  const auto tried = [&](onnx::ModelProto form, const StepOf& step_of) {
    std::multimap<double, std::string, std::greater<>> ranked;
    for (const WeightedLayer& layer : scheme.layers)
      ranked.emplace(coarseness(layer, scheme, cache, step_of), model::label_of(model.graph().node(layer.node)));
    Json result = {{"error", worst_error(trials.measure(std::move(form)))}, {"layers", Json::array()}};
    for (const auto& entry : ranked) {
      if (result["layers"].size() < kNamed) result["layers"].push_back(entry.second);
    }
    return result;
  };

  Quantized ours = quantize(model, cache);
  const TensorRtCache exported{"", ours.scales};
  Json forms;
  forms["cache"] = tried(quantize_per_tensor(model, scheme, exported).model,
                         [&](const Site& input, std::size_t) { return exported.scales.at(input.tensor); });
  const std::map<Site, Steps> steps = choose_steps(scheme, cache.ranges, cache.samples);
  // A model that came with zero points of its own may have no signed form, and then the export says so.
  if (model::is_quantized(model)) return forms;
  forms["signed"] = tried(engine::signed_form(std::move(ours.model)),
                          [&](const Site& input, std::size_t channel) { return steps.at(input).scales[channel]; });
  return forms;
}

}  // namespace octavo::quantize
