#include "build/calibration.h"

#include "data/photo_folder.h"
#include "quantize/calibrate.h"

namespace octavo {
namespace {

using quantize::Batch;
using quantize::Cache;

struct Data {
  quantize::BatchSource next;
  int64_t total = 0;
  Json preprocess = {};
};

Preprocess recipe_for(const BuildOptions& options, const model::Fingerprint& fingerprint) {
  if (options.preprocess) return *options.preprocess;
  if (std::error_code ignored; fs::is_regular_file(options.cache, ignored)) {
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

Data photos(const onnx::ModelProto& model, const model::Fingerprint& fingerprint, const BuildOptions& options,
            const Shapes& usual_shapes) {
  const std::vector<TensorInfo> inputs = model::inputs_of(model);
  if (inputs.size() != 1)
    fail("the model has {} inputs, and photos can feed only one; calibrate with arrays instead", inputs.size());
  const data::PhotoFormat format(recipe_for(options, fingerprint), inputs[0],
                                 usual_shapes.empty() ? Shape() : usual_shapes.begin()->second);
  const auto folder =
      std::make_shared<data::PhotoFolder>(options.images, format, options.max_samples, options.threads, options.log);
  const auto next = [folder]() -> std::optional<Batch> {
    const auto photo = folder->next();
    return photo ? std::optional(Batch{{{"", photo->tensor}}, photo->path.string()}) : std::nullopt;
  };
  return {next, folder->size(), data::to_json(format.recipe())};
}

Data files(const std::vector<fs::path>& paths) {
  for (const fs::path& path : paths) read_file(path, 0, 1);
  return {[&paths, path = paths.begin()]() mutable -> std::optional<Batch> {
    if (path == paths.end()) return std::nullopt;
    const fs::path& current = *path++;
    return Batch{load_tensors(current), current.string()};
  }};
}

Data callback(const onnx::ModelProto& model, const Batches& batches) {
  std::vector<std::string> names;
  for (const TensorInfo& info : model::inputs_of(model)) names.push_back(info.name);
  return {[&batches, names]() -> std::optional<Batch> {
    std::optional<Tensors> tensors = batches(names);
    return tensors ? std::optional(Batch{std::move(*tensors), {}}) : std::nullopt;
  }};
}

Cache checked_cache(const fs::path& path, const model::Fingerprint& fingerprint) {
  constexpr std::string_view kRemedy = "give calibration data to make a new one";
  if (std::error_code ignored; !fs::exists(path, ignored))
    fail("the cache {} does not exist; {}", path.string(), kRemedy);
  Cache cache = quantize::read_cache(path);
  if (cache.fingerprint.graph != fingerprint.graph)
    fail("the cache {} belongs to another model; {}", path.string(), kRemedy);
  if (cache.fingerprint.weights != fingerprint.weights)
    fail("the cache {} was made with other weights; {}", path.string(), kRemedy);
  return cache;
}

}  // namespace

bool has_data(const BuildOptions& options) {
  return options.calibration || !options.input_files.empty() || !options.images.empty();
}

Cache obtain_cache(const onnx::ModelProto& model, const model::Fingerprint& fingerprint, const BuildOptions& options,
                   const Shapes& usual_shapes, const std::shared_ptr<plan::Backend>& backend) {
  if (!has_data(options)) return checked_cache(options.cache, fingerprint);

  const Data data = options.calibration      ? callback(model, options.calibration)
                    : options.images.empty() ? files(options.input_files)
                                             : photos(model, fingerprint, options, usual_shapes);
  const auto progress = [&](int64_t samples) {
    if (options.progress) options.progress(samples, data.total);
  };
  Cache cache = quantize::calibrate(model, data.next, backend, {options.max_samples, progress});
  cache.fingerprint = fingerprint;
  cache.preprocess = data.preprocess;
  if (options.cache.empty()) return cache;
  const std::optional<fs::path> kept = quantize::write_cache(options.cache, cache);
  if (options.log)
    options.log(fmt::format("wrote the cache {}{}", options.cache.string(),
                            kept ? fmt::format("; the old one is now {}", kept->string()) : ""));
  return cache;
}

}  // namespace octavo
