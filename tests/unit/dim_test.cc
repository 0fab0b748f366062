#include "ir/dim.h"

#include <gtest/gtest.h>

#include <functional>
#include <random>

namespace octavo::ir {
namespace {

struct Sampled {
  Dim dim;
  std::function<int64_t(const Sizes&)> plain;
};

Sampled random_expression(std::mt19937& random, int depth) {
  const int choice = static_cast<int>(random() % (depth == 0 ? 2 : 6)), number = static_cast<int>(random() % 9);
  if (choice == 0) return {number - 3, [=](const Sizes&) { return number - 3; }};
  if (choice == 1) return {Dim::symbol(number % 3, 7), [=](const Sizes& sizes) { return sizes[number % 3]; }};
  const Sampled a = random_expression(random, depth - 1);
  if (choice == 2) return {a.dim / (number + 1), [=](const Sizes& s) { return floor_div(a.plain(s), number + 1); }};
  const Sampled b = random_expression(random, depth - 1);
  if (choice == 3) return {a.dim + b.dim, [=](const Sizes& s) { return a.plain(s) + b.plain(s); }};
  if (choice == 4) return {a.dim - b.dim, [=](const Sizes& s) { return a.plain(s) - b.plain(s); }};
  return {a.dim * b.dim, [=](const Sizes& s) { return a.plain(s) * b.plain(s); }};
}

TEST(Dim, SimplifiesWithoutChangingValues) {
  std::mt19937 random(1);
  for (int round = 0; round < 3000; ++round) {
    const auto [dim, plain] = random_expression(random, 4);
    const Sizes sizes = {round % 7, round % 11, round % 5};
    ASSERT_EQ(dim.evaluate(sizes), plain(sizes)) << dim.text();
    ASSERT_EQ(dim.sample(), plain({7, 7, 7})) << dim.text();
    ASSERT_TRUE(dim.known_divisor() == 0 ? plain(sizes) == 0 : plain(sizes) % dim.known_divisor() == 0) << dim.text();
    ASSERT_TRUE(!dim.is_surely_non_negative() || plain(sizes) >= 0) << dim.text();
  }
}

TEST(Dim, SeesThatStridesCompose) {
  const Dim height = Dim::symbol(0, 640), batch = Dim::symbol(1, 2);
  EXPECT_EQ(((height + 1) / 2 + 1) / 2, (height + 3) / 4);
  EXPECT_EQ(batch * height * 64 / (batch * 16), height * 4);
}

TEST(Dim, RefusesOverflowAndDivisionByZero) {
  EXPECT_THROW(Dim(int64_t{1} << 62) * 4, Error);
  EXPECT_THROW(Dim::symbol(0, 3) / 0, Error);
}

TEST(Guards, HoldExactlyWhereTheAnswersDo) {
  const Dim a = Dim::symbol(0, 8), b = Dim::symbol(1, 4);
  Guards guards;
  EXPECT_TRUE(guards.equal(a, b * 2));
  EXPECT_FALSE(guards.less(b, 3));
  EXPECT_TRUE(guards.hold({6, 3}));
  EXPECT_FALSE(guards.hold({4, 2}));
  EXPECT_FALSE(guards.hold({9, 4}));
}

}  // namespace
}  // namespace octavo::ir
