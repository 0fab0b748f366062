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
  std::string text = "{\n";
  for (const auto& [key, value] : head.items()) text += fmt::format("  \"{}\": {},\n", key, to_text(value));
  std::vector<std::string> lines;
  for (const auto& [site, ranges] : cache.ranges) {
    lines.push_back(fmt::format(R"(    {{"name":{},"axis":{},"min":[{}],"max":[{}]}})", to_text(Json(site.tensor)),
                                site.axis, fmt::join(ranges.lowest, ","), fmt::join(ranges.highest, ",")));
  }
  return text + fmt::format("  \"tensors\": [\n{}\n  ]\n}}\n", fmt::join(lines, ",\n"));
}

Ranges to_ranges(const Json& entry) {
  Ranges ranges{entry.at("min").get<std::vector<float>>(), entry.at("max").get<std::vector<float>>()};
  const auto is_range = [](float low, float high) { return std::isfinite(low) && std::isfinite(high) && low <= high; };
  if (!std::ranges::equal(ranges.lowest, ranges.highest, is_range)) {
    fail("the ranges of {} are not finite pairs of min <= max; calibrate again", to_text(entry.at("name")));
  }
  return ranges;
}

Cache from_json(const Json& json) {
  if (!json.is_object() || json.value("format", "") != kFormat) fail("this is not an octavo calibration cache");
  if (const int version = json.at("version"); version != kCacheVersion) {
    fail("the cache has format {}, and this octavo reads format {}; upgrade octavo or calibrate again", version,
         kCacheVersion);
  }
  Cache cache{{json.at("graph"), json.at("weights")}, json.at("samples"), json.at("preprocess"), {}, {}};
  for (const auto& [name, input] : json.at("input_ranges").items())
    cache.inputs[name] = {input.at("shape").get<Shape>(), input.at("min"), input.at("max")};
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

Json Cache::summary() const {
  Json json = {
      {"method", "minmax"}, {"samples", samples}, {"preprocess", preprocess}, {"input_ranges", Json::object()}};
  for (const auto& [name, input] : inputs)
    json["input_ranges"][name] = {{"shape", input.shape}, {"min", input.lowest}, {"max", input.highest}};
  return json;
}

bool is_cache(std::string_view first_bytes) {
  return first_bytes.find(kFormat) != std::string_view::npos || first_bytes.starts_with("TRT-");
}

Cache read_cache(const fs::path& path) {
  const std::string text = read_file(path);
  return within(path.string(), [&] {
    if (text.empty()) fail("the cache is empty; calibrate again");
    if (text.starts_with("TRT-"))
      fail("this is a TensorRT cache, which this release does not read; calibrate with data");
    try {
      return from_json(Json::parse(text));
    } catch (const Json::exception& error) {
      const std::string_view reason = reason_of(error);
      fail("the cache is cut short, damaged or not UTF-8 ({}); restore it or calibrate again",
           reason.substr(0, reason.find("; last read")));
    }
  });
}

std::optional<fs::path> write_cache(const fs::path& path, const Cache& cache) {
  const std::string text = to_cache_text(cache);
  std::error_code ignored;
  const std::string old = fs::is_regular_file(path, ignored) ? read_file(path) : "";
  std::optional<fs::path> kept;
  if (!old.empty() && old != text) {
    for (int number = 1; !kept || (fs::exists(*kept, ignored) && read_file(*kept) != old); ++number) {
      kept = fmt::format("{}.old{}", path.string(), number == 1 ? "" : std::to_string(number));
    }
    write_file(*kept, old);
  }
  write_file(path, text);
  return kept;
}

}  // namespace octavo::quantize
