// bench/soak.py does the same for longer, and watches the memory.
#include <gtest/gtest.h>

#include <random>
#include <thread>

#include "stored.h"

namespace octavo {
namespace {

TEST(Threads, ShareAnEngineOverChangingShapes) {
  constexpr int kThreads = 8, kRuns = 50;
  const Engine shared = load(stored("1.engine")), alone = load(stored("1.engine"), {Device::cpu(), 1, {}});
  std::vector<std::pair<Tensors, std::vector<float>>> cases;
  for (int64_t i = 0; i < 24; ++i) {
    const Tensors inputs = random_inputs(alone, {{"x", {1 + i % 3, 3, 4 + i / 3, 8}}}, {}, i);
    cases.emplace_back(inputs, values(alone.run(inputs).begin()->second));
  }
  std::vector<std::jthread> threads;
  for (int seed = 0; seed < kThreads; ++seed) {
    threads.emplace_back([&, seed] {
      std::mt19937 random(seed);
      for (int run = 0; run < kRuns; ++run) {
        const auto& [inputs, expected] = cases[random() % cases.size()];
        const Tensors outputs = run % 2 == 0 ? shared.run(inputs) : shared.start(inputs)();
        ASSERT_EQ(values(outputs.begin()->second), expected);
        ASSERT_FALSE(shared.report().empty());
      }
    });
  }
}

}  // namespace
}  // namespace octavo
