#pragma once

namespace octavo {

/// IEEE binary16, for storage only: arithmetic widens it to float.
class Half {
 public:
  Half() = default;
  // Always inlined, so that code for one instruction set is never linked into that for another.
  [[gnu::always_inline]] explicit Half(float value) : value_(static_cast<_Float16>(value)) {}
  [[gnu::always_inline]] operator float() const { return static_cast<float>(value_); }

  static constexpr float kLargest = 65504;
  /// A tensor whose largest value is below this has most of its values among the subnormals.
  static constexpr float kLeastPrecise = 1.0F / 2048;

 private:
  _Float16 value_;
};

}  // namespace octavo
