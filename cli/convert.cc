#include "options.h"
#include "text.h"

namespace octavo::cli {
namespace {

struct Convert {
  Common common;
  ProfileFlags shapes;
  PreprocessFlags preprocess;
  std::filesystem::path model;
  BuildOptions options;
  bool int8 = false, fp16 = false;
  std::string method;
  std::optional<double> percentile;

  void run() {
    static_cast<LoadOptions&>(options) = common.load_options();
    options.precision = int8 ? Precision::INT8 : fp16 ? Precision::FP16 : Precision::FP32;
    options.profiles = shapes.profiles();
    options.preprocess = preprocess.recipe();
    if (!method.empty() || percentile)
      options.method = RangeMethod::named(method.empty() ? "percentile" : method, percentile);
    if (!common.quiet) options.progress = terminal_progress();

    const Json report = Json::parse(build(model, options).report());
    if (!common.quiet) log_line(fmt::format("wrote the engine {}", options.output.string()));
    if (common.json) {
      print_json(report);
    } else if (!common.quiet) {
      print_report(report, common.verbose);
    }
  }
};

}  // namespace

void add_convert(CLI::App& app) {
  const auto state = std::make_shared<Convert>();
  BuildOptions& options = state->options;
  CLI::App& command =
      *app.add_subcommand("convert", "Build an engine from an ONNX model")->callback([state] { state->run(); });
  command.add_option("model", state->model, "The ONNX file")->required();
  command.add_option("-o,--output", options.output, "The engine file to write")->required();
  command.add_flag("--int8", state->int8, "Quantize; needs data or a cache");
  command.add_flag("--fp16", state->fp16, "Multiply in FP16 on a GPU; with data, what would overflow stays FP32");
  command.add_option("--images", options.images, "Calibrate on the JPEG and PNG photos under this folder")
      ->group("Calibration");
  command.add_option("--load-inputs", options.input_files, "Calibrate on these .npz, .npy or Polygraphy JSON files")
      ->group("Calibration");
  command.add_option("--data-loader-script", options.loader_script, "Calibrate on what FILE.py[:load_data] yields")
      ->group("Calibration");
  command.add_option("--calibration-method", state->method, "How ranges are chosen; by default minmax")
      ->check(CLI::IsMember({"minmax", "entropy", "percentile", "mse"}))
      ->group("Calibration");
  command.add_option("--percentile", state->percentile, "For that method; by default 99.99")->group("Calibration");
  command.add_option("--max-samples", options.max_samples, "Use no more than this many")
      ->check(CLI::PositiveNumber)
      ->group("Calibration");
  command.add_option("--calibration-cache", options.cache, "Written if there is data, and read if there is none")
      ->group("Calibration");
  command.add_option("--max-error", "Only 'none': builds have no accuracy budget")
      ->check(CLI::IsMember({"none"}))
      ->group("");
  command.add_option("--target", options.targets, "Also compile kernels for this GPU, such as sm_87; repeatable")
      ->allow_extra_args(false);
  state->shapes.add_to(command);
  state->preprocess.add_to(command);
  state->common.add_device_flags(command);
  state->common.add_output_flags(command);
}

}  // namespace octavo::cli
