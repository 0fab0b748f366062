#include "engine/file.h"
#include "lower/lower.h"
#include "model/normalise.h"
#include "octavo/tools.h"
#include "quantize/quantize.h"

namespace octavo {
namespace {

Json describe(const std::vector<TensorInfo>& infos) {
  Json list = Json::array();
  for (const TensorInfo& info : infos) {
    list.push_back(
        {{"name", info.name}, {"dtype", name_of(info.dtype)}, {"shape", info.any_rank ? Json() : Json(info.shape)}});
  }
  return list;
}

Json describe(const onnx::ModelProto& model) {
  return {{"inputs", describe(model::inputs_of(model))},
          {"outputs", describe(model::outputs_of(model))},
          {"metadata", model::metadata_of(model)}};
}

Json inspect_engine(std::string_view bytes) {
  const engine::EngineFile file = engine::parse(bytes);
  std::map<std::string, int> kernels;
  std::map<std::string, int> drivers;
  for (const auto& [key, image] : file.kernels) {
    const std::string target = key.substr(0, key.find('/'));
    ++kernels[target];
    if (!cuda::is_choice(key)) drivers[target] = std::max(drivers[target], cuda::oldest_driver_for(key, image));
  }
  Json json = {{"kind", "engine"},
               {"format", engine::kFormatVersion},
               {"bytes", bytes.size()},
               {"built_for", file.built_for_gpu ? "cuda" : "cpu"},
               {"kernels", kernels},
               {"oldest_driver", drivers},
               {"profiles", engine::to_json(file.profiles)},
               {"usual_shapes", file.usual_shapes}};
  json.update(describe(file.model));
  json.update(file.report);
  return json;
}

Json inspect_model(const onnx::ModelProto& model) {
  std::map<std::string, int> operators;
  for (const onnx::NodeProto& node : model.graph().node()) ++operators[node.op_type()];
  int64_t parameters = 0;
  for (const onnx::TensorProto& tensor : model.graph().initializer())
    parameters += element_count({tensor.dims().begin(), tensor.dims().end()});
  Json json = {{"kind", "model"},
               {"producer", model.producer_name()},
               {"opset", model::opset_of(model)},
               {"parameters", parameters},
               {"operators", operators}};
  for (const onnx::NodeProto& node : model.graph().node()) {
    json["nodes"].push_back(
        {{"name", node.name()}, {"op", node.op_type()}, {"inputs", node.input()}, {"outputs", node.output()}});
  }
  try {
    json.update(describe(model));
    model::normalise(model, lower::is_supported);
  } catch (const Error& error) {
    json["problem"] = error.what();
  }
  return json;
}

Json inspect_cache(const quantize::TensorRtCache& cache, const fs::path& model) {
  Json json = {{"kind", "tensorrt cache"}, {"method", cache.header}, {"tensors", Json::array()}};
  for (const auto& [name, scale] : cache.scales) json["tensors"].push_back({{"name", name}, {"scale", scale}});
  if (!model.empty())
    json["coverage"] = quantize::coverage(model::normalise(model::read(model), lower::is_supported), cache, {});
  return json;
}

Json inspect_cache(const quantize::Cache& cache, const fs::path& model) {
  Json json = {{"kind", "cache"},
               {"format", quantize::kCacheVersion},
               {"graph", cache.fingerprint.graph},
               {"weights", cache.fingerprint.weights}};
  json.update(cache.summary());
  if (!model.empty()) {
    const model::Fingerprint fingerprint = model::fingerprint_of(model::read(model));
    json["match"] = {{"graph", fingerprint.graph == cache.fingerprint.graph},
                     {"weights", fingerprint.weights == cache.fingerprint.weights}};
  }
  json["tensors"] = Json::array();
  for (const auto& [site, ranges] : cache.ranges) {
    if (ranges.lowest.empty()) continue;
    json["tensors"].push_back({{"name", site.tensor},
                               {"channels", ranges.lowest.size()},
                               {"min", std::ranges::min(ranges.lowest)},
                               {"max", std::ranges::max(ranges.highest)}});
  }
  return json;
}

}  // namespace

std::string_view version() { return OCTAVO_VERSION; }

std::vector<std::string> operators() {
  std::set<std::string> names;
  for (const auto& list : {lower::lowered_operators(), model::expanded_operators()})
    names.insert(list.begin(), list.end());
  return {names.begin(), names.end()};
}

CacheScales read_cache(const fs::path& path) {
  if (quantize::holds_tensorrt_cache(path)) {
    quantize::TensorRtCache cache = quantize::read_tensorrt_cache(path);
    return {std::move(cache.header), std::move(cache.scales)};
  }
  const quantize::Cache cache = quantize::read_cache(path);
  return {cache.method, cache.tensor_scales()};
}

std::string inspect(const fs::path& path, const fs::path& model) {
  const std::string start = read_file(path, 0, 256);
  if (quantize::is_tensorrt_cache(start)) return to_text(inspect_cache(quantize::read_tensorrt_cache(path), model));
  if (quantize::is_cache(start)) return to_text(inspect_cache(quantize::read_cache(path), model));
  if (!model.empty()) {
    const std::string other = read_file(model, 0, 256);
    if (quantize::is_tensorrt_cache(other) || quantize::is_cache(other)) return inspect(/*path=*/model, /*model=*/path);
    fail("neither {} nor {} is a calibration cache; give one file, or a cache and a model", path.string(),
         model.string());
  }
  if (!engine::is_engine(start)) return to_text(inspect_model(model::read(path)));
  const std::string bytes = read_file(path);
  return within(path.string(), [&] { return to_text(inspect_engine(bytes)); });
}

}  // namespace octavo
