#ifdef __aarch64__
#include <arm_neon.h>

#include "cpu/plain_traits.h"

namespace octavo::cpu {
namespace {

struct Dot : Plain<int, 4> {
  using Input = std::int8_t;
  static Vector multiply_add(Vector x, Vector weights, Vector sum) {
    return vdotq_s32(sum, vreinterpretq_s8_s32(x), vreinterpretq_s8_s32(weights));
  }
};

struct Fp32 : PlainFloats<4> {
  static Vector multiply_add(Vector x, Vector weights, Vector sum) { return vfmaq_f32(sum, x, weights); }
};

}  // namespace

constinit const Kernels kNeonDot = kernels_of<Dot, void, Fp32>("neon-dot");

}  // namespace octavo::cpu
#endif
