#include "build/calibration.h"

#include "data/array_files.h"
#include "data/loader_script.h"
#include "data/photo_folder.h"
#include "quantize/calibrate.h"

namespace octavo {
namespace {

using quantize::Batch;
using quantize::Cache;

struct Data {
  quantize::BatchSource next;
  std::string name;
  int64_t total = 0;
  Json preprocess = {};
};

Preprocess recipe_for(const BuildOptions& options, const model::Fingerprint& fingerprint) {
  if (options.preprocess) return *options.preprocess;
  if (std::error_code ignored;
      fs::is_regular_file(options.cache, ignored) && !quantize::holds_tensorrt_cache(options.cache)) {
    const Cache old = quantize::read_cache(options.cache);
    if (!old.preprocess.is_null() && old.fingerprint.graph == fingerprint.graph) {
      if (options.log) options.log(fmt::format("preprocessing as recorded in {}", options.cache.string()));
      return data::preprocess_from_json(old.preprocess);
    }
  }
  fail(
      "photos need the model's preprocessing: give --preprocess imagenet, yolo or yolox, or its parts (preprocess= in "
      "Python)");
}

Data photos(const std::vector<TensorInfo>& inputs, const Preprocess& recipe, const BuildOptions& options,
            const Shapes& usual_shapes) {
  if (inputs.size() != 1)
    fail("the model has {} inputs, and photos can feed only one; calibrate with arrays instead", inputs.size());
  const data::PhotoFormat format(recipe, inputs[0], usual_shapes.empty() ? Shape() : usual_shapes.begin()->second);
  const auto folder =
      std::make_shared<data::PhotoFolder>(options.images, format, options.max_samples, options.threads, options.log);
  const auto next = [folder]() -> std::optional<Batch> {
    auto photos = folder->next();
    return photos ? std::optional(Batch{{{"", photos->batch}}, {}, std::move(photos->names)}) : std::nullopt;
  };
  return {next, options.images.string(), folder->size(), data::to_json(format.recipe())};
}

Data files(const std::vector<fs::path>& paths) {
  for (const fs::path& path : paths) read_file(path, 0, 1);
  const auto next = [&paths, opened = std::size_t{0}, batches = std::vector<Tensors>(),
                     used = std::size_t{0}]() mutable -> std::optional<Batch> {
    for (; used == batches.size(); used = 0) {
      if (opened == paths.size()) return std::nullopt;
      batches = data::load_batches(paths[opened++]);
    }
    Tensors tensors = std::move(batches[used++]);
    return Batch{std::move(tensors),
                 paths[opened - 1].string() + (batches.size() > 1 ? fmt::format(", batch {}", used) : "")};
  };
  return {next, paths.size() == 1 ? paths[0].string() : "the calibration files"};
}

Data numbered(std::function<std::optional<Tensors>()> read, const std::string& name) {
  const auto next = [read = std::move(read), name, number = 0]() mutable -> std::optional<Batch> {
    std::optional<Tensors> tensors = read();
    return tensors ? std::optional(Batch{std::move(*tensors), fmt::format("{}, batch {}", name, ++number)})
                   : std::nullopt;
  };
  return {next, name};
}

Data open_data(const onnx::ModelProto& model, const model::Fingerprint& fingerprint, const BuildOptions& options,
               const Shapes& usual_shapes) {
  const std::vector<TensorInfo> inputs = model::inputs_of(model);
  if (!options.images.empty()) return photos(inputs, recipe_for(options, fingerprint), options, usual_shapes);
  if (!options.input_files.empty()) return files(options.input_files);
  std::vector<std::string> names;
  for (const TensorInfo& info : inputs) names.push_back(info.name);
  if (options.calibration)
    return numbered([&options, names] { return options.calibration(names); }, "the calibration data");
  return numbered(
      [script = std::make_shared<data::LoaderScript>(options.loader_script, names)] { return script->next(); },
      options.loader_script);
}

Cache calibrate(const onnx::ModelProto& model, const model::Fingerprint& fingerprint, const BuildOptions& options,
                const Shapes& usual_shapes, const std::shared_ptr<plan::Backend>& backend) {
  const Data data = open_data(model, fingerprint, options, usual_shapes);
  const auto progress = [&](int64_t samples) {
    if (options.progress) options.progress(samples, data.total);
  };
  Cache cache = quantize::calibrate(model, data.next, backend,
                                    {data.name, options.method.value_or(RangeMethod()), options.max_samples, progress,
                                     options.precision == Precision::FP16});
  cache.fingerprint = fingerprint;
  cache.preprocess = data.preprocess;
  if (options.cache.empty()) return cache;
  const std::optional<fs::path> kept = quantize::write_cache(options.cache, cache);
  if (options.log)
    options.log(fmt::format("wrote the cache {}{}", options.cache.string(),
                            kept ? fmt::format("; the old one is now {}", kept->string()) : ""));
  return cache;
}

quantize::Quantized from_cache(onnx::ModelProto model, const model::Fingerprint& fingerprint,
                               const BuildOptions& options, const Shapes& usual_shapes) {
  constexpr std::string_view kRemedy = "give calibration data to make a new one";
  const std::string path = options.cache.string();
  if (std::error_code ignored; !fs::exists(path, ignored)) fail("the cache {} does not exist; {}", path, kRemedy);
  if (quantize::holds_tensorrt_cache(path)) {
    const quantize::TensorRtCache cache = quantize::read_tensorrt_cache(path);
    if (options.method)
      fail("the cache {} is TensorRT's, and its ranges are already chosen; leave the method out, or {}", path, kRemedy);
    return within(path, [&] { return quantize::quantize(std::move(model), cache, usual_shapes); });
  }
  const Cache cache = quantize::read_cache(path);
  if (cache.fingerprint.graph != fingerprint.graph) fail("the cache {} belongs to another model; {}", path, kRemedy);
  if (cache.fingerprint.weights != fingerprint.weights)
    fail("the cache {} was made with other weights; {}", path, kRemedy);
  if (options.method && quantize::describe(*options.method) != cache.method)
    fail("the cache {} was made with the method {}; {}", path, cache.method, kRemedy);
  return within(path, [&] { return quantize::quantize(std::move(model), cache); });
}

}  // namespace

int data_sources(const BuildOptions& options) {
  const std::array given = {bool(options.calibration), !options.input_files.empty(), !options.images.empty(),
                            !options.loader_script.empty()};
  return static_cast<int>(std::ranges::count(given, true));
}

void find_fp32_tensors(engine::EngineFile& file, const BuildOptions& options,
                       const std::shared_ptr<plan::Backend>& backend) {
  // Other inputs will go further than the samples did.
  constexpr float kHeadroom = 4;
  const Cache cache = calibrate(file.model, {}, options, file.usual_shapes, backend);
  for (const auto& [site, ranges] : cache.ranges) {
    const float largest = std::max(-std::ranges::min(ranges.lowest), std::ranges::max(ranges.highest));
    if (!(largest * kHeadroom <= Half::kLargest) || (largest > 0 && largest < Half::kLeastPrecise))
      file.fp32_tensors.insert(site.tensor);
  }
  file.report.update(cache.summary());
  if (file.usual_shapes.empty()) file.usual_shapes = cache.input_shapes();
}

quantize::Quantized calibrate_and_quantize(onnx::ModelProto model, const model::Fingerprint& fingerprint,
                                           const BuildOptions& options, const Shapes& usual_shapes,
                                           const std::shared_ptr<plan::Backend>& backend) {
  if (data_sources(options) == 0) return from_cache(std::move(model), fingerprint, options, usual_shapes);
  const Cache cache = calibrate(model, fingerprint, options, usual_shapes, backend);
  return quantize::quantize(std::move(model), cache);
}

}  // namespace octavo
