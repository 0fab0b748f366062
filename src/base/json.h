#pragma once

#include <nlohmann/json.hpp>

#include "base/error.h"

namespace octavo {

/// The library's ordered map searches all keys for each new one. Our large objects have rising keys, which need none.
template <class Key, class Value, class... Rest>
class OrderedMap : public nlohmann::ordered_map<Key, Value, Rest...> {
 public:
  using Base = nlohmann::ordered_map<Key, Value, Rest...>;
  using Base::Base;

  Value& operator[](const Key& key) {
    const auto* entries = this->data();
    rising_ = std::min(rising_, this->size());
    while (rising_ < this->size() && (rising_ == 0 || entries[rising_ - 1].first < entries[rising_].first)) ++rising_;
    const bool is_new = rising_ == this->size() && (rising_ == 0 || this->back().first < key);
    return is_new ? this->emplace_back(key, Value()).second : Base::operator[](key);
  }

 private:
  std::size_t rising_ = 0;  // how many keys from the first on are known to rise
};

using Json = nlohmann::basic_json<OrderedMap>;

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
Json parse_json(std::string_view text, std::string_view remedy);

}  // namespace octavo
