// Damaged files are refused or work. These matter most under the sanitizers.
#include <gtest/gtest.h>

#include <random>

#include "base/files.h"
#include "base/process.h"
#include "stored.h"

namespace octavo {
namespace {

// Gives how many of 100 damaged copies were refused.
int refusals(const char* name, const std::function<void(const fs::path&)>& use) {
  const TemporaryFolder folder;
  const std::string whole = read_file(stored(name));
  std::mt19937 random(1);
  int refused = 0;
  for (int trial = 0; trial < 100; ++trial) {
    std::string bytes = whole;
    const std::size_t at = random() % bytes.size();
    bytes[at] = static_cast<char>(bytes[at] ^ (1 << random() % 8));
    write_file(folder.path / name, trial % 4 == 0 ? bytes.substr(0, at) : bytes);
    try {
      use(folder.path / name);
    } catch (const Error&) {
      ++refused;
    }
  }
  return refused;
}

void run_once(const fs::path& model, const BuildOptions& options) {
  build(model, options).run(load_tensors(stored("1.npz")));
}

TEST(Damage, ToAnEngineIsAlwaysFound) {
  EXPECT_EQ(refusals("1.engine", [](const fs::path& path) { load(path); }), 100);
}

TEST(Damage, ToArrays) { EXPECT_GE(refusals("1.npz", load_tensors), 80); }

TEST(Damage, ToAModel) {
  EXPECT_GE(refusals("1.onnx", [](const fs::path& path) { run_once(path, {}); }), 25);
}

TEST(Damage, ToACache) {
  BuildOptions options;
  options.precision = Precision::INT8;
  const auto build_from = [&](const fs::path& path) {
    options.cache = path;
    run_once(stored("1.onnx"), options);
  };
  EXPECT_GE(refusals("1.cache", build_from), 25);
}

}  // namespace
}  // namespace octavo
