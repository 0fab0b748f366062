#include "base/json.h"

#include "base/limits.h"

namespace octavo {
namespace {

// The library copies and prints by recursion, and has no limit of its own.
bool is_too_deep(std::string_view text) {
  int depth = 0;
  bool is_quoted = false;
  for (std::size_t at = 0; at < text.size() && depth <= kMaxNesting; ++at) {
    const char letter = text[at];
    is_quoted ^= letter == '"';
    at += letter == '\\' ? 1 : 0;
    if (!is_quoted) depth += letter == '[' || letter == '{' ? 1 : letter == ']' || letter == '}' ? -1 : 0;
  }
  return depth > kMaxNesting;
}

}  // namespace

Json parse_json(std::string_view text, std::string_view remedy) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) fail("it was saved as UTF-16; save it as UTF-8");
  if (is_too_deep(text)) fail("it is damaged, or nested past the limit of {} levels; {}", kMaxNesting, remedy);
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    const std::string_view reason = reason_of(error);
    fail("it is cut short or damaged ({}); {}",
         reason.substr(0, std::min<std::size_t>(reason.find("; last read"), 200)), remedy);
  }
}

}  // namespace octavo
