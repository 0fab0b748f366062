#include "build_flags.h"

#include "text.h"

namespace octavo::cli {
namespace {

std::pair<double, double> parse_range(const std::string& text) {
  const Json ends = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!ends.is_array() || ends.size() != 2 || !ends[0].is_number() || !ends[1].is_number() || ends[0] > ends[1])
    throw CLI::ValidationError("--val-range", fmt::format("'{}' is not a range; write [0,1] or name:[0,1]", text));
  return {ends[0], ends[1]};
}

}  // namespace

void RandomFlags::add_to(CLI::App& command) {
  CLI::App& group = *command.add_option_group("Random inputs");
  group.add_option("--input-shapes,--inputs", shapes_, "As name:[1,3,640,640]")->type_name("NAME:SHAPE");
  group.add_option("--val-range", ranges_, "As [0,1] or name:[0,1]")->type_name("RANGE");
  group.add_option("--seed", seed_);
  group.add_option("--iterations,--iters", iterations_, "The number of batches")->check(CLI::Range(1, 100'000));
}

std::vector<Tensors> RandomFlags::batches(const Engine& engine, Shapes shapes) const {
  Shapes given = this->shapes();
  if (!given.contains("")) given.merge(shapes);
  ValueRanges ranges;
  for (std::size_t i = 0; i < ranges_.size(); ++i) {
    // CLI11 takes a bare [0,1] apart.
    const bool was_split = ranges_[i].find('[') == std::string::npos && i + 1 < ranges_.size();
    const auto [name, text] = split_name(was_split ? fmt::format("[{},{}]", ranges_[i], ranges_[i + 1]) : ranges_[i]);
    ranges[name] = parse_range(text);
    i += was_split ? 1 : 0;
  }
  std::vector<Tensors> batches;
  batches.reserve(iterations_);
  for (int i = 0; i < iterations_; ++i) batches.push_back(random_inputs(engine, given, ranges, seed_ + i));
  return batches;
}

void BuildFlags::add_to(CLI::App& command) {
  CLI::App& group = *(group_ = command.add_option_group("Building"));
  group.add_flag("--int8", int8_, "Quantize; needs data or a cache");
  group.add_flag("--fp16", fp16_, "Multiply in FP16 on a GPU; with data, what would overflow stays FP32");
  group.add_option("--calibration-method", method_, "How ranges are chosen; by default auto")
      ->check(CLI::IsMember({"auto", "minmax", "entropy", "percentile", "mse"}));
  group.add_option("--percentile", percentile_, "For that method; by default 99.99");
  group.add_option("--calibration-cache", options.cache, "Written if there is data, and read if there is none");
  add_max_error(group, options.max_error, "Move layers to float until the error is within this");
  group.add_option("--keep-float", options.keep_float, "Leave layers of this name in float; * and ? are wildcards")
      ->type_name("PATTERN")
      ->allow_extra_args(false);
  group.add_option("--html", options.html, "Write a page that shows each layer's error and time");
  group.add_option("--target", options.targets, "Also compile kernels for this GPU, such as sm_87; repeatable")
      ->allow_extra_args(false);
  group.add_flag("--tune", options.tune, "Time several kernels for each layer on this GPU, and keep the quickest");
  group.add_flag("--pixels", options.takes_pixels, "Take the image as RGB bytes, NHWC, and scale it in the engine");
  shapes_.add_to(command);
  data_.add_to(command, options);
  random.add_to(command);
  add_polygraphys(command);
}

void BuildFlags::add_polygraphys(CLI::App& command) {
  CLI::App& group = *command.add_option_group("", "Polygraphy's; docs/migration.md lists them");
  group.add_option("--calibration-base-class,--calib-base-cls", base_class_)
      ->check(CLI::IsMember(
          {"IInt8EntropyCalibrator2", "IInt8EntropyCalibrator", "IInt8MinMaxCalibrator", "IInt8LegacyCalibrator"}));
  group.add_option("--quantile", quantile_);
  group.add_option("--layer-precisions", layer_precisions_);
  group.add_option("--model-type")->check(CLI::IsMember({"onnx", "engine"}));
  group.add_option("--convert-to")->check(CLI::IsMember({"trt"}));
  for (const char* flag :
       {"--tf32", "--sparse-weights", "--version-compatible", "--exclude-lean-runtime", "--direct-io",
        "--allow-gpu-fallback", "--shape-inference", "--use-subprocess", "--fail-fast"}) {
    without_effect_.push_back(group.add_flag(flag));
  }
  for (const char* flag : {"--workspace", "--precision-constraints", "--builder-optimization-level",
                           "--max-aux-streams", "--warm-up", "--load-timing-cache", "--save-timing-cache",
                           "--profiling-verbosity", "--hardware-compatibility-level", "--regression-cutoff"}) {
    without_effect_.push_back(group.add_option(flag));
  }
  for (const char* flag : {"--pool-limit,--memory-pool-limit", "--tactic-sources", "--preview-features"})
    without_effect_.push_back(group.add_option(flag)->expected(0, -1)->allow_extra_args());
}

std::optional<RangeMethod> BuildFlags::method() const {
  if (!base_class_.empty() && (!method_.empty() || percentile_))
    throw CLI::ValidationError("--calibration-base-class", "give it or --calibration-method, not both");
  if (quantile_ && base_class_ != "IInt8LegacyCalibrator")
    throw CLI::ValidationError("--quantile", "it needs --calibration-base-class IInt8LegacyCalibrator");
  if (quantile_) return RangeMethod::named("percentile", 100 * *quantile_);
  if (base_class_ == "IInt8MinMaxCalibrator") return RangeMethod::named("minmax");
  if (method_.empty() && !percentile_) return std::nullopt;
  return RangeMethod::named(method_.empty() ? "percentile" : method_, percentile_);
}

BuildOptions BuildFlags::options_for(const std::filesystem::path& model, const Common& common) {
  data_.complete(options, common);
  BuildOptions all = options;
  all.precision = int8_ ? Precision::INT8 : fp16_ ? Precision::FP16 : Precision::FP32;
  all.method = method();
  if (!base_class_.empty() && !all.method && all.log) all.log(base_class_ + " selects octavo's default recipe");
  for (const CLI::Option* option : without_effect_) {
    if (option->count() > 0) log_line(fmt::format("note: --{} has no effect in octavo", option->get_lnames()[0]));
  }
  for (const std::string& word : layer_precisions_) {
    const auto [name, type] = split_name(word);
    if (name.empty() || (type != "float32" && type != "float16" && type != "int8"))
      throw CLI::ValidationError("--layer-precisions", "write name:float32, name:float16 or name:int8");
    if (type == "float32" || (type == "float16" && int8_)) all.keep_float.push_back(name);
  }

  all.profiles = shapes_.profiles();
  if (const Shapes shapes = random.shapes(); all.profiles.empty() && !shapes.empty()) {
    all.profiles.emplace_back();
    for (const auto& [name, shape] : shapes) all.profiles[0][name] = {shape, shape, shape};
  }
  // Polygraphy calibrates on noise when it has no data. Only a range of values shows that this is meant.
  std::error_code ignored;
  if (int8_ && random.has_ranges() && !has_samples(all) && !std::filesystem::exists(all.cache, ignored)) {
    log_line("warning: calibrating on random values, which is good for timing but not for accuracy");
    Shapes usual;
    for (const auto& [name, range] : all.profiles.empty() ? Profile() : all.profiles[0]) usual[name] = range.usual;
    all.calibration = [batches = random.batches(open(model, {Device::cpu(), 1, {}}), usual),
                       next = std::size_t{0}](const auto&) mutable {
      return next < batches.size() ? std::optional(batches[next++]) : std::nullopt;
    };
  }
  return all;
}

}  // namespace octavo::cli
