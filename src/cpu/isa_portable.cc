#include "cpu/plain_traits.h"

namespace octavo::cpu {
namespace {

struct Int16 : Plain<int, 2> {
  using Input = std::int16_t;
  static Vector multiply_add(Vector x, Vector weights, Vector sum) {
    return sum + (x << 16 >> 16) * (weights << 16 >> 16) + (x >> 16) * (weights >> 16);
  }
};

}  // namespace

constinit const Kernels kPortable = kernels_of<Int16, void, PlainFloats<2>>("portable");

}  // namespace octavo::cpu
