#include "octavo/compare.h"

#include "build/data.h"
#include "compare/comparison.h"
#include "compare/page.h"
#include "engine/devices.h"
#include "engine/inputs.h"
#include "engine/state.h"
#include "model/normalise.h"
#include "octavo/tools.h"

namespace octavo {
namespace {

using engine::EngineFile;

EngineFile open_file(const fs::path& path) {
  if (engine::is_engine(read_file(path, 0, 8))) {
    const std::string bytes = read_file(path);
    return within(path.string(), [&] { return engine::parse(bytes); });
  }
  EngineFile file;
  file.model = model::read(path);
  file.model = within(path.string(), [&] { return model::normalise(std::move(file.model), lower::is_supported); });
  file.usual_shapes = engine::declared_shapes(model::inputs_of(file.model));
  return file;
}

// In the shapes and ranges that the file was built for.
Data random_data(const EngineFile& file, const std::shared_ptr<plan::Backend>& backend) {
  if (file.usual_shapes.size() != model::inputs_of(file.model).size())
    fail("the inputs take any size; give samples with --images, --load-inputs or --data-loader-script");
  const auto next = [inputs =
                         std::optional(random_inputs(engine::for_brief_use(file.model, backend, file)))]() mutable {
    std::optional<Tensors> once = std::exchange(inputs, std::nullopt);
    return once ? std::optional(quantize::Batch{std::move(*once), "random inputs"}) : std::nullopt;
  };
  return {{next, "random inputs"}};
}

}  // namespace

std::string compare(const fs::path& reference_path, const fs::path& candidate_path, const CompareOptions& options) {
  check_recipe_has_photos(options);
  const bool is_random = !has_data(options);
  std::vector<fs::path> read = data_files(options);
  read.insert(read.end(), {reference_path, candidate_path});
  check_outputs({options.html}, read);
  const EngineFile reference = open_file(reference_path), candidate = open_file(candidate_path);
  const EngineFile& built =
      candidate.usual_shapes.empty() || (candidate.report.empty() && !reference.report.empty()) ? reference : candidate;
  const Device device = engine::choose_device(options, reference.built_for_gpu ? &reference : &candidate);
  const std::shared_ptr<plan::Backend> backend = engine::make_backend(device, options.threads, candidate.kernels);
  engine::log_device(options, *backend);

  const std::vector<TensorInfo> inputs = model::inputs_of(reference.model);
  Json recipe = candidate.report.value("preprocess", Json());
  if (recipe.is_null()) recipe = reference.report.value("preprocess", Json());
  const Data data = is_random ? random_data(built, backend) : open_data(inputs, options, built.usual_shapes, recipe);
  comparing::Comparison comparison = within(fmt::format("{} and {}", reference_path.string(), candidate_path.string()),
                                            [&] { return comparing::Comparison(reference, candidate, backend); });
  // Samples are stacked as the stricter of the two needs them.
  std::vector<TensorInfo> batched = inputs;
  const std::vector<TensorInfo> others = model::inputs_of(candidate.model);
  for (std::size_t i = 0; i < batched.size(); ++i) {
    if (!batched[i].shape.empty() && !others[i].shape.empty())
      batched[i].shape[0] = std::max(batched[i].shape[0], others[i].shape[0]);
  }
  quantize::Batcher batcher(batched, 0, /*evenly=*/false, [&](const quantize::Run& run) { comparison.add(run); });
  quantize::read_samples(batched, data.source, *backend,
                         [&](quantize::Sample sample) { batcher.add(std::move(sample)); });
  batcher.flush();

  Json result = comparison.result(options.max_error);
  if (is_random) result["warnings"].push_back("the inputs are random, which says little about INT8; give real samples");
  if (!options.html.empty())
    write_file(options.html,
               comparing::page_for(result, reference_path.filename().string(), candidate_path.filename().string()));
  return to_text(result);
}

}  // namespace octavo
