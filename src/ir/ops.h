// The instruction set of scalar programs, and the step from an instruction to its function in scalar_math.h.
#pragma once

#include <cstdint>

#include "ir/scalar_math.h"
#include "octavo/tensor.h"

namespace octavo::ir {

// Name, function, and the types that it takes.
#define OCTAVO_ARITHMETIC(X)    \
  X(Add, add, Any)              \
  X(Sub, sub, Any)              \
  X(Mul, mul, Any)              \
  X(Div, div, Any)              \
  X(Rem, rem, Any)              \
  X(Min, min, Any)              \
  X(Max, max, Any)              \
  X(Neg, neg, Any)              \
  X(Abs, abs, Any)              \
  X(Less, less, Any)            \
  X(LessEqual, less_equal, Any) \
  X(Equal, equal, Any)          \
  X(Select, select, Any)        \
  X(BitAnd, bit_and, Integers)  \
  X(BitOr, bit_or, Integers)    \
  X(BitXor, bit_xor, Integers)  \
  X(Fma, fma, Floats)           \
  X(Floor, floor, Floats)       \
  X(Ceil, ceil, Floats)         \
  X(Round, round, Floats)       \
  X(Sqrt, sqrt, Floats)         \
  X(ToUInt8, to_uint8, Floats)  \
  X(ToInt8, to_int8, Floats)    \
  X(Exp, exp, Floats)           \
  X(Log, log, Floats)           \
  X(Pow, pow, Floats)           \
  X(Sin, sin, Floats)           \
  X(Cos, cos, Floats)           \
  X(Tanh, tanh, Floats)         \
  X(Erf, erf, Floats)           \
  X(Sigmoid, sigmoid, Floats)

enum class Op : std::uint8_t {
  Literal,
  Size,         ///< the value of a symbolic dimension
  Index,        ///< the coordinate on one axis of the loop
  Load,         ///< an element of a tensor; the arguments are its coordinates
  Accumulator,  ///< the sum that a Conv or Reduce hands to its body
  Extremes,     ///< a Reduce that adds to the statistics of tally.h, which are its output as [words, channels]
  Histogram,    ///< the same, with counts
  Cast,
#define OCTAVO_ENUMERATE(name, function, domain) name,
  OCTAVO_ARITHMETIC(OCTAVO_ENUMERATE)
#undef OCTAVO_ENUMERATE
};

constexpr bool is_tally(Op op) { return op == Op::Extremes || op == Op::Histogram; }
constexpr bool is_arithmetic(Op op) { return op >= Op::Cast; }
/// Devices may differ in the last bits of these.
constexpr bool is_transcendental(Op op) { return op >= Op::Exp; }

/// Programs compute in four types; narrower tensors are widened as they are loaded.
constexpr DType compute_type(DType stored) {
  return stored == DType::Int8 || stored == DType::UInt8 || stored == DType::Bool ? DType::Int32 : stored;
}

template <class Visitor>
auto visit_compute_type(DType type, const Visitor& visitor) {
  switch (type) {
    case DType::Float32: return visitor(float{});
    case DType::Float64: return visitor(double{});
    case DType::Int64: return visitor(std::int64_t{});
    default: return visitor(int{});
  }
}

/// Returns `Wrapper<function>::run` for the function that computes `op` on `operand`s, or null if there is none.
/// Static, since GCC would otherwise merge the instances for wrappers of the same name in different files.
template <class Pointer, template <auto> class Wrapper>
static Pointer find_function(Op op, DType result, DType operand) {
  return visit_compute_type(operand, [&]<class T>(T) -> Pointer {
    constexpr bool kAny = true, kFloats = scalar::kIsFloat<T>, kIntegers = !kFloats;
#define OCTAVO_MATCH(name, function, domain) \
  if constexpr (k##domain)                   \
    if (op == Op::name) return &Wrapper<&scalar::function<T>>::run;
    OCTAVO_ARITHMETIC(OCTAVO_MATCH)
#undef OCTAVO_MATCH
    if (op != Op::Cast) return nullptr;
    return visit_compute_type(result, []<class To>(To) -> Pointer { return &Wrapper<&scalar::cast<To, T>>::run; });
  });
}

}  // namespace octavo::ir
