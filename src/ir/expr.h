// Scalar expressions: what a Map computes per element, and the epilogue of a Conv or Reduce.
#pragma once

#include <cstring>
#include <functional>

#include "ir/dim.h"
#include "ir/ops.h"

namespace octavo::ir {

/// The bits of one value of a compute type.
struct Scalar {
  std::uint64_t bits = 0;

  template <class T>
  static Scalar of(T value) {
    Scalar scalar;
    std::memcpy(&scalar.bits, &value, sizeof value);
    return scalar;
  }
  /// `value` converted to `type`.
  template <class T>
  static Scalar of(DType type, T value) {
    return visit_compute_type(type, [&]<class To>(To) { return of(scalar::cast<To>(value)); });
  }

  template <class T>
  T as() const {
    T value;
    std::memcpy(&value, &bits, sizeof value);
    return value;
  }
  /// The value, which is of `type`, converted to T.
  template <class T>
  T to(DType type) const {
    return visit_compute_type(type, [&]<class From>(From) { return scalar::cast<T>(as<From>()); });
  }
};

Scalar read_element(const Tensor& tensor, int64_t offset);
void write_element(const Tensor& tensor, int64_t offset, Scalar value);

using ScalarFunction = Scalar (*)(const Scalar* arguments);
/// Null if `op` does not take `operand`s.
ScalarFunction scalar_function(Op op, DType result, DType operand);
/// The name of the function in scalar_math.h.
std::string_view name_of(Op op);

struct Instruction {
  Op op = Op::Literal;
  DType type = DType::Float32;
  int slot = 0;  ///< the axis of an Index or a row reduction; what a Load reads; the fault of a Require
  Scalar literal = {};
  Dim size = {};
};

/// An immutable expression. Building one folds constants and drops operations that change nothing.
class Expr {
 public:
  Expr() = default;
  /// Plain numbers and sizes take the type of the expression they are combined with.
  Expr(double number);
  Expr(int64_t number) : Expr(Dim(number)) {}
  Expr(int number) : Expr(Dim(number)) {}
  Expr(const Dim& size);

  static Expr make(const Instruction& instruction, std::vector<Expr> arguments = {});
  static Expr literal(DType type, Scalar value) { return make({Op::Literal, type, 0, value}); }
  static Expr index(int axis) { return make({Op::Index, DType::Int32, axis}); }
  static Expr accumulator(DType type) { return make({Op::Accumulator, type}); }

  explicit operator bool() const { return node_ != nullptr; }
  const Instruction* operator->() const { return &node_->instruction; }
  const Instruction& operator*() const { return node_->instruction; }
  const std::vector<Expr>& arguments() const { return node_->arguments; }
  const Expr& operator[](int argument) const { return node_->arguments[argument]; }
  /// Equal for copies of one expression.
  const void* identity() const { return node_.get(); }
  /// If not, a walk can reach it by one path only.
  bool is_shared() const { return node_.use_count() > 1; }
  bool is_untyped() const { return node_->untyped; }

  /// The value of a literal.
  std::optional<double> number() const;
  /// The value of an integer literal or a Size.
  std::optional<Dim> dim() const;

 private:
  struct Node {
    Instruction instruction;
    std::vector<Expr> arguments;
    bool untyped = false;
  };
  explicit Expr(Node node) : node_(std::make_shared<const Node>(std::move(node))) {}
  std::shared_ptr<const Node> node_;
};

using Index = std::vector<Expr>;

/// The coordinates on `count` loop axes from `first` on.
Index loop_index(int count, int first = 0);

Expr apply(Op op, std::vector<Expr> arguments);
Expr cast(const Expr& x, DType type);

inline Expr operator+(const Expr& a, const Expr& b) { return apply(Op::Add, {a, b}); }
inline Expr operator-(const Expr& a, const Expr& b) { return apply(Op::Sub, {a, b}); }
inline Expr operator*(const Expr& a, const Expr& b) { return apply(Op::Mul, {a, b}); }
inline Expr operator/(const Expr& a, const Expr& b) { return apply(Op::Div, {a, b}); }
inline Expr operator%(const Expr& a, const Expr& b) { return apply(Op::Rem, {a, b}); }
inline Expr operator&(const Expr& a, const Expr& b) { return apply(Op::BitAnd, {a, b}); }
inline Expr operator<(const Expr& a, const Expr& b) { return apply(Op::Less, {a, b}); }
inline Expr operator<=(const Expr& a, const Expr& b) { return apply(Op::LessEqual, {a, b}); }
inline Expr equal(const Expr& a, const Expr& b) { return apply(Op::Equal, {a, b}); }
inline Expr min(const Expr& a, const Expr& b) { return apply(Op::Min, {a, b}); }
inline Expr max(const Expr& a, const Expr& b) { return apply(Op::Max, {a, b}); }
inline Expr clamp(const Expr& x, const Expr& low, const Expr& high) { return min(max(x, low), high); }
inline Expr select(const Expr& condition, const Expr& a, const Expr& b) { return apply(Op::Select, {condition, a, b}); }

/// `value`; but wherever `condition` is 0, the run fails with `message`.
Expr require(const Expr& condition, const Expr& value, const std::string& message);

/// Rebuilds `root` from the leaves up. `replace` sees each node with its new arguments, and may return nothing.
Expr rewrite(const Expr& root, const std::function<Expr(const Expr&)>& replace);
/// Calls `visitor` once for each node, arguments first.
void for_each_node(const Expr& root, const std::function<void(const Expr&)>& visitor);
bool any_node(const Expr& root, const std::function<bool(const Expr&)>& test);
/// Whether both compute the same thing in the same way.
bool same(const Expr& a, const Expr& b);
bool uses_axis(const Expr& root, int axis);
/// Puts `index[axis]` for each Index.
Expr substitute(const Expr& root, const Index& index);
/// Puts `sum` in place of the Accumulator.
Expr with_accumulator(const Expr& body, const Expr& sum);
/// Puts `element` in place of each Load of the value `source`.
Expr with_element(const Expr& body, int source, const Expr& element);

/// An integer expression as constant + sum of steps[axis] * Index(axis) + rest.
struct Affine {
  Dim constant;
  std::map<int, Dim> steps;  ///< without zeros
  Expr rest;                 ///< empty if there is none
};
Affine to_affine(const Expr& expression);

/// An expression as straight-line code with nothing computed twice. The last line is the result.
struct Program {
  struct Line : Instruction {
    std::vector<int> arguments;
  };
  std::vector<Line> lines;

  Program() = default;
  explicit Program(const Expr& root);
  DType type() const { return lines.back().type; }
  /// The type that an arithmetic line works on.
  DType operand_type(const Line& line) const { return lines[line.arguments.back()].type; }
};

}  // namespace octavo::ir
