// Symbolic sizes. There is no solver: code that must branch on a size asks `Guards`, which answers from the
// sample and records the condition under which the answer holds.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <unordered_set>
#include <vector>

#include "base/tensor.h"

namespace octavo::ir {

/// The value of each symbol.
using Sizes = std::vector<int64_t>;

/// A polynomial over symbols and floored quotients, with its value on the sample input.
class Dim {
 public:
  Dim(int64_t constant = 0) : constant_(constant), sample_(constant) {}
  static Dim symbol(int index, int64_t sample);

  bool is_constant() const { return terms_.empty(); }
  int64_t sample() const { return sample_; }
  int64_t evaluate(const Sizes& sizes) const;
  /// A number that divides every value this can take; 0 if it is always 0.
  int64_t known_divisor() const;
  bool is_surely_non_negative() const;
  std::uint64_t hash() const;
  std::string text() const;

  /// Whether both are the same expression. To ask whether they have the same value, use `Guards`.
  bool operator==(const Dim& other) const;

  friend Dim operator+(const Dim& a, const Dim& b);
  friend Dim operator*(const Dim& a, const Dim& b);
  friend Dim operator-(const Dim& a, const Dim& b) { return a + b * -1; }
  /// Rounds down.
  friend Dim operator/(const Dim& a, const Dim& b);
  /// The quotient, rounded up.
  Dim parts_of(const Dim& size) const { return (*this + size - 1) / size; }

 private:
  struct Atom;
  using Factors = std::vector<std::shared_ptr<const Atom>>;
  struct Term {
    int64_t coefficient;
    Factors factors;  // sorted by hash
  };

  static Dim from_terms(std::vector<Term> terms);
  static Dim quotient(const Dim& a, const Dim& b);
  int atoms() const;
  std::vector<Term> terms_with_constant() const;
  std::optional<Dim> divided_exactly(const Term& divisor) const;
  Dim divided_by_constant(int64_t divisor) const;

  int64_t constant_;
  int64_t sample_;
  std::vector<Term> terms_;  // sorted by factors
};

using Dims = std::vector<Dim>;

Dim product(std::span<const Dim> dims);
bool all_constant(const Dims& dims);
Dims to_dims(const Shape& shape);
Shape samples(const Dims& dims);
Shape evaluate(const Dims& dims, const Sizes& sizes);

/// The conditions on sizes under which a lowered graph is right.
class Guards {
 public:
  bool equal(const Dim& a, const Dim& b);
  bool less(const Dim& a, const Dim& b);
  /// Fixes `dim` at its sample.
  int64_t pin(const Dim& dim);
  Dim min(const Dim& a, const Dim& b) { return less(b, a) ? b : a; }
  Dim max(const Dim& a, const Dim& b) { return less(a, b) ? b : a; }

  bool hold(const Sizes& sizes) const;

 private:
  enum class Test : std::uint8_t { Zero, NonZero, NonNegative };
  void record(const Dim& dim, Test test);

  std::vector<std::pair<Dim, Test>> conditions_;
  std::unordered_set<std::uint64_t> recorded_;
};

}  // namespace octavo::ir
