#include "text.h"

#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>

namespace octavo::cli {
namespace {

constexpr std::string_view kEraseLine = "\r\x1b[K";

bool on_terminal() { return isatty(STDERR_FILENO) != 0; }

}  // namespace

std::string printable(std::string text) {
  std::ranges::replace_if(text, [](unsigned char c) { return (c < ' ' && c != '\n') || c == 0x7F; }, '?');
  return text;
}

void log_line(const std::string& line) {
  fmt::print(stderr, "{}{}\n", on_terminal() ? kEraseLine : "", printable(line));
}

void print_json(const Json& json) { fmt::print("{}\n", json.dump(2, ' ', false, Json::error_handler_t::replace)); }

std::string shape_text(const Json& shape) {
  if (shape.is_null()) return "any shape";
  std::vector<std::string> sizes;
  for (const Json& size : shape) sizes.push_back(size < 0 ? "?" : size.dump());
  return fmt::format("[{}]", fmt::join(sizes, ","));
}

std::string bytes_text(double bytes) {
  return bytes < 1e6 ? fmt::format("{:.1f} kB", bytes / 1e3) : fmt::format("{:.1f} MB", bytes / 1e6);
}

void print_warnings(const Json& report) {
  for (const Json& warning : report.value("warnings", Json::array()))
    print_line("WARNING: {}", warning.get<std::string>());
}

void log_warnings(const Json& report) {
  for (const Json& warning : report.at("warnings")) log_line("warning: " + warning.get<std::string>());
}

void print_errors(const Json& tensors) {
  for (const Json& tensor : tensors) {
    std::vector<std::string> facts;
    if (tensor.contains("error")) facts.push_back(fmt::format("error {:.3g}", tensor.at("error").get<double>()));
    for (const Json& part : tensor.value("parts", Json::array())) {
      facts.push_back(fmt::format("{:.3g} in {} channels from {} to {}", part.at("error").get<double>(),
                                  part.at("channels").dump(), part.at("first").dump(), part.at("last").dump()));
    }
    if (tensor.contains("top_1_agreement"))
      facts.push_back(fmt::format("top-1 agreement {:.1f}%", 100 * tensor.at("top_1_agreement").get<double>()));
    if (tensor.contains("agreement"))
      facts.push_back(fmt::format("{:.1f}% agree", 100 * tensor.at("agreement").get<double>()));
    if (tensor.contains("feeds_selection")) facts.emplace_back("it feeds a selection");
    print_line("  {}: {}", tensor.at("name").get<std::string>(), fmt::join(facts, "; "));
  }
}

void print_calibration(const Json& report) {
  if (report.value("unchecked", false)) {
    print_line("calibration: UNCHECKED, from a TensorRT cache ({}); nothing shows that it was made for these weights",
               report.at("method").get<std::string>());
    print_coverage(report.at("coverage"));
  }
  if (const Json accuracy = report.value("accuracy", Json()); !accuracy.is_null()) {
    print_line("accuracy: an error of {:.3g} on {} samples, within the budget of {}",
               accuracy.at("error").get<double>(), accuracy.at("samples").dump(), accuracy.at("max_error").dump());
    print_errors(accuracy.at("tensors"));
  } else if (report.contains("accuracy") && report.value("precision", "int8") == "int8") {
    print_line("accuracy: not measured");
  }
  if (!report.contains("input_ranges") || !report.contains("method")) return;
  print_line("calibration: {} samples, {}", report.at("samples").dump(), report.at("method").get<std::string>());
  for (const auto& [name, range] : report.at("input_ranges").items()) {
    print_line("  {} {} ranged from {:.4g} to {:.4g}", name, shape_text(range.value("shape", Json())),
               range.at("min").get<double>(), range.at("max").get<double>());
  }
  if (!report.at("preprocess").is_null()) print_line("  preprocessing: {}", report.at("preprocess").dump());
}

void print_report(const Json& report, bool verbose) {
  print_warnings(report);
  print_calibration(report);
  const bool is_int8 = report.at("precision") == "int8";
  print_line("precision: {}", is_int8 ? fmt::format("int8, with {:.1f}% of multiply-adds in INT8",
                                                    100 * report.at("int8_share").get<double>())
                                      : report.at("precision").get<std::string>());
  const auto uncounted = std::ranges::count_if(report.at("layers"),
                                               [](const Json& layer) { return layer.at("precision") == "as written"; });
  if (is_int8 && uncounted > 0)
    print_line("  that leaves out {} layers whose size depends on data; they are not quantized", uncounted);
  for (const Json& layer : report.at("layers")) {
    if (!verbose && (report.at("precision") == "fp32" || layer.at("precision") == report.at("precision") ||
                     !layer.contains("reason")))
      continue;
    print_line("  {} {} ({}){}", layer.at("precision").get<std::string>(), layer.at("name").get<std::string>(),
               layer.at("op").get<std::string>(),
               layer.contains("reason") ? ": " + layer.at("reason").get<std::string>() : "");
  }
}

void print_coverage(const Json& coverage) {
  print_line("coverage: scales for {} of the {} tensors to quantize; the model has {} of the cache's {} names",
             coverage.at("covered").dump(), coverage.at("needed").dump(), coverage.at("known_names").dump(),
             coverage.at("names").dump());
}

}  // namespace octavo::cli
