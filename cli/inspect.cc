#include <fmt/ranges.h>

#include <utility>

#include "options.h"
#include "text.h"

namespace octavo::cli {
namespace {

std::string counts_text(const Json& counts) {
  std::vector<std::string> parts;
  for (const auto& [name, count] : counts.items()) parts.push_back(fmt::format("{} {}", count.dump(), name));
  return parts.empty() ? "none" : fmt::format("{}", fmt::join(parts, ", "));
}

void print_interface(const Json& json) {
  for (const std::string role : {"input", "output"}) {
    for (const Json& tensor : json.value(role + "s", Json::array())) {
      print_line("{}: {} {} {}", role, tensor.at("name").get<std::string>(), tensor.at("dtype").get<std::string>(),
                 shape_text(tensor.at("shape")));
    }
  }
  const Json metadata = json.value("metadata", Json::object());
  for (const auto& [key, value] : metadata.items()) print_line("metadata: {} = {:.100}", key, value.get<std::string>());
}

void print_model(const Json& json, bool verbose) {
  print_line("ONNX model from '{}', opset {}, {} parameters", json.at("producer").get<std::string>(),
             json.at("opset").dump(), json.at("parameters").dump());
  print_interface(json);
  print_line("operators: {}", counts_text(json.at("operators")));
  for (const Json& node : verbose ? json.value("nodes", Json::array()) : Json::array()) {
    print_line("  {} ({}): {} -> {}", node.at("name").get<std::string>(), node.at("op").get<std::string>(),
               fmt::join(node.at("inputs").get<std::vector<std::string>>(), ", "),
               fmt::join(node.at("outputs").get<std::vector<std::string>>(), ", "));
  }
  if (json.contains("problem")) print_line("octavo cannot build it: {}", json.at("problem").get<std::string>());
}

void print_engine(const Json& json, bool verbose) {
  print_line("octavo engine, format {}, {}, built for {}", json.at("format").dump(), bytes_text(json.at("bytes")),
             json.at("built_for").get<std::string>());
  print_interface(json);
  for (const Json& profile : json.at("profiles")) {
    for (const auto& [name, range] : profile.items()) {
      print_line("profile: {} from {} to {}, usually {}", name, shape_text(range.at("smallest")),
                 shape_text(range.at("largest")), shape_text(range.at("usual")));
    }
  }
  print_line("GPU kernels: {}", counts_text(json.at("kernels")));
  for (const auto& [target, version] : json.at("oldest_driver").items())
    print_line("oldest driver for {}: {}", target, version.dump());
  print_report(json, verbose);
}

void print_cache(const Json& json, bool verbose) {
  print_line("octavo calibration cache, format {}, ranges of {} tensors", json.at("format").dump(),
             json.at("tensors").size());
  print_line("model: graph {}, weights {}", json.at("graph").get<std::string>(), json.at("weights").get<std::string>());
  if (json.contains("match")) {
    const Json& match = json.at("match");
    print_line("match: {}", match.at("graph") == false     ? "no, it belongs to another model"
                            : match.at("weights") == false ? "no, the graph is the same but the weights differ"
                                                           : "yes, the same graph and weights");
  }
  print_calibration(json);
  for (const Json& tensor : verbose ? json.at("tensors") : Json::array()) {
    print_line("  {}: {} channels, {:.4g} to {:.4g}", tensor.at("name").get<std::string>(),
               tensor.at("channels").dump(), tensor.at("min").get<double>(), tensor.at("max").get<double>());
  }
}

void print_tensorrt_cache(const Json& json, bool verbose) {
  print_line("TensorRT calibration cache, {}, scales of {} tensors", json.at("method").get<std::string>(),
             json.at("tensors").size());
  if (json.contains("coverage")) print_coverage(json.at("coverage"));
  for (const Json& tensor : verbose ? json.at("tensors") : Json::array()) {
    print_line("  {}: {}", tensor.at("name").get<std::string>(),
               tensor.at("scale").is_null() ? "not finite" : fmt::format("{:.6g}", tensor.at("scale").get<double>()));
  }
}

struct Inspect {
  Common common;
  std::filesystem::path file, model;
  std::vector<std::string> shown;

  void print_data() const {
    Json list = Json::array();
    for (const auto& [runner, batches] : polygraphy::load_results(model)) {
      for (std::size_t i = 0; i < batches.size(); ++i) {
        for (const auto& [name, tensor] : batches[i]) {
          list.push_back({{"runner", runner},
                          {"batch", i + 1},
                          {"name", name},
                          {"dtype", name_of(tensor.dtype())},
                          {"shape", tensor.shape()}});
          if (!common.json)
            print_line("{}, batch {}: {} {} {}", runner, i + 1, name, name_of(tensor.dtype()),
                       shape_text(tensor.shape()));
        }
      }
    }
    if (common.json) print_json(list);
  }

  void run() {
    // Polygraphy names a subtool first.
    const std::string tool = model.empty() || std::filesystem::is_regular_file(file) ? "" : file.string();
    if (tool == "data") return print_data();
    if (tool == "model" || tool == "capability") file = std::exchange(model, {});
    for (const std::string& part : shown) {
      if (common.verbose = true; part != "layers") log_line(fmt::format("note: octavo does not show {}", part));
    }
    const Json json = Json::parse(inspect(file, model));
    if (common.json) return print_json(json);
    if (json.at("kind") == "model") print_model(json, common.verbose);
    if (json.at("kind") == "engine") print_engine(json, common.verbose);
    if (json.at("kind") == "tensorrt cache") print_tensorrt_cache(json, common.verbose);
    if (json.at("kind") == "cache") print_cache(json, common.verbose);
  }
};

}  // namespace

void add_inspect(CLI::App& app) {
  const auto state = std::make_shared<Inspect>();
  CLI::App& command = add_command(app, "inspect", "Describe a model, an engine or a calibration cache", state);
  command.add_option("file", state->file, "The file")->required();
  command.add_option("model,--model", state->model, "With a cache: the ONNX model to match it against");
  command.add_option("--show", state->shown)->check(CLI::IsMember({"layers", "attrs", "weights"}))->group("");
  command.add_option("--model-type")->check(CLI::IsMember({"onnx", "engine"}))->group("");
  state->common.add_output_flags(command);
  app.add_subcommand("operators", "List the ONNX operators that run")->callback([] {
    print_line("{}", fmt::join(operators(), "\n"));
  });
}

}  // namespace octavo::cli
