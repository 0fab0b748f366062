#include "cpu/instruction_sets.h"

#include "base/system.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace octavo::cpu {

std::vector<const Kernels*> usable_kernels() {
  std::vector<const Kernels*> usable;
#ifdef __x86_64__
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512vl");
  const bool vnni = avx512 && __builtin_cpu_supports("avx512vnni");
  unsigned more = 0, tiles = 0, unused = 0;
  __get_cpuid_count(7, 1, &more, &unused, &unused, &unused);
  __get_cpuid_count(7, 0, &unused, &unused, &unused, &tiles);
  constexpr int kAmxInt8 = 1 << 25;
  if (vnni && (tiles & kAmxInt8) != 0 && request_amx_tiles()) usable.push_back(&kAmx);
  if (vnni) usable.push_back(&kAvx512Vnni);
  if (avx512) usable.push_back(&kAvx512);
  if (avx2 && (more & bit_AVXVNNI) != 0) usable.push_back(&kAvxVnni);
  if (avx2) usable.push_back(&kAvx2);
#elif defined(__aarch64__)
  if (has_arm_dot_product()) usable.push_back(&kNeonDot);
#endif
  usable.push_back(&kPortable);
  return usable;
}

}  // namespace octavo::cpu
