#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "octavo/error.h"

namespace octavo {

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...));
}

/// Runs `work`, and puts `place` (a file, node or sample) before any error of ours.
template <class Work>
auto within(std::string_view place, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    fail("{}: {}", place, error.what());
  } catch (const std::bad_alloc&) {
    fail("{}: out of memory; use a smaller batch or size, or free some", place);
  }
}

}  // namespace octavo
