#include "quantize/cache.h"

#include <cmath>

namespace octavo::quantize {
namespace {

constexpr std::string_view kFormat = "octavo calibration cache";

// One tensor to a line. Floats get the fewest digits that read back exactly.
std::string to_cache_text(const Cache& cache) {
  Json head = {{"format", kFormat},
               {"version", kCacheVersion},
               {"graph", cache.fingerprint.graph},
               {"weights", cache.fingerprint.weights}};
  head.update(cache.summary());
  head.update({{"asked_in_float", cache.asked_in_float}, {"moved_to_float", cache.moved_to_float}});
  std::string text = "{\n";
  for (const auto& [key, value] : head.items()) text += fmt::format("  \"{}\": {},\n", key, to_text(value));
  std::vector<std::string> lines;
  for (const auto& [site, ranges] : cache.ranges) {
    lines.push_back(fmt::format(R"(    {{"name":{},"axis":{},"min":[{}],"max":[{}],"mean":[{}]}})",
                                to_text(Json(site.tensor)), site.axis, fmt::join(ranges.lowest, ","),
                                fmt::join(ranges.highest, ","), fmt::join(ranges.mean, ",")));
  }
  return text + fmt::format("  \"tensors\": [\n{}\n  ]\n}}\n", fmt::join(lines, ",\n"));
}

Ranges to_ranges(const Json& entry) {
  Ranges ranges{entry.at("min").get<std::vector<float>>(), entry.at("max").get<std::vector<float>>(),
                entry.at("mean").get<std::vector<float>>()};
  const auto is_range = [](float low, float high) { return std::isfinite(low) && std::isfinite(high) && low <= high; };
  if (!std::ranges::equal(ranges.lowest, ranges.highest, is_range)) {
    fail("the ranges of {} are not finite pairs of min <= max; calibrate again", to_text(entry.at("name")));
  }
  if ((!ranges.mean.empty() && ranges.mean.size() != ranges.lowest.size()) ||
      !std::ranges::all_of(ranges.mean, [](float mean) { return std::isfinite(mean); })) {
    fail("{} needs a finite mean for each channel; calibrate again", to_text(entry.at("name")));
  }
  return ranges;
}

// Reads what reports and exports will, so that a fault shows here and not after the build.
void check_accuracy(const Json& accuracy) {
  for (const char* key : {"error", "max_error", "samples"}) accuracy.at(key).get<double>();
  accuracy.value("error_before_moving", 0.0);
  for (const Json& tensor : accuracy.at("tensors")) {
    tensor.at("name").get<std::string>();
    tensor.at("error").get<double>();
  }
  for (const Json& form : accuracy.value("tensorrt", Json::object())) form.at("layers").get<std::vector<std::string>>();
}

Cache from_json(const Json& json) {
  if (!json.is_object() || json.value("format", "") != kFormat) fail("this is not an octavo calibration cache");
  if (const int version = json.at("version"); version != kCacheVersion) {
    fail("the cache has format {}, and this octavo reads format {}; upgrade octavo or calibrate again", version,
         kCacheVersion);
  }
  Cache cache{{json.at("graph"), json.at("weights")},
              json.at("method"),
              json.at("samples"),
              json.at("preprocess"),
              {},
              {},
              json.at("asked_in_float").get<FloatLayers>(),
              json.at("moved_to_float").get<FloatLayers>(),
              json.at("accuracy")};
  if (cache.samples < 1) fail("the cache has no samples; calibrate again");
  if (!cache.accuracy.is_null()) check_accuracy(cache.accuracy);
  for (const auto& [name, input] : json.at("input_ranges").items()) {
    const InputSummary& summary =
        cache.inputs[name] = {input.at("shape").get<Shape>(), input.at("min"), input.at("max")};
    element_count(summary.shape);
    if (summary.lowest > summary.highest)
      fail("the range of the input '{}' ends before it starts; calibrate again", name);
  }
  for (const Json& entry : json.at("tensors")) {
    if (!cache.ranges.emplace(Site{entry.at("name"), entry.at("axis")}, to_ranges(entry)).second) {
      fail("it lists {} twice; remove one or calibrate again", to_text(entry.at("name")));
    }
  }
  return cache;
}

}  // namespace

Shapes Cache::input_shapes() const {
  Shapes shapes;
  for (const auto& [name, input] : inputs) shapes[name] = input.shape;
  return shapes;
}

std::map<std::string, float> Cache::tensor_scales() const {
  std::map<std::string, float> scales;
  for (const auto& [site, range] : ranges) {
    for (std::size_t channel = 0; channel < range.lowest.size(); ++channel)
      scales[site.tensor] = std::max(scales[site.tensor], range.tensor_scale(channel));
  }
  return scales;
}

Json Cache::summary() const {
  Json json = {{"method", method}, {"samples", samples}, {"preprocess", preprocess}, {"input_ranges", Json::object()}};
  for (const auto& [name, input] : inputs)
    json["input_ranges"][name] = {{"shape", input.shape}, {"min", input.lowest}, {"max", input.highest}};
  json["accuracy"] = accuracy;
  return json;
}

bool is_cache(std::string_view first_bytes) {
  return first_bytes.find(kFormat) != std::string_view::npos || first_bytes.starts_with("\xFF\xFE");
}

Cache read_cache(const fs::path& path) {
  const std::string text = read_file(path);
  return within(path.string(), [&] {
    if (text.empty()) fail("the cache is empty; calibrate again");
    const Json json = parse_json(text, "restore the cache or calibrate again");
    try {
      return from_json(json);
    } catch (const Json::exception& error) {
      fail("the cache is damaged ({}); restore it or calibrate again", reason_of(error));
    }
  });
}

std::optional<fs::path> write_cache(const fs::path& path, const Cache& cache) {
  return replace_keeping_old(path, to_cache_text(cache));
}

}  // namespace octavo::quantize
