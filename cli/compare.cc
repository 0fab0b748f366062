#include "options.h"
#include "text.h"

namespace octavo::cli {
namespace {

void print_layers(const Json& layers, bool verbose) {
  constexpr std::size_t kSteepest = 5;
  std::vector<std::pair<double, Json>> rises;
  double highest = 0;
  for (const Json& layer : layers) {
    if (!layer.contains("error")) continue;
    const double error = layer.at("error");
    if (verbose || error > highest) rises.emplace_back(error - highest, layer);
    highest = std::max(highest, error);
  }
  if (!verbose) {
    std::ranges::stable_sort(rises, std::greater{}, [](const auto& rise) { return rise.first; });
    rises.resize(std::min(rises.size(), kSteepest));
  }
  if (!rises.empty())
    print_line("{}:",
               verbose ? "the error after each layer" : "where the error rises most (--verbose lists all layers)");
  for (const auto& [rise, layer] : rises) {
    print_line("  {:<9.3g} {} {}", layer.at("error").get<double>(), layer.at("precision").get<std::string>(),
               layer.at("name").get<std::string>());
  }
}

struct Compare {
  Common common;
  DataFlags data;
  std::filesystem::path reference, candidate;
  CompareOptions options;

  void run() {
    data.complete(options, common);
    const Json result = Json::parse(compare(reference, candidate, options));
    if (common.json) {
      print_json(result);
    } else if (!common.quiet) {
      print(result);
    }
    if (result.at("passed") == false) {
      throw Error(fmt::format("{} differs from {} by {:.3g}, past the limit of {}; --html shows where",
                              candidate.string(), reference.string(), result.at("error").get<double>(),
                              result.at("max_error").dump()));
    }
  }

  void print(const Json& result) const {
    print_line("{}: an error of {:.3g} on {} samples", result.at("passed") == true ? "passed" : "FAILED",
               result.at("error").get<double>(), result.at("samples").dump());
    print_warnings(result);
    print_errors(result.at("outputs"));
    if (const Json found = result.value("detections", Json()); !found.is_null()) {
      print_line("detections: {} kept, {} lost, {} added (read as {})", found.at("kept").dump(),
                 found.at("lost").dump(), found.at("added").dump(), found.at("layout").get<std::string>());
    }
    print_layers(result.at("layers"), common.verbose);
    const Json& worst = result.at("worst_samples").at(0);
    print_line("worst sample: {}, with {:.3g}", worst.at("name").get<std::string>(), worst.at("error").get<double>());
  }
};

}  // namespace

void add_compare(CLI::App& app) {
  const auto state = std::make_shared<Compare>();
  CLI::App& command = add_command(app, "compare", "Measure how far one model or engine is from another", state);
  command.add_option("reference", state->reference, "The model or engine that is right")->required();
  command.add_option("candidate", state->candidate, "The one to judge")->required();
  add_max_error(command, state->options.max_error, "Exit with 1 past this error");
  command.add_option("--html", state->options.html, "Write a page that shows each layer's error and time");
  state->data.add_to(command, state->options);
  state->common.add_device_flags(command);
  state->common.add_output_flags(command);
}

}  // namespace octavo::cli
