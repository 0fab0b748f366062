// What the commands print. Results go to standard output and news to standard error.
#pragma once

#include <fmt/format.h>

#include <nlohmann/json.hpp>

namespace octavo::cli {

using Json = nlohmann::ordered_json;

/// Replaces control characters, so that names from a file cannot drive the terminal.
std::string printable(std::string text);

template <class... Args>
void print_line(fmt::format_string<Args...> format, Args&&... args) {
  fmt::print("{}\n", printable(fmt::format(format, std::forward<Args>(args)...)));
}

void log_line(const std::string& line);
void print_json(const Json& json);

/// "[1,3,?,?]"
std::string shape_text(const Json& shape);
std::string bytes_text(double bytes);

/// Samples, input ranges, the share in INT8, and the layers in float or, if `verbose`, all layers.
void print_report(const Json& report, bool verbose);
void print_calibration(const Json& report);
void print_warnings(const Json& report);
/// The same on standard error.
void log_warnings(const Json& report);
/// A line for each output or other tensor that was judged.
void print_errors(const Json& tensors);

/// How well a TensorRT cache fits a model.
void print_coverage(const Json& coverage);

}  // namespace octavo::cli
