// Which steps must wait for which.
#pragma once

#include <bitset>

#include "plan/plan.h"

namespace octavo::plan {

/// Empty, which stands for one step after another, past kMostSteps.
struct Order {
  static constexpr int kMostSteps = 1024;
  using Lists = std::vector<std::vector<int>>;

  Order(int steps, const std::function<bool(int later, int earlier)>& must_wait);

  Lists prerequisites;  ///< of each step, as few as will do
  std::vector<std::bitset<kMostSteps>> ancestors;
};

/// Steps that write one buffer write different parts of it, so only reading orders them.
bool reads_from(const Step& later, const Step& earlier);

/// Sets each step's `last_beside`.
void mark_overlaps(Plan& plan);

}  // namespace octavo::plan
