#include "options.h"
#include "text.h"

namespace octavo::cli {
namespace {

struct Export {
  Common common;
  std::filesystem::path file, qdq, tensorrt_cache;
  bool is_signed = false;
  std::optional<double> max_error = kDefaultMaxError;

  void run() const {
    if (qdq.empty() && tensorrt_cache.empty()) throw CLI::RequiredError("--qdq or --tensorrt-cache");
    check_outputs({qdq, tensorrt_cache}, {file});
    const Engine engine = load(file, {Device::cpu(), 1, {}});
    if (!tensorrt_cache.empty()) engine.export_tensorrt_cache(tensorrt_cache, max_error);
    if (!qdq.empty()) engine.export_onnx(qdq, is_signed, max_error);
    Json written = Json::array();
    for (const std::filesystem::path& path : {qdq, tensorrt_cache}) {
      if (path.empty()) continue;
      written.push_back(path.string());
      if (!common.quiet) log_line(fmt::format("wrote {}", path.string()));
    }
    if (common.json) print_json({{"written", written}});
  }
};

}  // namespace

void add_export(CLI::App& app) {
  const auto state = std::make_shared<Export>();
  CLI::App& command = add_command(app, "export", "Write an engine's quantization for other runtimes", state);
  command.add_option("engine", state->file, "The engine")->required();
  CLI::Option* qdq = command.add_option("--qdq", state->qdq, "Write the Q/DQ ONNX model");
  command.add_flag("--signed", state->is_signed, "Make it int8 with zero point 0, as TensorRT needs")->needs(qdq);
  command.add_option("--tensorrt-cache", state->tensorrt_cache,
                     "Write a TensorRT calibration cache for the original model");
  add_max_error(command, state->max_error, "Refuse to export for TensorRT past this error");
  state->common.add_output_flags(command);
}

}  // namespace octavo::cli
