// Input past these is refused before the work that it asks for. docs/limits.md states them.
#pragma once

#include <cstdint>

namespace octavo {

/// Kernels index with 32-bit integers.
constexpr std::int64_t kMaxElements = (std::int64_t{1} << 31) - 1;
constexpr int kMaxRank = 32;
/// With the model's own functions expanded.
constexpr std::int64_t kMaxNodes = 500'000;
/// Of graphs in branches and loops, of calls among a model's functions, and of JSON.
constexpr int kMaxNesting = 24;
constexpr std::int64_t kMaxTrips = 1 << 20;
constexpr std::int64_t kMaxPhotoPixels = std::int64_t{1} << 28;
/// An archive may unpack to kAlwaysUnpacked bytes, and past that to kMaxInflation times its own size.
constexpr std::uint64_t kAlwaysUnpacked = std::uint64_t{1} << 30, kMaxInflation = 100;

}  // namespace octavo
