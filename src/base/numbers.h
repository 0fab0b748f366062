#pragma once

#include <cstdint>
#include <numeric>
#include <vector>

namespace octavo {

using std::int64_t;

/// For a >= 0 and b > 0.
constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

constexpr int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0); }

template <class Container>
constexpr int count_of(const Container& container) {
  return static_cast<int>(container.size());
}

/// 0, 1, ..., count - 1
inline std::vector<int> first_axes(int count) {
  std::vector<int> axes(count);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

}  // namespace octavo
