#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "octavo/files.h"

namespace octavo {

namespace fs = std::filesystem;

constexpr std::uint64_t kToTheEnd = ~std::uint64_t{0};

/// Up to `limit` bytes from `offset` on.
std::string read_file(const fs::path& path, std::uint64_t offset = 0, std::uint64_t limit = kToTheEnd);

/// Whether `relative`, taken from the folder of `peer` with links followed, stays under that folder, or under the one
/// that `peer` itself links into, as in the caches of model hubs.
bool lies_beside(const fs::path& relative, const fs::path& peer);

}  // namespace octavo
