#include "options.h"
#include "text.h"

namespace octavo::cli {
namespace {

struct Convert {
  Common common;
  ProfileFlags shapes;
  DataFlags data;
  std::filesystem::path model;
  BuildOptions options;
  bool int8 = false, fp16 = false;
  std::string method;
  std::optional<double> percentile;

  void run() {
    data.complete(options, common);
    options.precision = int8 ? Precision::INT8 : fp16 ? Precision::FP16 : Precision::FP32;
    options.profiles = shapes.profiles();
    if (!method.empty() || percentile)
      options.method = RangeMethod::named(method.empty() ? "percentile" : method, percentile);

    const Json report = Json::parse(build(model, options).report());
    if (!common.quiet) log_line(fmt::format("wrote the engine {}", options.output.string()));
    if (common.json) {
      print_json(report);
    } else if (!common.quiet) {
      print_report(report, common.verbose);
    }
    if (common.json || common.quiet) {
      for (const Json& warning : report.at("warnings")) log_line("warning: " + warning.get<std::string>());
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
  state->data.add_to(command, options);
  command.add_option("--calibration-method", state->method, "How ranges are chosen; by default auto")
      ->check(CLI::IsMember({"auto", "minmax", "entropy", "percentile", "mse"}))
      ->group("Calibration");
  command.add_option("--percentile", state->percentile, "For that method; by default 99.99")->group("Calibration");
  command.add_option("--calibration-cache", options.cache, "Written if there is data, and read if there is none")
      ->group("Calibration");
  add_max_error(command, options.max_error, "Move layers to float until the error is within this");
  command.add_option("--keep-float", options.keep_float, "Leave layers of this name in float; * and ? are wildcards")
      ->type_name("PATTERN")
      ->allow_extra_args(false);
  command.add_option("--html", options.html, "Write a page that shows each layer's error and time");
  command.add_option("--target", options.targets, "Also compile kernels for this GPU, such as sm_87; repeatable")
      ->allow_extra_args(false);
  state->shapes.add_to(command);
  state->common.add_device_flags(command);
  state->common.add_output_flags(command);
}

}  // namespace octavo::cli
