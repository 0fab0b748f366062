#include "build_flags.h"
#include "text.h"

namespace octavo::cli {
namespace {

struct Convert {
  Common common;
  BuildFlags flags;
  std::filesystem::path model;

  void run() {
    if (flags.options.output.extension() == ".onnx" && flags.options.output != model)
      throw CLI::ValidationError("--output", "convert writes engines; `octavo export --qdq` writes ONNX from one");
    const Json report = Json::parse(build(model, flags.options_for(model, common)).report());
    if (!common.quiet) log_line(fmt::format("wrote the engine {}", flags.options.output.string()));
    if (common.json) print_json(report);
    if (common.json || common.quiet) {
      log_warnings(report);
    } else {
      print_report(report, common.verbose);
    }
  }
};

}  // namespace

void add_convert(CLI::App& app) {
  const auto state = std::make_shared<Convert>();
  CLI::App& command = add_command(app, "convert", "Build an engine from an ONNX model", state);
  command.add_option("model", state->model, "The ONNX file")->required();
  command.add_option("-o,--output", state->flags.options.output, "The engine file to write")->required();
  state->flags.add_to(command);
  state->common.add_device_flags(command);
  state->common.add_output_flags(command);
}

}  // namespace octavo::cli
