#include "ir/scalar_math.h"

#include <gtest/gtest.h>

#include <climits>
#include <cmath>

namespace octavo::scalar {
namespace {

TEST(ScalarMath, ExpFollowsTheLibraryOverItsWholeRange) {
  for (int step = -87000; step < 88700; step += 7) {
    const float x = static_cast<float>(step) / 1000;
    ASSERT_NEAR(exp(x) / std::exp(static_cast<double>(x)), 1, 2.4e-7) << x;
  }
  EXPECT_EQ(exp(-INFINITY), 0);
  EXPECT_EQ(exp(88.8F), INFINITY);
  EXPECT_TRUE(std::isnan(exp(NAN)));
  EXPECT_EQ(sigmoid(-200.0F), 0);
  EXPECT_EQ(sigmoid(200.0F), 1);
}

TEST(ScalarMath, TanhAndErfFollowTheLibrary) {
  for (int step = -59999; step < 60000; step += 2) {
    const float x = static_cast<float>(step) / 10000;
    ASSERT_NEAR(tanh(x) / std::tanh(static_cast<double>(x)), 1, 3.6e-7) << x;
    ASSERT_NEAR(erf(x) / std::erf(static_cast<double>(x)), 1, 3.6e-7) << x;
    ASSERT_NEAR(erf_plus_one(x), 1 + std::erf(static_cast<double>(x)), 2.4e-7) << x;
  }
  EXPECT_EQ(erf_plus_one(-INFINITY), 0);
  EXPECT_EQ(tanh(-INFINITY), -1);
  EXPECT_EQ(erf(INFINITY), 1);
  EXPECT_TRUE(std::isnan(tanh(NAN)) && std::isnan(erf(NAN)));
}

TEST(ScalarMath, BytesRoundToEvenAndSaturate) {
  EXPECT_EQ(to_uint8(2.5F), 2);
  EXPECT_EQ(to_uint8(3.5F), 4);
  EXPECT_EQ(to_uint8(-9.0F), 0);
  EXPECT_EQ(to_uint8(INFINITY), 255);
  EXPECT_EQ(to_int8(-1e30F), -128);
  EXPECT_EQ(to_int8(NAN), 0);
}

TEST(ScalarMath, IntegersNeverTrap) {
  EXPECT_EQ(div(7, 0), 0);
  EXPECT_EQ(div(INT_MIN, -1), INT_MIN);
  EXPECT_EQ(rem(-7, 3), -1);
  EXPECT_EQ(cast<int>(3e9F), INT_MAX);
  EXPECT_EQ(cast<int>(-3e9F), INT_MIN);
  EXPECT_EQ(cast<int>(NAN), 0);
}

}  // namespace
}  // namespace octavo::scalar
