#pragma once

#include <string>

namespace octavo::cuda {

/// What kernels and tiles are chosen for.
struct Target {
  int architecture;  ///< 86 for sm_86
  int features;      ///< the architecture whose instructions may be used; lower if the user asks
  int multiprocessors;
  int shared_bytes;  ///< per multiprocessor

  /// A typical GPU of that architecture, such as "sm_87".
  static Target named(const std::string& name);
  /// $OCTAVO_CUDA_KERNELS, "sm_80" or "sm_75", turns newer instructions off.
  static Target of_device(int index);

  std::string name() const;
  bool has_wgmma() const { return features == 90; }
  bool overlaps_launches() const { return features >= 90; }
};

/// Why that GPU cannot run engines; empty if it can.
std::string problem_with_device(int index);
std::string device_name(int index);
/// The GPU of the calling thread's context, or else 0.
int current_device();

}  // namespace octavo::cuda
