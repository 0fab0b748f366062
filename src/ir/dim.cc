#include "ir/dim.h"

#include <numeric>

namespace octavo::ir {
namespace {

std::uint64_t mix(std::uint64_t seed, std::uint64_t value) {
  std::uint64_t x = (seed ^ (seed >> 29)) * 0x9E3779B97F4A7C15 + value;
  x = (x ^ (x >> 32)) * 0xD6E8FEB86659FD93;
  return x ^ (x >> 32);
}

int64_t multiply_add(int64_t a, int64_t b, int64_t c = 0) {
  int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result) || __builtin_add_overflow(result, c, &result)) {
    fail("arithmetic on sizes overflows 64 bits");
  }
  return result;
}

int64_t divide(int64_t a, int64_t b) {
  if (b == 0) fail("a size is divided by zero");
  return b == -1 ? multiply_add(a, -1) : floor_div(a, b);
}

constexpr auto kByHash = [](const auto& a, const auto& b) { return a->hash < b->hash; };

}  // namespace

// A symbol, or else dividend / divisor.
struct Dim::Atom {
  int symbol;
  Dim dividend, divisor;
  int64_t sample;
  std::uint64_t hash;
  int atoms = 1;  // with those of the dividend and divisor
};

Dim Dim::symbol(int index, int64_t sample) {
  return from_terms({{1, {std::make_shared<const Atom>(Atom{index, {}, {}, sample, mix(1, index)})}}});
}

Dim Dim::quotient(const Dim& a, const Dim& b) {
  const Atom atom{-1, a, b, divide(a.sample_, b.sample_), mix(mix(2, a.hash()), b.hash()), 1 + a.atoms() + b.atoms()};
  return from_terms({{1, {std::make_shared<const Atom>(atom)}}});
}

Dim Dim::from_terms(std::vector<Term> terms) {
  const auto before = [](const Term& a, const Term& b) {
    return std::ranges::lexicographical_compare(a.factors, b.factors, kByHash);
  };
  std::ranges::sort(terms, before);
  Dim result;
  for (Term& term : terms) {
    int64_t sample = term.coefficient;
    for (const auto& atom : term.factors) sample = multiply_add(sample, atom->sample);
    result.sample_ = multiply_add(1, sample, result.sample_);
    if (term.factors.empty()) {
      result.constant_ = multiply_add(1, term.coefficient, result.constant_);
    } else if (!result.terms_.empty() && !before(result.terms_.back(), term)) {
      result.terms_.back().coefficient = multiply_add(1, term.coefficient, result.terms_.back().coefficient);
    } else {
      result.terms_.push_back(std::move(term));
    }
  }
  std::erase_if(result.terms_, [](const Term& term) { return term.coefficient == 0; });
  // Products of sums grow exponentially, and quotients are walked by recursion.
  constexpr int kMostAtoms = 1024;
  if (result.atoms() > kMostAtoms)
    fail("a size takes over {} steps to compute; export the model with fixed shapes", kMostAtoms);
  return result;
}

int Dim::atoms() const {
  int count = 0;
  for (const Term& term : terms_) {
    for (const auto& atom : term.factors) count += atom->atoms;
  }
  return count;
}

std::vector<Dim::Term> Dim::terms_with_constant() const {
  std::vector<Term> terms = terms_;
  if (constant_ != 0) terms.push_back({constant_, {}});
  return terms;
}

int64_t Dim::evaluate(const Sizes& sizes) const {
  int64_t sum = constant_;
  for (const Term& term : terms_) {
    int64_t value = 1;
    for (const auto& atom : term.factors) {
      value = multiply_add(value, atom->symbol >= 0
                                      ? sizes[atom->symbol]
                                      : divide(atom->dividend.evaluate(sizes), atom->divisor.evaluate(sizes)));
    }
    sum = multiply_add(term.coefficient, value, sum);
  }
  return sum;
}

int64_t Dim::known_divisor() const {
  int64_t divisor = std::abs(constant_);
  for (const Term& term : terms_) divisor = std::gcd(divisor, term.coefficient);
  return divisor;
}

bool Dim::is_surely_non_negative() const {
  const auto atom_is = [](const auto& atom) {
    return atom->dividend.is_surely_non_negative() && atom->divisor.is_surely_non_negative();
  };
  return constant_ >= 0 && std::ranges::all_of(terms_, [&](const Term& term) {
           return term.coefficient > 0 && std::ranges::all_of(term.factors, atom_is);
         });
}

std::uint64_t Dim::hash() const {
  std::uint64_t hash = mix(3, constant_);
  for (const Term& term : terms_) {
    hash = mix(hash, term.coefficient);
    for (const auto& atom : term.factors) hash = mix(hash, atom->hash);
  }
  return hash;
}

std::string Dim::text() const {
  std::vector<std::string> terms;
  for (const Term& term : terms_with_constant()) {
    std::vector<std::string> factors;
    if (term.coefficient != 1 || term.factors.empty()) factors.push_back(std::to_string(term.coefficient));
    for (const auto& atom : term.factors) {
      factors.push_back(atom->symbol >= 0 ? fmt::format("s{}", atom->symbol)
                                          : fmt::format("(({})/({}))", atom->dividend.text(), atom->divisor.text()));
    }
    terms.push_back(fmt::format("{}", fmt::join(factors, "*")));
  }
  return terms.empty() ? "0" : fmt::format("{}", fmt::join(terms, "+"));
}

