#include "quantize/tensorrt_cache.h"

#include <bit>
#include <charconv>
#include <ranges>
#include <set>

namespace octavo::quantize {
namespace {

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kBlank = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kBlank), text.size()));
  return text.substr(0, text.find_last_not_of(kBlank) + 1);
}

std::string_view without_byte_order_mark(std::string_view text) {
  return text.substr(text.starts_with("\xEF\xBB\xBF") ? 3 : 0);
}

// Names may hold ": " themselves.
void add_line(TensorRtCache& cache, std::string_view line) {
  const std::size_t colon = line.rfind(':');
  const std::string_view hex = trimmed(line.substr(colon + 1));
  std::uint32_t bits = 0;
  const bool whole = std::from_chars(hex.data(), hex.data() + hex.size(), bits, 16).ptr == hex.data() + hex.size();
  // TensorRT drops leading zeros, but only 0 and scales below 1e-28 have any. The blank tells "x: 0" from a cut "x:0".
  if (colon == std::string_view::npos || colon == 0 || !whole || !(hex.size() == 8 || line.ends_with(": 0"))) {
    fail("it is cut short or damaged; a line is 'name: ' and eight hexadecimal digits");
  }
  const auto [entry, fresh] = cache.scales.emplace(line.substr(0, colon), std::bit_cast<float>(bits));
  if (!fresh && std::bit_cast<std::uint32_t>(entry->second) != bits)
    fail("'{}' has two different scales; remove one", entry->first);
}

// Its outputs' values are among its data inputs'.
bool only_moves(const onnx::NodeProto& node) {
  static const std::set<std::string_view> kMovers = {"Reshape",  "Flatten", "Squeeze",      "Unsqueeze",   "Transpose",
                                                     "Identity", "Dropout", "Slice",        "Split",       "Concat",
                                                     "MaxPool",  "Resize",  "DepthToSpace", "SpaceToDepth"};
  return kMovers.contains(node.op_type());
}

}  // namespace

bool is_tensorrt_cache(std::string_view first_bytes) {
  const std::string_view text = trimmed(without_byte_order_mark(first_bytes));
  return text.starts_with("TRT-") || trimmed(text.substr(0, text.find('\n'))) == "1";
}

bool holds_tensorrt_cache(const fs::path& path) { return is_tensorrt_cache(read_file(path, 0, 64)); }

TensorRtCache read_tensorrt_cache(const fs::path& path) {
  const std::string text = read_file(path);
  TensorRtCache cache;
  int number = 0;
  for (const auto part : std::views::split(without_byte_order_mark(text), '\n')) {
    const std::string_view line = trimmed({part.begin(), part.end()});
    ++number;
    if (cache.header.empty()) {
      cache.header = line;
    } else if (!line.empty()) {
      within(fmt::format("{}, line {}", path.string(), number), [&] { add_line(cache, line); });
    }
  }
  if (cache.scales.empty()) fail("{}: the cache has a header but no scales; calibrate again", path.string());
  return cache;
}

ScaleFinder::ScaleFinder(const onnx::GraphProto& graph, const TensorRtCache& cache) : scales_(cache.scales) {
  for (const auto& input : graph.input()) known_names_ += static_cast<int>(scales_.count(input.name()));
  for (const onnx::NodeProto& node : graph.node()) {
    for (const std::string& output : node.output()) known_names_ += static_cast<int>(scales_.count(output));
  }
  const auto data_inputs = [](const onnx::NodeProto& node) {
    return node.input() | std::views::take(model::moved_inputs(node));
  };
  for (const onnx::NodeProto& node : graph.node() | std::views::filter(only_moves)) {
    if (!std::ranges::all_of(data_inputs(node), [&](const std::string& input) { return scales_.contains(input); }))
      continue;
    float widest = 0;
    for (const std::string& input : data_inputs(node)) widest = std::max(widest, scales_.at(input));
    for (const std::string& output : node.output()) scales_.emplace(output, widest);
  }
  // Backwards only where the output holds the whole input.
  for (const onnx::NodeProto& node : graph.node() | std::views::reverse | std::views::filter(only_moves)) {
    const std::optional<float> scale = find(node.output(0));
    if (!scale || node.op_type() == "Slice" || node.op_type() == "Split") continue;
    for (const std::string& input : data_inputs(node)) scales_.emplace(input, *scale);
  }
}

std::optional<float> ScaleFinder::find(const std::string& tensor) const {
  const auto found = scales_.find(tensor);
  return found == scales_.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace octavo::quantize
