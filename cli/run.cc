#include "build_flags.h"
#include "tolerances.h"

namespace octavo::cli {
namespace {

namespace fs = std::filesystem;
using polygraphy::RunnerResults;

bool is_json(const fs::path& path) { return path.extension() == ".json"; }

const Tensors& only_one(const std::vector<Tensors>& batches, const fs::path& path, std::size_t runners = 1) {
  if (batches.size() * runners != 1)
    throw Error(fmt::format("{} can hold one batch of one runner; use a .json file", path.string()));
  return batches[0];
}

DataOptions loading_only(const Common& common) {
  DataOptions options;
  static_cast<LoadOptions&>(options) = common.load_options();
  return options;
}

struct Run {
  Common common;
  BuildFlags flags;
  ToleranceFlags tolerances;
  fs::path file, saved_inputs, saved_outputs;
  std::vector<fs::path> earlier_outputs;
  bool in_octavo = false, in_onnx_runtime = false, validates = false;

  Engine engine_for(BuildOptions options) const {
    if (!flags.asks_for_a_build() && options.output.empty()) return open(file, options);
    if (options.precision == Precision::FP32) static_cast<DataOptions&>(options) = loading_only(common);
    Engine engine = build(file, options);
    log_warnings(Json::parse(engine.report()));
    return engine;
  }

  RunnerResults run_engine(const Engine& engine, const std::vector<Tensors>& batches,
                           const BuildOptions& options) const {
    RunnerResults results{"octavo", {}};
    const std::string source =
        options.input_files.size() == 1 ? options.input_files[0].string() : options.loader_script;
    for (const Tensors& inputs : batches) {
      naming(batches.size() > 1 ? fmt::format("batch {}", results.outputs.size() + 1) : source, [&] {
        const std::string warning = results.outputs.empty() ? engine.range_warning(inputs) : "";
        if (!warning.empty()) log_line("warning: " + warning);
        results.outputs.push_back(engine.run(inputs));
      });
    }
    return results;
  }

  void run() {
    const BuildOptions options = flags.options_for(file, common);
    std::vector<fs::path> read = options.input_files;
    read.insert(read.end(), earlier_outputs.begin(), earlier_outputs.end());
    read.insert(read.end(), {file, options.loader_script, split_name(options.loader_script).first, options.cache});
    check_outputs({saved_inputs, saved_outputs, options.output, options.html}, read);
    if (in_onnx_runtime && Json::parse(inspect(file)).at("kind") != "model")
      throw Error(
          fmt::format("ONNX Runtime cannot run {}; give the ONNX model, or use `octavo compare`", file.string()));

    const Engine engine = engine_for(options);
    const bool is_random = options.input_files.empty() && options.loader_script.empty();
    if (!options.images.empty() && options.precision == Precision::FP32)
      throw CLI::ValidationError("--images", "photos only calibrate here; `octavo compare` runs on them");
    if (is_random && !common.quiet) log_line("the inputs are random");
    const std::vector<Tensors> batches =
        is_random ? flags.random.batches(engine) : polygraphy::read_batches(engine.inputs(), options);
    if (is_json(saved_inputs)) {
      polygraphy::save_batches(saved_inputs, batches);
    } else if (!saved_inputs.empty()) {
      save_tensors(saved_inputs, only_one(batches, saved_inputs));
    }

    std::vector<RunnerResults> results;
    if (in_octavo || !in_onnx_runtime) results.push_back(run_engine(engine, batches, options));
    if (in_onnx_runtime) results.push_back({"onnxrt", polygraphy::run_in_onnx_runtime(file, batches)});
    if (is_json(saved_outputs)) {
      polygraphy::save_results(saved_outputs, results);
    } else if (!saved_outputs.empty()) {
      save_tensors(saved_outputs, only_one(results[0].outputs, saved_outputs, results.size()));
    }
    if (validates) validate(results);
    for (const fs::path& path : earlier_outputs)
      std::ranges::move(polygraphy::load_results(path), std::back_inserter(results));
    report(results[0].outputs[0], tolerances.check(results));
  }

  static void validate(const std::vector<RunnerResults>& results) {
    for (const auto& [runner, batches] : results) {
      for (const Tensors& outputs : batches) {
        for (const auto& [name, tensor] : outputs) {
          if (!polygraphy::is_finite(tensor))
            throw Error(fmt::format("in {}, output '{}' holds NaN or infinity", runner, name));
        }
      }
    }
  }

  void report(const Tensors& outputs, const Json& checks) const {
    const bool prints = !common.json && !common.quiet;
    Json list = Json::array();
    for (const auto& [name, tensor] : outputs) {
      list.push_back({{"name", name}, {"dtype", name_of(tensor.dtype())}, {"shape", tensor.shape()}});
      if (prints) print_line("{}: {} {}", name, name_of(tensor.dtype()), shape_text(tensor.shape()));
    }
    if (common.json) print_json({{"outputs", list}, {"checks", checks}});
    for (const Json& check : prints ? checks : Json::array()) {
      print_line("{} {}: {} differs from {} by {:.3g}, and relatively by {:.3g}",
                 check.at("passed") == true ? "PASSED" : "FAILED", check.at("name").get<std::string>(),
                 check.at("runners")[0].get<std::string>(), check.at("runners")[1].get<std::string>(),
                 check.at("absolute").get<double>(), check.at("relative").get<double>());
    }
    for (const Json& check : checks) {
      if (check.at("passed") == true) continue;
      throw Error(fmt::format(
          "output '{}' is past the tolerance; set --atol and --rtol to suit the precision, or see `octavo compare`",
          check.at("name").get<std::string>()));
    }
  }
};

}  // namespace

void add_run(CLI::App& app) {
  const auto state = std::make_shared<Run>();
  CLI::App& command = add_command(app, "run", "Run an engine or a model, and check its outputs", state);
  command.add_option("engine", state->file, "An engine, or an ONNX file to build and run")->required();
  command.add_option("--save-outputs,--save-results", state->saved_outputs, "A .npz, or Polygraphy's .json");
  command.add_option("--save-inputs,--save-input-data", state->saved_inputs, "The same");
  command.add_option("--save-engine", state->flags.options.output, "Keep the engine that is built");
  command.add_flag("--onnxrt", state->in_onnx_runtime, "Run in ONNX Runtime");
  command.add_flag("--trt", state->in_octavo, "With that, run in octavo too, and compare");
  command.add_option("--load-outputs,--load-results", state->earlier_outputs, "Compare with these saved outputs");
  command.add_flag("--validate", state->validates, "Fail on NaN or infinity in an output");
  state->tolerances.add_to(command);
  state->flags.add_to(command);
  state->common.add_device_flags(command);
  state->common.add_output_flags(command);
}

}  // namespace octavo::cli
