#include "cuda/target.h"

#include <vector>

#include "base/error.h"
#include "base/system.h"
#include "cuda/driver.h"

namespace octavo::cuda {
namespace {

constexpr int kOldestArchitecture = 75;

// RTX 2080 Ti, A100, RTX 3090, Jetson AGX Orin, RTX 4090, H100, B200, RTX 5090.
constexpr std::array<Target, 8> kTypical = {{{75, 75, 68, 64 << 10},
                                             {80, 80, 108, 164 << 10},
                                             {86, 86, 82, 100 << 10},
                                             {87, 87, 16, 164 << 10},
                                             {89, 89, 128, 100 << 10},
                                             {90, 90, 132, 228 << 10},
                                             {100, 100, 148, 228 << 10},
                                             {120, 120, 170, 100 << 10}}};

int attribute(int which, int device) {
  int value = 0;
  check(driver().cuDeviceGetAttribute(&value, which, device), "reading the GPU's properties");
  return value;
}

int architecture_of(int device) { return attribute(kMajorVersion, device) * 10 + attribute(kMinorVersion, device); }

}  // namespace

Target Target::named(const std::string& name) {
  std::vector<std::string> known;
  for (const Target& target : kTypical) {
    if (name == target.name() || name == fmt::format("sm_{}", target.architecture)) return target;
    known.push_back(target.name());
  }
  fail("'{}' is not a target; use one of {}", name, fmt::join(known, ", "));
}

Target Target::of_device(int index) {
  Target target{architecture_of(index), architecture_of(index), attribute(kMultiprocessorCount, index),
                attribute(kSharedBytesPerMultiprocessor, index)};
  if (const std::string limit = environment("OCTAVO_CUDA_KERNELS"); !limit.empty()) {
    target.features = std::min(target.features, within("OCTAVO_CUDA_KERNELS", [&] { return named(limit).features; }));
  }
  return target;
}

std::string Target::name() const { return fmt::format("sm_{}{}", architecture, architecture == 90 ? "a" : ""); }

std::string problem_with_device(int index) {
  if (!driver().problem.empty()) return driver().problem;
  int count = 0;
  check(driver().cuDeviceGetCount(&count), "counting GPUs");
  if (index >= count) return fmt::format("there is no GPU {}; this machine has {}", index, count);
  if (architecture_of(index) >= kOldestArchitecture) return {};
  return fmt::format("the {} is older than sm_{}", device_name(index), kOldestArchitecture);
}

std::string device_name(int index) {
  std::array<char, 256> name{};
  check(driver().cuDeviceGetName(name.data(), name.size() - 1, index), "reading the GPU's name");
  return name.data();
}

int current_device() { return device_of_current_context().value_or(0); }

}  // namespace octavo::cuda
