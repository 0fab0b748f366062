#include "build/data.h"

#include "base/files.h"
#include "data/array_files.h"
#include "data/loader_script.h"
#include "data/photo_folder.h"

namespace octavo {
namespace {

using quantize::Batch;

Preprocess recipe_for(const DataOptions& options, const Json& recorded) {
  if (options.preprocess) return *options.preprocess;
  if (recorded.is_null()) {
    fail(
        "photos need the model's preprocessing: give --preprocess imagenet, yolo or yolox, or its parts (preprocess= "
        "in Python)");
  }
  if (options.log) options.log("preprocessing as recorded in the last calibration");
  return data::preprocess_from_json(recorded);
}

Data photos(const std::vector<TensorInfo>& inputs, const Preprocess& recipe, const DataOptions& options,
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
  return {{next, options.images.string()}, folder->size(), data::to_json(format.recipe())};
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
  return {{next, paths.size() == 1 ? paths[0].string() : "the calibration files"}};
}

Data numbered(std::function<std::optional<Tensors>()> read, const std::string& name) {
  const auto next = [read = std::move(read), name, number = 0]() mutable -> std::optional<Batch> {
    std::optional<Tensors> tensors = read();
    return tensors ? std::optional(Batch{std::move(*tensors), fmt::format("{}, batch {}", name, ++number)})
                   : std::nullopt;
  };
  return {{next, name}};
}

Data arrays(const std::vector<TensorInfo>& inputs, const DataOptions& options) {
  if (!options.input_files.empty()) return files(options.input_files);
  std::vector<std::string> names;
  for (const TensorInfo& info : inputs) names.push_back(info.name);
  if (options.calibration)
    return numbered([&options, names] { return options.calibration(names); }, "the calibration data");
  return numbered(
      [script = std::make_shared<data::LoaderScript>(options.loader_script, names)] { return script->next(); },
      options.loader_script);
}

}  // namespace

bool has_data(const DataOptions& options) {
  const std::array given = {bool(options.calibration), !options.input_files.empty(), !options.images.empty(),
                            !options.loader_script.empty()};
  const auto sources = std::ranges::count(given, true);
  if (sources > 1) fail("give one kind of calibration data: photos, arrays, files of arrays or a loader script");
  if (options.max_samples < 0) fail("max_samples cannot be negative");
  return sources == 1;
}

bool has_data(const BuildOptions& options) {
  const bool has_samples = has_data(static_cast<const DataOptions&>(options));
  if (options.observations && (has_samples || options.max_samples != 0))
    fail("observations take the place of calibration data and max_samples; give one or the other");
  return has_samples || options.observations;
}

void check_recipe_has_photos(const DataOptions& options) {
  if (options.preprocess && options.images.empty())
    fail("preprocessing applies to a folder of photos; add --images or leave it out");
}

std::vector<fs::path> data_files(const DataOptions& options) {
  std::vector<fs::path> paths = options.input_files;
  paths.push_back(data::LoaderScript::file_of(options.loader_script));
  return paths;
}

Data open_data(const std::vector<TensorInfo>& inputs, const DataOptions& options, const Shapes& usual_shapes,
               const Json& recorded_recipe) {
  Data data = options.images.empty() ? arrays(inputs, options)
                                     : photos(inputs, recipe_for(options, recorded_recipe), options, usual_shapes);
  data.source.max_samples = options.max_samples;
  data.source.progress = [&options, total = data.total](int64_t samples) {
    if (options.progress) options.progress(samples, total);
  };
  return data;
}

}  // namespace octavo
