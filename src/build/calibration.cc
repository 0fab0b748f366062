#include "build/calibration.h"

#include "base/system.h"
#include "quantize/budget.h"
#include "quantize/calibrate.h"
#include "quantize/for_tensorrt.h"

namespace octavo {
namespace {

using quantize::Cache;
using quantize::FloatLayers;
using quantize::Quantized;
using quantize::Trials;

constexpr std::string_view kRemedy = "give calibration data to make a new one";

bool is_file(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

Json accuracy_of(const quantize::Judge::Meters& meters, const Trials& trials, double max_error) {
  return {{"error", quantize::worst_error(meters)},
          {"max_error", max_error},
          {"samples", trials.samples()},
          {"tensors", quantize::describe(meters)}};
}

}  // namespace

FloatLayers layers_matching(const onnx::GraphProto& graph, const std::vector<std::string>& patterns) {
  std::map<std::string_view, std::vector<std::string>> named;
  for (const onnx::NodeProto& node : graph.node()) {
    if (!model::is_product(node)) continue;
    for (const std::string* name : {&node.name(), &node.output(0)}) named[*name].push_back(node.output(0));
  }
  const auto matching = [&](const std::string& pattern) {
    if (pattern.find_first_of("*?[\\") == std::string::npos) return named[pattern];
    std::vector<std::string> outputs;
    const auto matches = [&](const std::string& name) { return name == pattern || matches_wildcards(name, pattern); };
    for (const onnx::NodeProto& node : graph.node()) {
      if (model::is_product(node) && (matches(node.name()) || matches(node.output(0))))
        outputs.push_back(node.output(0));
    }
    return outputs;
  };
  FloatLayers layers;
  for (const std::string& pattern : patterns) {
    std::vector<std::string> outputs = matching(pattern);
    if (outputs.empty()) outputs = matching("*" + pattern + "*");
    if (outputs.empty() || pattern.empty()) {
      fail(
          "the keep-float pattern '{}' matches no Conv, ConvTranspose, Gemm or MatMul; * and ? are wildcards, and "
          "--verbose lists the layers",
          pattern);
    }
    for (const std::string& output : outputs)
      layers.emplace(output, fmt::format("it matches keep-float '{}'", pattern));
  }
  return layers;
}

Calibration::Calibration(const engine::EngineFile& file, model::Fingerprint fingerprint, const BuildOptions& options,
                         std::shared_ptr<plan::Backend> backend)
    : model_(file.model),
      usual_shapes_(file.usual_shapes),
      fingerprint_(std::move(fingerprint)),
      options_(options),
      backend_(std::move(backend)),
      cache_path_(options.cache.string()),
      asked_in_float_(layers_matching(model_.graph(), options.keep_float)) {}

void Calibration::log(const std::string& line) const {
  if (options_.log) options_.log(line);
}

void Calibration::warn(const std::string& line) { log(warnings_.emplace_back(line)); }

Data Calibration::open_samples() const {
  Json recorded_recipe;
  if (!options_.images.empty() && !options_.preprocess && is_file(cache_path_) &&
      !quantize::holds_tensorrt_cache(cache_path_)) {
    if (const Cache old = quantize::read_cache(cache_path_); old.fingerprint.graph == fingerprint_.graph)
      recorded_recipe = old.preprocess;
  }
  return open_data(model::inputs_of(model_), options_, usual_shapes_, recorded_recipe);
}

quantize::Observations Calibration::merge_observations() const {
  const model::Fingerprint normalised = model::fingerprint_of(model_);
  quantize::Observations all;
  while (const std::optional<std::string> part = options_.observations()) {
    all.merge(quantize::Observations::parse(*part, normalised));
    if (options_.progress) options_.progress(all.samples, 0);
  }
  return all;
}

Cache Calibration::calibrate() {
  const RangeMethod method = options_.precision == Precision::FP16 ? RangeMethod{RangeMethod::Kind::MinMax}
                                                                   : options_.method.value_or(RangeMethod());
  const auto statistic = options_.precision == Precision::FP16      ? quantize::Statistic::Magnitudes
                         : method.kind == RangeMethod::Kind::MinMax ? quantize::Statistic::Extremes
                                                                    : quantize::Statistic::Histograms;
  const Data data = options_.observations ? Data{{{}, "the calibration data"}} : open_samples();
  const quantize::Observations seen = options_.observations
                                          ? merge_observations()
                                          : quantize::Calibrator(model_, backend_, statistic).observe(data.source);
  Cache cache = quantize::ranges_from(seen, method, data.source.name);
  kept_ = seen.kept.runs(model::inputs_of(model_));
  check_for_cancel_ = [&progress = options_.progress, samples = cache.samples, total = data.total] {
    if (progress) progress(samples, total);
  };
  cache.fingerprint = fingerprint_;
  cache.preprocess = data.preprocess;
  cache.asked_in_float = asked_in_float_;
  return cache;
}

void Calibration::find_fp32_tensors(engine::EngineFile& file) {
  // Other inputs will go further than the samples did.
  constexpr float kHeadroom = 4;
  const Cache cache = calibrate();
  for (const auto& [site, ranges] : cache.ranges) {
    const float largest = std::max(-std::ranges::min(ranges.lowest), std::ranges::max(ranges.highest));
    if (!(largest * kHeadroom <= Half::kLargest) || (largest > 0 && largest < Half::kLeastPrecise))
      file.fp32_tensors.insert(site.tensor);
  }
  file.report.update(cache.summary());
  if (file.usual_shapes.empty()) file.usual_shapes = cache.input_shapes();
}

Trials Calibration::trials_for(const Cache& cache) const {
  Cache all_in_int8 = cache;
  all_in_int8.asked_in_float.clear();
  return {model_, quantize::scheme_for(model_, all_in_int8), kept_, backend_, options_.threads, check_for_cancel_};
}

void Calibration::hold_to_budget(Cache& cache, const Trials& trials) const {
  if (!options_.max_error) return;
  const auto recipe = [&](const FloatLayers& layers) {
    cache.moved_to_float = layers;
    return quantize::quantize(model_, cache).model;
  };
  const quantize::Retreat retreat =
      quantize::hold_to_budget(quantize::scheme_for(model_, cache), recipe, trials, *options_.max_error, options_.log);
  cache.moved_to_float = retreat.layers;
  cache.accuracy = accuracy_of(retreat.meters, trials, *options_.max_error);
  cache.accuracy.update({{"layers_moved", retreat.layers.size()},
                         {"error_before_moving", retreat.first_error},
                         {"tensorrt", quantize::try_tensorrt_forms(model_, cache, trials)}});
}

Quantized Calibration::from_data(bool tries_tensorrt_cache) {
  Cache cache = calibrate();
  const Trials trials = trials_for(cache);
  kept_ = trials.runs();
  if (tries_tensorrt_cache) {
    if (std::optional<Quantized> theirs = from_tensorrt_cache_if_right(trials)) return std::move(*theirs);
  }
  for (auto& [site, ranges] : cache.ranges) ranges.mean = trials.means(site);
  hold_to_budget(cache, trials);
  if (!cache_path_.empty()) {
    const std::optional<fs::path> old = quantize::write_cache(cache_path_, cache);
    log(fmt::format("wrote the cache {}{}", cache_path_,
                    old ? fmt::format("; the old one is now {}", old->string()) : ""));
  }
  return quantize::quantize(model_, cache);
}

Quantized Calibration::from_tensorrt_cache() const {
  const quantize::TensorRtCache cache = quantize::read_tensorrt_cache(cache_path_);
  if (options_.method) {
    fail("the cache {} is TensorRT's, and its ranges are already chosen; leave the method out, or {}", cache_path_,
         kRemedy);
  }
  return within(cache_path_, [&] { return quantize::quantize(model_, cache, usual_shapes_, asked_in_float_); });
}

std::optional<Quantized> Calibration::from_tensorrt_cache_if_right(const Trials& trials) {
  std::optional<Quantized> quantized;
  try {
    quantized = from_tensorrt_cache();
  } catch (const Error& error) {
    warn(fmt::format("calibrating afresh: {}", error.what()));
  }
  if (!quantized || !options_.max_error) return quantized;
  const quantize::Judge::Meters meters = trials.measure(quantized->model);
  if (const double error = quantize::worst_error(meters); error > *options_.max_error) {
    warn(fmt::format("calibrating afresh: TensorRT's cache {} gives an error of {:.3g}, over the budget of {}",
                     cache_path_, error, *options_.max_error));
    return std::nullopt;
  }
  quantized->summary.update({{"unchecked", false}, {"accuracy", accuracy_of(meters, trials, *options_.max_error)}});
  return quantized;
}

// Other weights make other channels loud, so only a tensor's whole range says anything about them.
Quantized Calibration::for_other_weights(Cache cache) {
  constexpr float kHeadroom = 2;
  const std::string news = fmt::format(
      "the cache {} was made with other weights, so each tensor takes twice its whole range, {}; calibrate again for "
      "the best result",
      cache_path_, options_.max_error ? "checked only on the example inputs" : "unchecked");
  warn(news);
  for (auto& [site, ranges] : cache.ranges) {
    if (ranges.lowest.empty()) continue;
    ranges = {std::vector(ranges.lowest.size(), kHeadroom * std::ranges::min(ranges.lowest)),
              std::vector(ranges.lowest.size(), kHeadroom * std::ranges::max(ranges.highest))};
  }
  cache.moved_to_float.clear();
  cache.accuracy = {};
  calibrate();
  hold_to_budget(cache, trials_for(cache));
  return within(cache_path_, [&] { return quantize::quantize(model_, cache); });
}

Quantized Calibration::from_own_cache() {
  Cache cache = quantize::read_cache(cache_path_);
  cache.asked_in_float.insert(asked_in_float_.begin(), asked_in_float_.end());
  if (cache.fingerprint.graph != fingerprint_.graph)
    fail("the cache {} belongs to another model; {}", cache_path_, kRemedy);
  if (options_.method && quantize::describe(*options_.method) != cache.method)
    fail("the cache {} was made with the method {}; {}", cache_path_, cache.method, kRemedy);
  if (cache.fingerprint.weights != fingerprint_.weights) {
    if (options_.cache_use == CacheUse::Require && has_data(options_)) return for_other_weights(std::move(cache));
    fail("the cache {} was made with other weights; {}", cache_path_, kRemedy);
  }
  if (!options_.max_error && !cache.moved_to_float.empty()) {
    cache.moved_to_float.clear();
    cache.accuracy = {};
  }
  // The default gives way to the budget that the cache was made under.
  if (options_.max_error && *options_.max_error != kDefaultMaxError &&
      !(cache.accuracy.contains("error") && cache.accuracy.at("error") <= *options_.max_error)) {
    fail("the cache {} was not held to an error of {}; {}", cache_path_, *options_.max_error, kRemedy);
  }
  return within(cache_path_, [&] { return quantize::quantize(model_, cache); });
}

Quantized Calibration::quantize() {
  const CacheUse use = has_data(options_) ? options_.cache_use : CacheUse::Require;
  if (use == CacheUse::Replace) return from_data(false);
  if (use == CacheUse::Require) {
    if (std::error_code ignored; !fs::exists(cache_path_, ignored))
      fail("the cache {} does not exist; {}", cache_path_, kRemedy);
    return quantize::holds_tensorrt_cache(cache_path_) ? from_tensorrt_cache() : from_own_cache();
  }
  if (!is_file(cache_path_)) {
    warn(fmt::format("calibrating: the cache {} does not exist yet", cache_path_));
    return from_data(false);
  }
  if (quantize::holds_tensorrt_cache(cache_path_)) return from_data(true);
  try {
    Quantized quantized = from_own_cache();
    log(fmt::format("using the cache {}, and none of the data", cache_path_));
    return quantized;
  } catch (const Error& error) {
    const std::string_view reason = error.what();
    warn(fmt::format("calibrating afresh: {}", reason.substr(0, reason.rfind(';'))));
  }
  return from_data(false);
}

}  // namespace octavo
