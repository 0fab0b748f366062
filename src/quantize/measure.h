// The measure of error. docs/accuracy.md gives it in words.
#pragma once

#include "base/tensor.h"

namespace octavo::quantize {

/// Compares one tensor with its exact values, over any number of runs.
class ErrorMeter {
 public:
  /// Channels of one scale.
  struct Part {
    int axis = 0;
    std::vector<int64_t> channels;  ///< empty if it is the whole tensor
    double error = 0;
  };

  /// What may have squashed some channels into 0 to 1.
  enum class Squashing : std::uint8_t { None, Softmax, Sigmoid };

  explicit ErrorMeter(Squashing squashing = Squashing::None) : squashing_(squashing) {}

  /// Tensors of different shapes are compared as sorted values.
  void add(const Tensor& exact, const Tensor& actual);
  void add_sorted(const Tensor& exact, const Tensor& actual);

  std::vector<Part> parts() const;
  /// That of the worst part.
  double error() const;

 private:
  struct Sums {
    double count = 0, zeros = 0, sum = 0, squares = 0, noise = 0;
    double weights = 0, weighted_change = 0;  ///< by the square of the larger of the two values
    float lowest = 0, highest = 0;

    void add(float exact, float actual);
    void merge(const Sums& other);
    float peak() const { return std::max(-lowest, highest); }
  };
  /// Empty once its size has changed.
  struct Axis {
    int number;
    std::vector<Sums> channels;
  };

  bool are_probabilities(const Sums& sums) const;
  double error_of(const Sums& sums) const;
  std::vector<Part> parts_along(const Axis& axis) const;

  Squashing squashing_;
  int64_t runs_ = 0;
  Sums whole_;
  std::vector<Axis> axes_;  // the shorter first
};

}  // namespace octavo::quantize
