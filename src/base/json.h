#pragma once

#include <nlohmann/json.hpp>

namespace octavo {

using Json = nlohmann::ordered_json;

/// Names in models need not be valid UTF-8.
template <class AnyJson>
std::string to_text(const AnyJson& json, int indent = -1) {
  return json.dump(indent, ' ', false, AnyJson::error_handler_t::replace);
}

/// The library's message without its "[json.exception...]" tag.
inline std::string_view reason_of(const Json::exception& error) {
  const std::string_view message = error.what();
  return message.substr(message.find("] ") + 2);
}

}  // namespace octavo
