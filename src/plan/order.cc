#include "plan/order.h"

namespace octavo::plan {

Order::Order(int steps, const std::function<bool(int later, int earlier)>& must_wait)
    : prerequisites(steps <= kMostSteps ? steps : 0), ancestors(prerequisites.size()) {
  for (int later = 0; later < count_of(prerequisites); ++later) {
    for (int earlier = later - 1; earlier >= 0; --earlier) {
      if (ancestors[later][earlier] || !must_wait(later, earlier)) continue;
      prerequisites[later].push_back(earlier);
      (ancestors[later] |= ancestors[earlier]).set(earlier);
    }
  }
}

bool reads_from(const Step& later, const Step& earlier) {
  return std::ranges::count(later.buffers_read(), earlier.store.buffer) > 0;
}

void mark_overlaps(Plan& plan) {
  std::vector<Step>& steps = plan.steps;
  const Order order(count_of(steps), [&](int later, int earlier) { return reads_from(steps[later], steps[earlier]); });
  for (int later = 1; later < count_of(order.ancestors); ++later) {
    const std::optional<Convolution>& conv = steps[later].conv;
    if (conv && conv->taps(0) * conv->taps(1) == 1 && steps[later - 1].conv) steps[later - 1].last_beside = later;
    for (int earlier = 0; earlier < later; ++earlier) {
      if (!order.ancestors[later][earlier]) steps[earlier].last_beside = later;
    }
  }
}

}  // namespace octavo::plan
