// The instruction set of scalar programs, and the step from an instruction to its function in scalar_math.h.
#pragma once

#include <cstdint>

#include "ir/scalar_math.h"
#include "octavo/tensor.h"

namespace octavo::ir {

// Name, function, and the types that it takes.
#define OCTAVO_ARITHMETIC(X)           \
  X(Add, add, Any)                     \
  X(Sub, sub, Any)                     \
  X(Mul, mul, Any)                     \
  X(Div, div, Any)                     \
  X(Rem, rem, Any)                     \
  X(Min, min, Any)                     \
  X(Max, max, Any)                     \
  X(Neg, neg, Any)                     \
  X(Abs, abs, Any)                     \
  X(Less, less, Any)                   \
  X(LessEqual, less_equal, Any)        \
  X(Equal, equal, Any)                 \
  X(Select, select, Any)               \
  X(Require, require, Any)             \
  X(ShiftLeft, shift_left, Integers)   \
  X(ShiftRight, shift_right, Integers) \
  X(BitAnd, bit_and, Integers)         \
  X(BitOr, bit_or, Integers)           \
  X(BitXor, bit_xor, Integers)         \
  X(Fma, fma, Floats)                  \
  X(Floor, floor, Floats)              \
  X(Ceil, ceil, Floats)                \
  X(Round, round, Floats)              \
  X(Sqrt, sqrt, Floats)                \
  X(ToUInt8, to_uint8, Floats)         \
  X(ToInt8, to_int8, Floats)           \
  X(ToHalf, to_half, Floats)           \
  X(Exp, exp, Floats)                  \
  X(Expm1, expm1, Floats)              \
  X(Log1p, log1p, Floats)              \
  X(Tan, tan, Floats)                  \
  X(Asin, asin, Floats)                \
  X(Acos, acos, Floats)                \
  X(Atan, atan, Floats)                \
  X(Sinh, sinh, Floats)                \
  X(Cosh, cosh, Floats)                \
  X(Asinh, asinh, Floats)              \
  X(Acosh, acosh, Floats)              \
  X(Atanh, atanh, Floats)              \
  X(Log, log, Floats)                  \
  X(Pow, pow, Floats)                  \
  X(Sin, sin, Floats)                  \
  X(Cos, cos, Floats)                  \
  X(Tanh, tanh, Floats)                \
  X(Erf, erf, Floats)                  \
  X(ErfPlusOne, erf_plus_one, Floats)  \
  X(CoarseSilu, coarse_silu, Floats)   \
  X(CoarseGelu, coarse_gelu, Floats)   \
  X(Sigmoid, sigmoid, Floats)

enum class Op : std::uint8_t {
  Literal,
  Size,         ///< the value of a symbolic dimension
  Index,        ///< the coordinate on one axis of the loop
  Load,         ///< an element of a tensor; the arguments are its coordinates
  Accumulator,  ///< the sum that a Conv or Reduce hands to its body
  Extremes,     ///< a Reduce that adds to the statistics of tally.h, which are its output as [words, channels]
  Histogram,    ///< the same, with counts
  Dot,          ///< a Reduce and its term (left, right): a matrix product of two Loads, by FMAs in order
  Attend,       ///< a Reduce and its term (score, query, key, value): see plan/attention.cc
  RowSum,       ///< the sum of its argument along the whole of one axis of a Map
  RowMax,
  Cast,
#define OCTAVO_ENUMERATE(name, function, domain) name,
  OCTAVO_ARITHMETIC(OCTAVO_ENUMERATE)
#undef OCTAVO_ENUMERATE
};

constexpr bool is_tally(Op op) { return op == Op::Extremes || op == Op::Histogram; }
constexpr bool is_product(Op op) { return op == Op::Dot || op == Op::Attend; }
constexpr bool is_row_reduction(Op op) { return op == Op::RowSum || op == Op::RowMax; }
constexpr bool is_arithmetic(Op op) { return op >= Op::Cast; }
/// Devices may differ in the last bits of these.
constexpr bool is_transcendental(Op op) { return op >= Op::Exp; }

/// A row reduction keeps this many interleaved partial results, and joins them by halving.
constexpr int kRowWays = 128;
/// The longest row that it takes.
constexpr int kLongestRow = 16384;

/// Programs compute in four types; narrower tensors are widened as they are loaded.
constexpr DType compute_type(DType stored) {
  if (stored == DType::Float16) return DType::Float32;
  return stored == DType::Float32 || stored == DType::Float64 || stored == DType::Int64 ? stored : DType::Int32;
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
