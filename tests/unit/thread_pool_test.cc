#include "base/thread_pool.h"

#include <gtest/gtest.h>

#include <thread>

#include "base/error.h"

namespace octavo {
namespace {

TEST(ThreadPool, RunsEachTaskOnceForCompetingCallers) {
  ThreadPool pool(3);
  const auto caller = [&] {
    for (int count = 0; count < 400; ++count) {
      std::vector<int> runs(count);
      pool.for_each(count, [&](std::int64_t index, int worker) { runs[index] += worker < pool.size() ? 1 : 2; });
      ASSERT_EQ(runs, std::vector<int>(count, 1));
    }
  };
  const std::jthread other(caller);
  caller();
}

TEST(ThreadPool, RethrowsTheFirstFailureAndCarriesOn) {
  ThreadPool pool(3);
  for (int round = 0; round < 50; ++round) {
    std::string message;
    try {
      pool.for_each(100, [](std::int64_t index, int) {
        if (index >= 40) fail("{}", index);
      });
    } catch (const Error& error) {
      message = error.what();
    }
    ASSERT_EQ(message, "40");
  }
}

}  // namespace
}  // namespace octavo
