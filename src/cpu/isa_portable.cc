#include "cpu/kernels_impl.h"

namespace octavo::cpu {
namespace {

template <class Sum>
struct Plain {
  static constexpr int kColumns = 4, kMaxVectors = 2;
  struct Vector {
    Sum lane[kColumns];
  };
  static Vector load(const char* from) {
    Vector vector;
    std::memcpy(&vector, from, sizeof vector);
    return vector;
  }
  static void store(char* to, const Vector& vector) { std::memcpy(to, &vector, sizeof vector); }
  static Vector broadcast(const char* from) {
    Sum value;
    std::memcpy(&value, from, sizeof value);
    return {{value, value, value, value}};
  }
};

struct Int8 : Plain<int> {
  using Input = std::int16_t;
  static Vector spread(const char* from) {
    const auto* inputs = reinterpret_cast<const Input*>(from);
    return {{inputs[0], inputs[1], inputs[2], inputs[3]}};
  }
  static Vector multiply_add(const Vector& x, const Vector& weights, Vector sum) {
    for (int i = 0; i < kColumns; ++i) {
      const int low = static_cast<Input>(x.lane[i]) * static_cast<Input>(weights.lane[i]);
      sum.lane[i] += low + (x.lane[i] >> 16) * (weights.lane[i] >> 16);
    }
    return sum;
  }
};

struct Fp32 : Plain<float> {
  using Input = float;
  static Vector spread(const char* from) { return load(from); }
  static Vector multiply_add(const Vector& x, const Vector& weights, Vector sum) {
    for (int i = 0; i < kColumns; ++i) sum.lane[i] = scalar::fma(x.lane[i], weights.lane[i], sum.lane[i]);
    return sum;
  }
};

}  // namespace

constinit const Kernels kPortable = kernels_of<Int8, Fp32>("portable");

}  // namespace octavo::cpu
