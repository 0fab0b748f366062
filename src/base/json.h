#pragma once

#include <nlohmann/json.hpp>

#include "base/error.h"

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

/// Fails with the line at fault and `remedy`.
inline Json parse_json(std::string_view text, std::string_view remedy) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) fail("it was saved as UTF-16; save it as UTF-8");
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    const std::string_view reason = reason_of(error);
    fail("it is cut short or damaged ({}); {}",
         reason.substr(0, std::min<std::size_t>(reason.find("; last read"), 200)), remedy);
  }
}

}  // namespace octavo
