// What the commands print. Results go to standard output and news to standard error.
#pragma once

#include <fmt/format.h>

#include <chrono>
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

/// Drawn only on a terminal.
class ProgressBar {
 public:
  void update(std::int64_t done, std::int64_t total);

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now(), drawn_;
};

}  // namespace octavo::cli
