#include "base/error.h"
#include "base/json.h"
#include "data/array_files.h"

namespace octavo::data {
namespace {

std::string from_base64(std::string_view text) {
  static const std::array<int, 256> kValues = [] {
    constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    std::array<int, 256> values{};
    for (std::size_t c = 0; c < values.size(); ++c) values[c] = static_cast<int>(kDigits.find(static_cast<char>(c)));
    return values;
  }();
  std::string bytes;
  unsigned pending = 0, bits = 0;
  for (const unsigned char digit : text.substr(0, text.find_last_not_of('=') + 1)) {
    if (kValues[digit] < 0) fail("it is not base64; save it again with Polygraphy");
    pending = pending << 6 | kValues[digit];
    bits += 6;
    if (bits >= 8) bytes += static_cast<char>(pending >> (bits -= 8));
  }
  return bytes;
}

Tensor to_tensor(const Json& value) {
  if (value.contains("values")) return to_tensor(value.at("values"));
  if (value.contains("tensor")) fail("it is a pickled PyTorch tensor; save it as a NumPy array");
  if (!value.contains("array") || !value.at("array").is_string()) fail("it is not an array as Polygraphy saves them");
  return parse_numpy(from_base64(value.at("array").get_ref<const std::string&>())).begin()->second;
}

}  // namespace

std::vector<Tensors> parse_polygraphy(std::string_view text) {
  Json json = parse_json(text, "save it again");
  if (!json.is_array()) json = Json::array({std::move(json)});
  std::vector<Tensors> batches;
  for (const Json& batch : json) {
    if (!batch.is_object() || batch.empty())
      fail("batch {} does not map input names to arrays, as Polygraphy saves them", batches.size() + 1);
    batches.emplace_back();
    for (const auto& entry : batch.items()) {
      batches.back()[entry.key()] =
          within(fmt::format("batch {}, '{}'", batches.size(), entry.key()), [&] { return to_tensor(entry.value()); });
    }
  }
  return batches;
}

}  // namespace octavo::data
