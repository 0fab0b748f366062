#include "compare/page.h"

#include <cmath>

#include "base/embedded.h"

namespace octavo::comparing {
namespace {

using Cells = std::vector<std::string>;

std::string escaped(const std::string& text) {
  static const std::map<char, std::string> kEntities = {{'<', "&lt;"}, {'>', "&gt;"}, {'&', "&amp;"}, {'"', "&quot;"}};
  std::string safe;
  for (const char c : text) safe += kEntities.contains(c) ? kEntities.at(c) : std::string(1, c);
  return safe;
}

std::string text_cell(const std::string& text) { return fmt::format("<td>{}</td>", escaped(text)); }

// Empty if the key is missing.
std::string number_cell(const Json& row, const char* key, fmt::format_string<const double&> format = "{:.3g}") {
  const double value = row.value(key, -1.0);
  return fmt::format(R"(<td data-value="{}">{}</td>)", value, row.contains(key) ? fmt::format(format, value) : "");
}

std::string table(const Cells& heads, const std::vector<Cells>& rows) {
  std::string html = fmt::format("<table><thead><tr><th><button>{}</button></th></tr></thead><tbody>\n",
                                 fmt::join(heads, "</button></th><th><button>"));
  for (const Cells& row : rows) html += fmt::format("<tr>{}</tr>\n", fmt::join(row, ""));
  return html + "</tbody></table>\n";
}

std::string section(std::string_view title, std::string_view note, const std::string& content) {
  return fmt::format("<h2>{}</h2>\n<p class=\"note\">{}</p>\n{}", title, note, content);
}

std::string verdict(const Json& result, const std::string& reference, const std::string& candidate) {
  const bool passed = result.at("passed");
  const Json& limit = result.at("max_error");
  std::string html = fmt::format(
      "<h1 class=\"{}\">{}the error is {:.3g}{}</h1>\n<p class=\"note\">{} against {}, on {} samples; {}.</p>\n",
      passed ? "passed" : "failed",
      limit.is_null() ? "No limit was set: "
      : passed        ? "Passed: "
                      : "Failed: ",
      result.at("error").get<double>(),
      limit.is_null() ? "" : fmt::format(", {} the limit of {}", passed ? "within" : "past", limit.get<double>()),
      escaped(candidate), escaped(reference), result.at("samples").dump(), escaped(result.at("hardware")));
  for (const Json& warning : result.at("warnings"))
    html += fmt::format("<p class=\"warning\">Warning: {}.</p>\n", escaped(warning));
  if (const Json found = result.value("detections", Json()); !found.is_null()) {
    html += fmt::format("<p>Detections: <b>{} kept, {} lost, {} added</b> (read as {}).</p>\n", found.at("kept").dump(),
                        found.at("lost").dump(), found.at("added").dump(), escaped(found.at("layout")));
  }
  return html;
}

std::string outputs_table(const Json& outputs) {
  std::vector<Cells> rows;
  for (const Json& output : outputs) {
    Cells notes;
    if (output.contains("feeds_selection")) notes.emplace_back("feeds a selection");
    if (output.contains("top_1_agreement"))
      notes.push_back(fmt::format("the same top class in {:.1f}%", 100 * output.at("top_1_agreement").get<double>()));
    if (output.contains("agreement"))
      notes.push_back(fmt::format("{:.1f}% of the values agree", 100 * output.at("agreement").get<double>()));
    for (const Json& part : output.value("parts", Json::array())) {
      notes.push_back(fmt::format("{} channels from {} to {}: {:.3g}", part.at("channels").dump(),
                                  part.at("first").dump(), part.at("last").dump(), part.at("error").get<double>()));
    }
    rows.push_back({text_cell(output.at("name")), number_cell(output, "error"),
                    text_cell(fmt::to_string(fmt::join(notes, "; ")))});
  }
  return table({"Output", "Error", "Details"}, rows);
}

std::string bar(double x, double width, double height, double floor, const Json& layer, const std::string& tip = "") {
  return fmt::format(R"(<rect class="{}" x="{:.1f}" y="{:.1f}" width="{:.2f}" height="{:.1f}">{}</rect>)",
                     layer.at("precision") == "int8" ? "int8" : "", x, floor - height, width, height,
                     tip.empty() ? "" : fmt::format("<title>{}</title>", escaped(tip)));
}

// One bar for each layer.
std::string chart(const Json& layers, const char* key, std::string_view unit) {
  constexpr double kLeft = 64, kWidth = 1000, kHeight = 130, kTop = 8;
  double most = 0;
  for (const Json& layer : layers) most = std::max(most, layer.value(key, 0.0));
  std::string svg = fmt::format(R"(<svg viewBox="0 0 {} {}" role="img" aria-label="{} by layer">)", kLeft + kWidth,
                                kHeight + 2 * kTop, key);
  for (const double share : {0.0, 0.5, 1.0}) {
    const double y = kTop + kHeight * (1 - share);
    svg += fmt::format(R"(<line x1="{0}" x2="{1}" y1="{2}" y2="{2}"/><text x="0" y="{3}">{4:.2g}{5}</text>)", kLeft,
                       kLeft + kWidth, y, y + 4, most * share, unit);
  }
  const double pitch = kWidth / static_cast<double>(layers.size());
  double x = kLeft;
  for (const Json& layer : layers) {
    const double value = layer.value(key, 0.0);
    svg += bar(std::exchange(x, x + pitch), 0.8 * pitch, most > 0 ? kHeight * value / most : 0, kTop + kHeight, layer,
               fmt::format("{}: {:.3g}{}", layer.at("name").get<std::string>(), value, unit));
  }
  return svg + "</svg>\n";
}

std::string histogram_cell(const Json& layer) {
  constexpr double kWidth = 192, kHeight = 30;
  const Json histogram = layer.value("histogram", Json());
  if (histogram.is_null()) return text_cell("");
  const std::vector<double> counts = histogram.at("counts");
  const double from = histogram.at("from"), to = histogram.at("to"),
               pitch = kWidth / static_cast<double>(counts.size());
  std::string svg = fmt::format(R"(<td><svg width="{}" height="{}"><title>{}</title>)", kWidth, kHeight + 13,
                                escaped(layer.at("input")));
  double x = 0;
  for (const double count : counts) {
    if (count > 0)
      svg += bar(x, pitch, kHeight * std::log1p(count) / std::log1p(std::ranges::max(counts)), kHeight, layer);
    x += pitch;
  }
  for (const double edge : layer.value("range", std::vector<double>())) {
    svg += fmt::format(R"(<line class="range" x1="{0:.1f}" x2="{0:.1f}" y2="{1}"/>)",
                       kWidth * (edge - from) / (to - from), kHeight);
  }
  return svg +
         fmt::format(R"(<text y="{0}">{1:.3g}</text><text x="{2}" y="{0}" text-anchor="end">{3:.3g}</text></svg></td>)",
                     kHeight + 12, from, kWidth, to);
}

std::string layers_table(const Json& layers) {
  std::vector<Cells> rows;
  for (const Json& layer : layers) {
    rows.push_back({number_cell({{"place", rows.size() + 1}}, "place", "{}"), text_cell(layer.at("name")),
                    text_cell(layer.at("op")),
                    text_cell(layer.at("precision").get<std::string>() +
                              (layer.contains("reason") ? ": " + layer.value("reason", "") : "")),
                    number_cell(layer, "error"), number_cell(layer, "ms"), number_cell(layer, "multiply_adds"),
                    histogram_cell(layer)});
  }
  return table({"#", "Layer", "Operator", "Precision", "Error", "ms", "Multiply-adds", "Input"}, rows);
}

std::string samples_table(const Json& samples) {
  std::vector<Cells> rows;
  for (const Json& sample : samples) {
    std::string change;
    if (sample.contains("classes"))
      change = fmt::format("class {} became {}", sample["classes"][0].dump(), sample["classes"][1].dump());
    if (sample.contains("lost"))
      change = fmt::format("{} detections lost, {} added", sample["lost"].dump(), sample["added"].dump());
    rows.push_back({text_cell(sample.at("name")), number_cell(sample, "error"), text_cell(change)});
  }
  return table({"Sample", "Error", "Change"}, rows);
}

}  // namespace

std::string page_for(const Json& result, const std::string& reference, const std::string& candidate) {
  const Json& layers = result.at("layers");
  std::string body =
      verdict(result, reference, candidate) +
      section("Outputs",
              "The error is the noise against the spread of the exact values, in the worst channels of one scale.",
              outputs_table(result.at("outputs")));
  if (!layers.empty()) {
    body += section("Error along the network",
                    "What has built up by each layer's output, so look for a step. Blue is INT8, orange is float.",
                    chart(layers, "error", "")) +
            section("Time along the network",
                    fmt::format("Each layer alone; all steps take {:.3g} ms.", result.at("ms").get<double>()),
                    chart(layers, "ms", " ms"));
  }
  body += section("Worst samples", "Each is judged alone.", samples_table(result.at("worst_samples"))) +
          section("Layers",
                  "Click a heading to sort. Histograms show values drawn from the first samples, with counts on a log "
                  "scale; red marks the range of the widest channel.",
                  layers_table(layers));
  constexpr std::string_view kPlace = "<!-- body -->";
  std::string page = page_files()[0].text;
  return page.replace(page.find(kPlace), kPlace.size(), body);
}

}  // namespace octavo::comparing
