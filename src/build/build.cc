// The pipeline from an ONNX file to an engine.
#include "octavo/build.h"

#include "build/calibration.h"
#include "build/data.h"
#include "build/pixels.h"
#include "compare/comparison.h"
#include "compare/page.h"
#include "cuda/backend.h"
#include "engine/devices.h"
#include "engine/inputs.h"
#include "engine/report.h"
#include "engine/state.h"
#include "engine/tuning.h"
#include "model/normalise.h"
#include "octavo/tools.h"

namespace octavo {
namespace {

using engine::EngineFile;

void check_options(const fs::path& model, const BuildOptions& options) {
  const bool reads_data = has_data(options);
  if (!options.takes_pixels) check_recipe_has_photos(options);
  if ((options.precision == Precision::FP32 && reads_data) ||
      (options.precision != Precision::INT8 && (!options.cache.empty() || options.method))) {
    fail("calibration data and caches are for INT8; add --int8 (precision=\"int8\" in Python) or leave them out");
  }
  if (options.observations && options.precision != Precision::INT8)
    fail("observations are for INT8; give FP16 samples");
  if (options.method && !(options.method->percentile >= 50 && options.method->percentile <= 100))
    fail("the percentile must be from 50 to 100, such as 99.99");
  if (options.max_error && !(*options.max_error > 0 && std::isfinite(*options.max_error)))
    fail("max_error must be a number above 0, such as 0.05, or none");
  if (options.cache_use != CacheUse::Replace && options.cache.empty()) fail("there is no cache to use; give its path");
  if (!options.html.empty() && (!reads_data || options.cache_use != CacheUse::Replace))
    fail("the page needs samples; give data, or run `octavo compare --html` on the engine");

  std::vector<fs::path> read = data_files(options), written = {options.output, options.html};
  read.push_back(model);
  (reads_data && options.cache_use != CacheUse::Require ? written : read).push_back(options.cache);
  check_outputs(written, read);
}

void set_shapes(EngineFile& file, const BuildOptions& options) {
  const std::vector<TensorInfo> inputs = model::inputs_of(file.model);
  for (const Profile& profile : options.profiles) {
    file.profiles.push_back(within("in the shape profile", [&] { return engine::completed(inputs, profile); }));
    for (const auto corner : {&ShapeRange::smallest, &ShapeRange::usual, &ShapeRange::largest}) {
      within("in the shape profile", [&] {
        lower::lower(file.model, engine::in_order(inputs, engine::corner_of(file.profiles.back(), corner)));
      });
    }
  }
  file.usual_shapes =
      file.profiles.empty() ? engine::declared_shapes(inputs) : engine::corner_of(file.profiles[0], &ShapeRange::usual);
  if (!file.profiles.empty() || file.usual_shapes.size() != inputs.size()) return;
  try {
    lower::lower(file.model, engine::in_order(inputs, file.usual_shapes));
  } catch (const Error&) {
    // The fault is the model's unless it goes away when the open first axis, which need not be a batch, is larger.
    const Shapes larger = engine::declared_shapes(inputs, /*batch=*/48);
    const std::exception_ptr fault = std::current_exception();
    try {
      lower::lower(file.model, engine::in_order(inputs, larger));
    } catch (const Error&) {
      std::rethrow_exception(fault);
    }
    file.usual_shapes.clear();
  }
}

quantize::FloatLayers adopt(EngineFile& file, quantize::Quantized quantized) {
  file.model = std::move(quantized.model);
  file.report.update(quantized.summary);
  file.scales = std::move(quantized.scales);
  if (file.usual_shapes.empty()) {
    auto shape = quantized.sample_shapes.begin();
    for (const TensorInfo& info : model::inputs_of(file.model)) file.usual_shapes[info.name] = *shape++;
  }
  return quantized.float_reasons;
}

// Only a GPU tells the two apart.
quantize::FloatLayers keep_in_fp32(EngineFile& file, const BuildOptions& options) {
  quantize::FloatLayers reasons = layers_matching(file.model.graph(), options.keep_float);
  for (const onnx::NodeProto& node : file.model.graph().node()) {
    if (node.input_size() > 0 && file.fp32_tensors.contains(node.input(0)))
      reasons.emplace(node.output(0), "its input leaves the range of FP16");
  }
  for (const onnx::NodeProto& node : file.model.graph().node()) {
    if (model::is_product(node) && reasons.contains(node.output(0))) file.fp32_tensors.insert(node.input(0));
  }
  return reasons;
}

void warn_of_retreat(Json& report) {
  const double share = report.at("int8_share");
  if (share >= 0.5 || !report.value("accuracy", Json()).contains("layers_moved") ||
      report["accuracy"]["layers_moved"] == 0)
    return;
  report["warnings"].push_back(fmt::format(
      "the accuracy budget left only {:.0f}% of the multiply-adds in INT8, since with all of them the error was "
      "{:.3g}. "
      "Check that the samples and their preprocessing are those used in practice; then try --fp16, or a larger "
      "--max-error if your own measure allows it",
      100 * share, report["accuracy"].value("error_before_moving", 0.0)));
}

void compile_kernels(EngineFile& file, const std::vector<cuda::Target>& targets) {
  std::vector<Shapes> expected = {file.usual_shapes};
  for (const Profile& profile : file.profiles) {
    for (const auto corner : {&ShapeRange::usual, &ShapeRange::smallest, &ShapeRange::largest})
      expected.push_back(engine::corner_of(profile, corner));
  }
  engine::PlanCache plans(file, cuda::kPlanOptions);
  const std::vector<TensorInfo> inputs = model::inputs_of(file.model);
  for (const Shapes& shapes : expected) {
    const auto [compiled, sizes] = plans.find(plans.start(), lower::as_given(inputs, engine::in_order(inputs, shapes)));
    for (const cuda::Target& target : targets)
      cuda::precompile(compiled->plan, {compiled->plan, sizes}, target, file.kernels);
  }
}

std::string page_for(const fs::path& path, const EngineFile& file, onnx::ModelProto float_model,
                     const std::vector<quantize::Run>& runs, const std::shared_ptr<plan::Backend>& backend,
                     const BuildOptions& options) {
  EngineFile reference;
  reference.model = std::move(float_model);
  comparing::Comparison comparison(reference, file, backend);
  for (const quantize::Run& run : runs) comparison.add(run);
  Json result = comparison.result(options.max_error);
  result["warnings"] = file.report.at("warnings");
  return comparing::page_for(result, path.filename().string(), "The engine");
}

std::vector<cuda::Target> targets_for(const BuildOptions& options, Device device) {
  std::vector<cuda::Target> targets;
  for (const std::string& name : options.targets) targets.push_back(cuda::Target::named(name));
  if (!targets.empty() && !cuda::problem_with_compiler().empty()) fail("{}", cuda::problem_with_compiler());
  if (options.tune && !device.is_cuda())
    fail("tuning times GPU kernels, but the build runs on the CPU; build on the GPU, or leave --tune out");
  if (device.is_cuda()) targets.push_back(cuda::Target::of_device(device.index));
  return targets;
}

}  // namespace

Engine build(const fs::path& path, const BuildOptions& options) {
  check_options(path, options);
  const Device device = engine::choose_device(options);
  const std::vector<cuda::Target> targets = targets_for(options, device);
  const bool calibrates = has_data(options) || !options.cache.empty();

  EngineFile file;
  file.built_for_gpu = device.is_cuda();
  const auto precision = static_cast<std::size_t>(options.precision);
  file.half = std::array{engine::HalfUse::None, engine::HalfUse::Products, engine::HalfUse::Attention}.at(precision);
  file.report = {{"warnings", Json::array()},
                 {"precision", std::array{"fp32", "fp16", "int8"}.at(precision)},
                 {"int8_share", 0.0},
                 {"samples", 0},
                 {"layers", Json::array()}};
  file.model = model::read(path);
  model::Fingerprint fingerprint;
  within(path.string(), [&] {
    if (calibrates) fingerprint = model::fingerprint_of(file.model);
    file.model = model::normalise(std::move(file.model), lower::is_supported);
    model::outputs_of(file.model);
    set_shapes(file, options);
  });
  if (options.precision == Precision::INT8 && !calibrates && !model::is_quantized(file.model)) {
    fail(
        "INT8 needs calibration data (--images or --load-inputs; calibration= in Python) or a cache "
        "(--calibration-cache; cache=)");
  }
  if (options.precision == Precision::INT8 && !calibrates && !options.keep_float.empty())
    fail("the model is already quantized, so keep-float cannot apply; calibrate its float form instead");
  if ((options.tune || !options.targets.empty()) && file.usual_shapes.empty() && !calibrates)
    fail("{} needs the inputs' shapes; give --opt-shapes", options.tune ? "tuning" : "compiling for a target");

  std::shared_ptr<plan::Backend> backend = engine::make_backend(device, options.threads);
  engine::log_device(options, *backend);
  onnx::ModelProto float_model = options.html.empty() ? onnx::ModelProto() : file.model;
  Calibration calibration(file, fingerprint, options, backend);
  quantize::FloatLayers float_reasons;
  if (options.precision == Precision::FP16) {
    if (calibrates) calibration.find_fp32_tensors(file);
    float_reasons = keep_in_fp32(file, options);
  } else if (calibrates) {
    float_reasons = adopt(file, calibration.quantize());
    file.report["warnings"] = calibration.warnings();
  }

  if (const std::vector<TensorInfo> inputs = model::inputs_of(file.model); file.usual_shapes.size() == inputs.size()) {
    const lower::Options on_gpu{options.precision == Precision::FP16, file.fp32_tensors};
    engine::describe_layers(file.report,
                            lower::lower(file.model, engine::in_order(inputs, file.usual_shapes), on_gpu).layers,
                            float_reasons);
    warn_of_retreat(file.report);
  }
  const std::string page =
      options.html.empty() ? "" : page_for(path, file, std::move(float_model), calibration.kept(), backend, options);
  if (options.takes_pixels) take_pixels(file, options.preprocess);
  if (options.tune)
    engine::tune(file, random_inputs(engine::for_brief_use(file.model, backend, file), {}, {}, 0), device.index);
  if (!targets.empty() && file.usual_shapes.size() == model::inputs_of(file.model).size())
    compile_kernels(file, targets);
  if (!options.output.empty()) write_file(options.output, engine::serialize(file));
  if (!options.html.empty()) write_file(options.html, page);
  if (device.is_cuda()) backend = engine::make_backend(device, options.threads, file.kernels);
  return Engine(std::make_shared<EngineState>(std::move(file), std::move(backend)));
}

Engine open(const fs::path& path, const LoadOptions& options) {
  if (engine::is_engine(read_file(path, 0, 8))) return load(path, options);
  BuildOptions build_options;
  static_cast<LoadOptions&>(build_options) = options;
  return build(path, build_options);
}

}  // namespace octavo