bool Dim::operator==(const Dim& other) const {
  return sample_ == other.sample_ && terms_.size() == other.terms_.size() && (is_constant() || hash() == other.hash());
}

Dim operator+(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return multiply_add(1, a.constant_, b.constant_);
  std::vector<Dim::Term> terms = a.terms_with_constant();
  std::ranges::copy(b.terms_with_constant(), std::back_inserter(terms));
  return Dim::from_terms(std::move(terms));
}

Dim operator*(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return multiply_add(a.constant_, b.constant_);
  std::vector<Dim::Term> terms;
  for (const Dim::Term& x : a.terms_with_constant()) {
    for (const Dim::Term& y : b.terms_with_constant()) {
      terms.push_back({multiply_add(x.coefficient, y.coefficient), {}});
      std::ranges::merge(x.factors, y.factors, std::back_inserter(terms.back().factors), kByHash);
    }
  }
  return Dim::from_terms(std::move(terms));
}

std::optional<Dim> Dim::divided_exactly(const Term& divisor) const {
  std::vector<Term> terms;
  for (const Term& term : terms_with_constant()) {
    if (term.coefficient % divisor.coefficient != 0) return std::nullopt;
    if (!std::ranges::includes(term.factors, divisor.factors, kByHash)) return std::nullopt;
    terms.push_back({term.coefficient / divisor.coefficient, {}});
    std::ranges::set_difference(term.factors, divisor.factors, std::back_inserter(terms.back().factors), kByHash);
  }
  return from_terms(std::move(terms));
}

// Takes out whole multiples and flattens nested quotients, so that equal sizes reached by two paths look alike.
Dim Dim::divided_by_constant(int64_t divisor) const {
  std::vector<Term> whole, rest;
  for (const Term& term : terms_with_constant()) {
    const int64_t multiple = floor_div(term.coefficient, divisor);
    whole.push_back({multiple, term.factors});
    rest.push_back({term.coefficient - multiple * divisor, term.factors});
  }
  const Dim outside = from_terms(whole), inside = from_terms(rest);
  if (inside.is_constant()) return outside;
  const int64_t common = std::gcd((inside - inside.constant_).known_divisor(), divisor);
  if (common > 1) {
    const Dim reduced = (inside - inside.constant_) / common + inside.constant_ / common;
    return outside + reduced / (divisor / common);
  }
  if (const Term& term = inside.terms_[0]; inside.terms_.size() == 1 && term.coefficient == 1) {
    const Atom& inner = *term.factors[0];
    if (term.factors.size() == 1 && inner.symbol < 0 && inner.divisor.is_constant() && inner.divisor.sample_ > 0) {
      return outside + (inner.dividend + inner.divisor * inside.constant_) / (inner.divisor * divisor);
    }
  }
  return outside + quotient(inside, divisor);
}

Dim operator/(const Dim& a, const Dim& b) {
  const int64_t sample = divide(a.sample_, b.sample_);
  if (a.is_constant() && b.is_constant()) return sample;
  if (b.is_constant() && b.sample_ > 0) return a.divided_by_constant(b.sample_);
  if (const auto divisor = b.terms_with_constant(); divisor.size() == 1 && divisor[0].coefficient > 0) {
    if (const auto exact = a.divided_exactly(divisor[0])) return *exact;
  }
  return a == b * sample ? Dim(sample) : Dim::quotient(a, b);
}

Dim product(std::span<const Dim> dims) { return std::accumulate(dims.begin(), dims.end(), Dim(1), std::multiplies{}); }

bool all_constant(const Dims& dims) { return std::ranges::all_of(dims, &Dim::is_constant); }

Dims to_dims(const Shape& shape) { return {shape.begin(), shape.end()}; }

Shape samples(const Dims& dims) {
  Shape shape;
  for (const Dim& dim : dims) shape.push_back(dim.sample());
  return shape;
}

Shape evaluate(const Dims& dims, const Sizes& sizes) {
  Shape shape;
  for (const Dim& dim : dims) shape.push_back(dim.evaluate(sizes));
  return shape;
}

bool Guards::equal(const Dim& a, const Dim& b) {
  const bool answer = a.sample() == b.sample();
  if (!a.is_constant() || !b.is_constant()) record(a - b, answer ? Test::Zero : Test::NonZero);
  return answer;
}

bool Guards::less(const Dim& a, const Dim& b) {
  const bool answer = a.sample() < b.sample();
  if (!a.is_constant() || !b.is_constant()) record(answer ? b - a - 1 : a - b, Test::NonNegative);
  return answer;
}

int64_t Guards::pin(const Dim& dim) {
  equal(dim, dim.sample());
  return dim.sample();
}

void Guards::record(const Dim& dim, Test test) {
  if (dim.is_constant() || (test == Test::NonNegative && dim.is_surely_non_negative())) return;
  if (recorded_.insert(mix(dim.hash(), static_cast<int>(test))).second) conditions_.emplace_back(dim, test);
}

bool Guards::hold(const Sizes& sizes) const {
  // In order, since a later condition may divide by what an earlier one keeps from zero.
  return std::ranges::all_of(conditions_, [&](const auto& condition) {
    const int64_t value = condition.first.evaluate(sizes);
    return condition.second == Test::NonNegative ? value >= 0 : (value == 0) == (condition.second == Test::Zero);
  });
}

}  // namespace octavo::ir
