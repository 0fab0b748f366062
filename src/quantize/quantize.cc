#include "quantize/quantize.h"

#include <cmath>

#include "engine/inputs.h"
#include "quantize/write_qdq.h"

namespace octavo::quantize {
namespace {

std::string objection_to(const Site& site, const Cache& cache) {
  const auto found = cache.ranges.find(site);
  if (found == cache.ranges.end()) return fmt::format("the cache has no range for '{}'", site.tensor);
  const auto is_zero = [](float value) { return value == 0; };
  const bool silent =
      std::ranges::all_of(found->second.lowest, is_zero) && std::ranges::all_of(found->second.highest, is_zero);
  return silent ? fmt::format("'{}' was 0 in every sample, so its range is unknown", site.tensor) : "";
}

// The cache's shapes where the model leaves them open, since it may have been exported again at another size.
std::vector<Shape> sample_shapes(const onnx::ModelProto& model, const Cache& cache) {
  const std::vector<TensorInfo> inputs = model::inputs_of(model);
  std::vector<Shape> shapes = engine::in_order(inputs, cache.input_shapes());
  for (int i = 0; i < count_of(inputs); ++i) {
    for (int axis = 0; axis < std::min(count_of(shapes[i]), count_of(inputs[i].shape)); ++axis) {
      if (inputs[i].shape[axis] >= 0) shapes[i][axis] = inputs[i].shape[axis];
    }
    engine::check_shape(inputs[i], shapes[i]);
  }
  return shapes;
}

// Any sizes at which the model runs will do; networks commonly need a multiple of 32 or 64.
std::vector<Shape> sample_shapes(const onnx::ModelProto& model, const Shapes& usual_shapes) {
  const std::vector<TensorInfo> inputs = model::inputs_of(model);
  if (!usual_shapes.empty()) return engine::in_order(inputs, usual_shapes);
  std::vector<Shape> shapes;
  for (TensorInfo info : inputs) {
    if (info.any_rank) fail("input '{}' has no declared shape; give one with --opt-shapes", info.name);
    if (!info.shape.empty() && info.shape[0] < 0) info.shape[0] = 1;
    std::ranges::replace(info.shape, -1, 256);
    shapes.push_back(info.shape);
  }
  return shapes;
}

std::string objection_to(const Site& site, const ScaleFinder& finder) {
  const std::optional<float> scale = finder.find(site.tensor);
  if (!scale) return fmt::format("the cache has no scale for '{}'", site.tensor);
  return std::isnormal(*scale) && *scale > 0 ? ""
                                             : fmt::format("the cache's scale for '{}' is {}", site.tensor, *scale);
}

// `scale_of` gives the signed scale that covers one channel.
Quantized finish(onnx::ModelProto model, const Scheme& scheme, std::map<Site, Steps> steps,
                 const std::function<float(const Source&)>& scale_of) {
  Quantized quantized{std::move(model), scheme.float_reasons, {}, {}, {}};
  for (const auto& [site, tensor] : scheme.carried) {
    float& scale = quantized.scales[site.tensor];
    for (const Source& source : tensor.channels) scale = std::max(scale, scale_of(source));
  }
  std::map<std::string, std::array<float, 2>> ranges;
  for (const WeightedLayer& layer : scheme.layers) {
    const Steps& of_input = steps.at(layer.input);
    const float step = std::ranges::max(of_input.scales),
                below = of_input.dtype == DType::Int8 ? 128 : static_cast<float>(of_input.zero_point);
    ranges[layer.input.tensor] = {0 - below * step, (255 - below) * step};
  }
  quantized.summary["ranges"] = ranges;
  write_qdq(*quantized.model.mutable_graph(), scheme, std::move(steps));
  return quantized;
}

}  // namespace

Scheme scheme_for(const onnx::ModelProto& model, const Cache& cache) {
  FloatLayers in_float = cache.asked_in_float;
  in_float.insert(cache.moved_to_float.begin(), cache.moved_to_float.end());
  Scheme scheme = find_scheme(model, sample_shapes(model, cache), in_float,
                              [&](const Site& site) { return objection_to(site, cache); });
  for (const Site& site : scheme.rounded_sites()) {
    const std::size_t channels = scheme.carried.at(site).channels.size(), ranges = cache.ranges.at(site).lowest.size();
    if (ranges != channels)
      fail("the cache has {} ranges for the {} channels of '{}'; calibrate again", ranges, channels, site.tensor);
  }
  return scheme;
}

Quantized quantize(onnx::ModelProto model, const Cache& cache) {
  const std::vector<Shape> shapes = sample_shapes(model, cache);
  const Scheme scheme = scheme_for(model, cache);
  Quantized quantized =
      finish(std::move(model), scheme, choose_steps(scheme, cache.ranges, cache.samples),
             [&](const Source& source) { return cache.ranges.at(source.site).tensor_scale(source.channel); });
  quantized.sample_shapes = shapes;
  quantized.summary.update(cache.summary());
  return quantized;
}

Quantized quantize_per_tensor(onnx::ModelProto model, const Scheme& scheme, const TensorRtCache& cache) {
  const ScaleFinder finder(model.graph(), cache);
  const auto scale_of = [&](const Source& source) { return finder.find(source.site.tensor).value_or(0); };
  std::map<Site, Steps> steps;
  for (const auto& [site, tensor] : scheme.carried) {
    std::ranges::transform(tensor.channels, std::back_inserter((steps[site] = {DType::Int8, 0, {}}).scales), scale_of);
  }
  return finish(std::move(model), scheme, std::move(steps), scale_of);
}

Json coverage(const onnx::ModelProto& model, const TensorRtCache& cache, const Shapes& usual_shapes) {
  const ScaleFinder finder(model.graph(), cache);
  const std::vector<Site> needed = find_scheme(model, sample_shapes(model, usual_shapes)).rounded_sites();
  const auto covered =
      std::ranges::count_if(needed, [&](const Site& site) { return finder.find(site.tensor).has_value(); });
  return {{"needed", needed.size()},
          {"covered", covered},
          {"names", cache.scales.size()},
          {"known_names", finder.known_names()}};
}

Quantized quantize(onnx::ModelProto model, const TensorRtCache& cache, const Shapes& usual_shapes,
                   const FloatLayers& in_float) {
  const Json fit = coverage(model, cache, usual_shapes);
  if (const int covered = fit.at("covered"), needed = fit.at("needed"); 2 * covered < needed) {
    fail(
        "this TensorRT cache names only {} of the {} tensors that the model needs, so it belongs to another model or "
        "export; "
        "calibrate with data",
        covered, needed);
  }
  const ScaleFinder finder(model.graph(), cache);
  const std::vector<Shape> shapes = sample_shapes(model, usual_shapes);
  const Scheme scheme =
      find_scheme(model, shapes, in_float, [&](const Site& site) { return objection_to(site, finder); });
  Quantized quantized = quantize_per_tensor(std::move(model), scheme, cache);
  quantized.sample_shapes = shapes;
  quantized.summary.update({{"method", cache.header}, {"unchecked", true}, {"coverage", fit}});
  return quantized;
}

}  // namespace octavo::quantize
