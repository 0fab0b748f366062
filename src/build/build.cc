// The pipeline from an ONNX file to an engine.
#include "octavo/build.h"

#include "build/calibration.h"
#include "cuda/backend.h"
#include "data/loader_script.h"
#include "engine/devices.h"
#include "engine/inputs.h"
#include "engine/report.h"
#include "engine/state.h"
#include "model/normalise.h"

namespace octavo {
namespace {

using engine::EngineFile;

void check_options(const fs::path& model, const BuildOptions& options) {
  const int sources = data_sources(options);
  if (sources > 1) fail("give one kind of calibration data: photos, arrays, files of arrays or a loader script");
  if ((options.precision == Precision::FP32 && sources > 0) ||
      (options.precision != Precision::INT8 && (!options.cache.empty() || options.method))) {
    fail("calibration data and caches are for INT8; add --int8 (precision=\"int8\" in Python) or leave them out");
  }
  if (options.preprocess && options.images.empty())
    fail("preprocessing applies to a folder of photos; add --images or leave it out");
  if (options.method && !(options.method->percentile >= 50 && options.method->percentile <= 100))
    fail("the percentile must be from 50 to 100, such as 99.99");
  if (options.max_samples < 0) fail("max_samples cannot be negative");

  std::vector<fs::path> used = options.input_files;
  used.insert(used.end(), {model, data::LoaderScript::file_of(options.loader_script)});
  for (const auto& [path, is_written] :
       {std::pair(options.cache, sources > 0), {options.output, !options.output.empty()}}) {
    if (is_written && !path.empty()) {
      if (std::ranges::any_of(used, [&, &path = path](const fs::path& other) { return same_file(path, other); })) {
        fail("{} is given both to be written and for another purpose; choose another name", path.string());
      }
      check_writable(path);
    }
    used.push_back(path);
  }
}

bool is_quantized(const onnx::ModelProto& model) {
  return std::ranges::any_of(model.graph().node(), [](const onnx::NodeProto& node) {
    return node.op_type() == "DequantizeLinear" || node.op_type().ends_with("Integer");
  });
}

// The declared shapes with this first axis, if nothing else is dynamic.
Shapes declared_shapes(const std::vector<TensorInfo>& inputs, int64_t batch = 1) {
  Shapes shapes;
  for (TensorInfo info : inputs) {
    if (info.shape.size() > 1 && info.shape[0] < 0) info.shape[0] = batch;
    if (!engine::is_fixed(info)) return {};
    shapes[info.name] = info.shape;
  }
  return shapes;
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
      file.profiles.empty() ? declared_shapes(inputs) : engine::corner_of(file.profiles[0], &ShapeRange::usual);
  if (!file.profiles.empty() || file.usual_shapes.size() != inputs.size()) return;
  try {
    lower::lower(file.model, engine::in_order(inputs, file.usual_shapes));
  } catch (const Error&) {
    // The fault is the model's unless it goes away when the open first axis, which need not be a batch, is larger.
    const Shapes larger = declared_shapes(inputs, /*batch=*/48);
    const std::exception_ptr fault = std::current_exception();
    try {
      lower::lower(file.model, engine::in_order(inputs, larger));
    } catch (const Error&) {
      std::rethrow_exception(fault);
    }
    file.usual_shapes.clear();
  }
}

std::map<std::string, std::string> adopt(EngineFile& file, quantize::Quantized quantized) {
  file.model = std::move(quantized.model);
  file.report.update(quantized.summary);
  file.scales = std::move(quantized.scales);
  if (file.usual_shapes.empty()) {
    auto shape = quantized.sample_shapes.begin();
    for (const TensorInfo& info : model::inputs_of(file.model)) file.usual_shapes[info.name] = *shape++;
  }
  return quantized.float_reasons;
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

std::vector<cuda::Target> targets_for(const BuildOptions& options, Device device) {
  std::vector<cuda::Target> targets;
  for (const std::string& name : options.targets) targets.push_back(cuda::Target::named(name));
  if (!targets.empty() && !cuda::problem_with_compiler().empty()) fail("{}", cuda::problem_with_compiler());
  if (device.is_cuda()) targets.push_back(cuda::Target::of_device(device.index));
  return targets;
}

}  // namespace

Engine build(const fs::path& path, const BuildOptions& options) {
  check_options(path, options);
  const Device device = engine::choose_device(options);
  const std::vector<cuda::Target> targets = targets_for(options, device);
  const bool calibrates = data_sources(options) > 0 || !options.cache.empty();

  EngineFile file;
  file.built_for_gpu = device.is_cuda();
  const auto precision = static_cast<std::size_t>(options.precision);
  file.half = std::array{engine::HalfUse::None, engine::HalfUse::Products, engine::HalfUse::Attention}.at(precision);
  file.report = {{"precision", std::array{"fp32", "fp16", "int8"}.at(precision)},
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
  if (options.precision == Precision::INT8 && !calibrates && !is_quantized(file.model)) {
    fail(
        "INT8 needs calibration data (--images or --load-inputs; calibration= in Python) or a cache "
        "(--calibration-cache; cache=)");
  }
  if (!options.targets.empty() && file.usual_shapes.empty() && !calibrates)
    fail("compiling for a target needs the inputs' shapes; give --opt-shapes");

  std::shared_ptr<plan::Backend> backend = engine::make_backend(device, options.threads);
  if (options.log) options.log(fmt::format("device: {} ({})", device.name(), backend->description()));
  std::map<std::string, std::string> float_reasons;
  if (calibrates && options.precision == Precision::FP16) {
    find_fp32_tensors(file, options, backend);
    for (const onnx::NodeProto& node : file.model.graph().node()) {
      if (node.input_size() > 0 && file.fp32_tensors.contains(node.input(0)))
        float_reasons[node.output(0)] = "its input leaves the range of FP16";
    }
  } else if (calibrates) {
    float_reasons =
        adopt(file, calibrate_and_quantize(std::move(file.model), fingerprint, options, file.usual_shapes, backend));
  }

  if (const std::vector<TensorInfo> inputs = model::inputs_of(file.model); file.usual_shapes.size() == inputs.size()) {
    const lower::Options on_gpu{options.precision == Precision::FP16, file.fp32_tensors};
    engine::describe_layers(file.report,
                            lower::lower(file.model, engine::in_order(inputs, file.usual_shapes), on_gpu).layers,
                            float_reasons);
    if (!targets.empty()) compile_kernels(file, targets);
  }
  if (!options.output.empty()) write_file(options.output, engine::serialize(file));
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
