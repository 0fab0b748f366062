#include "quantize/statistics.h"

#include <gtest/gtest.h>

#include <bit>

namespace octavo::quantize {
namespace {

Statistics of_one_value(float value, tally::Count count) {
  Statistics statistics{{{0, std::bit_cast<unsigned>(value)}}, std::vector<tally::Count>(tally::kBins)};
  statistics.counts.back() = count;
  return statistics;
}

TEST(Statistics, CountsPast32BitsMergeExactlyInAnyOrder) {
  const std::vector parts = {of_one_value(1, 1ULL << 32), of_one_value(100, 5), of_one_value(1, 1ULL << 30),
                             of_one_value(1e-9F, 7)};
  Statistics forwards, backwards;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    forwards.merge(parts[i]);
    backwards.merge(parts[parts.size() - 1 - i]);
  }
  EXPECT_TRUE(std::equal(forwards.counts.begin() + 1, forwards.counts.end(), backwards.counts.begin() + 1));
  EXPECT_EQ(std::ranges::max(forwards.counts), (1ULL << 32) + (1ULL << 30));
  EXPECT_EQ(choose_ranges(forwards, RangeMethod::named("percentile")).highest[0], 1.0625F);
  EXPECT_EQ(choose_ranges(forwards, RangeMethod::named("minmax")).highest[0], 100);
}

}  // namespace
}  // namespace octavo::quantize
