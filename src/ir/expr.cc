#include "ir/expr.h"

#include <array>
#include <memory_resource>
#include <tuple>
#include <unordered_map>

#include "ir/faults.h"

namespace octavo::ir {
namespace {

// For the tables of one walk. Planning makes so many that the heap would take half of its time.
class ShortLived : public std::pmr::monotonic_buffer_resource {
 public:
  ShortLived() : monotonic_buffer_resource(bytes_, sizeof bytes_) {}

 private:
  std::byte bytes_[4096];
};

template <auto kFunction>
struct OnScalars;

template <class Result, class... Arguments, Result (*kFunction)(Arguments...)>
struct OnScalars<kFunction> {
  static Scalar run(const Scalar* arguments) {
    return [&]<std::size_t... kAt>(std::index_sequence<kAt...>) {
      return Scalar::of(kFunction(arguments[kAt].as<Arguments>()...));
    }(std::index_sequence_for<Arguments...>{});
  }
};

bool gives_int32(Op op) {
  return op == Op::Less || op == Op::LessEqual || op == Op::Equal || op == Op::ToUInt8 || op == Op::ToInt8;
}

Expr folded(const Instruction& instruction, const std::vector<Expr>& arguments) {
  const ScalarFunction function = scalar_function(instruction.op, instruction.type, arguments.back()->type);
  if (function == nullptr) fail("{} does not take {}", name_of(instruction.op), name_of(arguments.back()->type));
  if (!std::ranges::all_of(arguments, [](const Expr& x) { return x->op == Op::Literal; })) return {};
  std::array<Scalar, 3> values;
  std::ranges::transform(arguments, values.begin(), [](const Expr& x) { return x->literal; });
  return Expr::literal(instruction.type, function(values.data()));
}

// Sums and products of sizes are left to the host, which computes them once per shape.
Expr combined_sizes(const Instruction& instruction, const std::vector<Expr>& arguments) {
  const auto a = arguments.front().dim(), b = arguments.back().dim();
  if (!a || !b || instruction.type != DType::Int32) return {};
  const auto size = [](const Dim& dim) { return Expr::make({Op::Size, DType::Int32, 0, {}, dim}); };
  switch (instruction.op) {
    case Op::Add: return size(*a + *b);
    case Op::Sub: return size(*a - *b);
    case Op::Mul: return size(*a * *b);
    default: return {};
  }
}

Expr without_identity(const Instruction& instruction, const std::vector<Expr>& arguments) {
  const Expr &a = arguments.front(), &b = arguments.back();
  const bool integer = !is_float(instruction.type);
  switch (instruction.op) {
    case Op::Cast: return a->type == instruction.type ? a : Expr();
    case Op::Add: return a.number() == 0 ? b : b.number() == 0 ? a : Expr();
    case Op::Sub: return b.number() == 0 ? a : Expr();
    case Op::Div: return b.number() == 1 ? a : Expr();
    case Op::Rem: return integer && b.number() == 1 ? cast(0, instruction.type) : Expr();
    case Op::Mul:
      if (integer && (a.number() == 0 || b.number() == 0)) return cast(0, instruction.type);
      return a.number() == 1 ? b : b.number() == 1 ? a : Expr();
    case Op::Select: return a.number() ? arguments[a.number() != 0 ? 1 : 2] : Expr();
    default: return {};
  }
}

Affine scaled(Affine x, const Dim& factor) {
  if (factor == 0) return {};
  x.constant = x.constant * factor;
  for (auto& [axis, step] : x.steps) step = step * factor;
  if (x.rest) x.rest = x.rest * factor;
  return x;
}

Affine sum(Affine a, const Affine& b) {
  a.constant = a.constant + b.constant;
  for (const auto& [axis, step] : b.steps) a.steps[axis] = a.steps[axis] + step;
  std::erase_if(a.steps, [](const auto& entry) { return entry.second == 0; });
  if (b.rest) a.rest = a.rest ? a.rest + b.rest : b.rest;
  return a;
}

}  // namespace

Scalar read_element(const Tensor& tensor, int64_t offset) {
  return visit(tensor.dtype(), [&]<class T>(T) { return Scalar::of(+tensor.data<T>()[offset]); });
}

void write_element(const Tensor& tensor, int64_t offset, Scalar value) {
  visit(tensor.dtype(), [&]<class T>(T) { tensor.data<T>()[offset] = static_cast<T>(value.as<decltype(+T{})>()); });
}

ScalarFunction scalar_function(Op op, DType result, DType operand) {
  return find_function<ScalarFunction, OnScalars>(op, result, operand);
}

std::string_view name_of(Op op) {
#define OCTAVO_NAME(name, function, domain) #function,
  constexpr std::array kNames = {"literal",
                                 "size",
                                 "index",
                                 "load",
                                 "sum",
                                 "extremes",
                                 "histogram",
                                 "dot",
                                 "attend",
                                 "row_sum",
                                 "row_max",
                                 "cast",
                                 OCTAVO_ARITHMETIC(OCTAVO_NAME)};
#undef OCTAVO_NAME
  return kNames.at(static_cast<std::size_t>(op));
}

Expr::Expr(double number) : Expr(Node{{Op::Literal, DType::Float64, 0, Scalar::of(number)}, {}, true}) {}

Expr::Expr(const Dim& size)
    : Expr(Node{size.is_constant() ? Instruction{Op::Literal, DType::Int64, 0, Scalar::of(size.sample())}
                                   : Instruction{Op::Size, DType::Int64, 0, {}, size},
                {},
                true}) {}

Expr Expr::make(const Instruction& instruction, std::vector<Expr> arguments) {
  if (instruction.op == Op::Size && instruction.size.is_constant()) {
    return literal(instruction.type, Scalar::of(instruction.type, instruction.size.sample()));
  }
  if (instruction.op == Op::Require && arguments[0].number()) {
    if (arguments[0].number() == 0) raise_fault(instruction.slot);
    return arguments[1];
  }
  if (is_arithmetic(instruction.op)) {
    for (const auto simplify : {folded, without_identity, combined_sizes}) {
      if (Expr simpler = simplify(instruction, arguments)) return simpler;
    }
  }
  return Expr(Node{instruction, std::move(arguments)});
}

std::optional<double> Expr::number() const {
  if ((*this)->op != Op::Literal) return std::nullopt;
  return (*this)->literal.to<double>((*this)->type);
}

std::optional<Dim> Expr::dim() const {
  if ((*this)->op == Op::Size) return (*this)->size;
  if ((*this)->op != Op::Literal || is_float((*this)->type)) return std::nullopt;
  return (*this)->literal.to<int64_t>((*this)->type);
}

Index loop_index(int count, int first) {
  Index index;
  for (int axis = first; axis < first + count; ++axis) index.push_back(Expr::index(axis));
  return index;
}

Expr cast(const Expr& x, DType type) {
  type = compute_type(type);
  if (x->op != Op::Size) return Expr::make({Op::Cast, type}, {x});
  const Expr size = Expr::make({Op::Size, is_float(type) ? DType::Int32 : type, 0, {}, x->size});
  return Expr::make({Op::Cast, type}, {size});
}

Expr apply(Op op, std::vector<Expr> arguments) {
  const std::span operands = std::span(arguments).subspan(op == Op::Select ? 1 : 0);
  const auto typed = std::ranges::find_if_not(operands, &Expr::is_untyped);
  const DType untyped_default = is_float(operands[0]->type) ? DType::Float32 : DType::Int32;
  const DType type = typed != operands.end() ? (*typed)->type : untyped_default;
  for (Expr& operand : operands) {
    if (operand.is_untyped()) operand = cast(operand, type);
    if (operand->type != type) fail("its operands have two types, {} and {}", name_of(type), name_of(operand->type));
  }
  if (op == Op::Select) arguments[0] = cast(arguments[0], DType::Int32);
  return Expr::make({op, gives_int32(op) ? DType::Int32 : type}, std::move(arguments));
}

Expr require(const Expr& condition, const Expr& value, const std::string& message) {
  return Expr::make({Op::Require, value->type, fault_code(message)}, {cast(condition, DType::Int32), value});
}

Expr rewrite(const Expr& root, const std::function<Expr(const Expr&)>& replace) {
  ShortLived memory;
  std::pmr::unordered_map<const void*, Expr> done(&memory);
  for_each_node(root, [&](const Expr& node) {
    std::vector<Expr> arguments;
    for (const Expr& argument : node.arguments()) arguments.push_back(done.at(argument.identity()));
    const bool same = std::ranges::equal(arguments, node.arguments(), {}, &Expr::identity, &Expr::identity);
    const Expr rebuilt = same ? node : Expr::make(*node, std::move(arguments));
    // A node that simplified to one of its arguments has been offered already.
    const bool offered = std::ranges::any_of(node.arguments(), [&](const Expr& argument) {
      return done.at(argument.identity()).identity() == rebuilt.identity();
    });
    const Expr replacement = offered ? Expr() : replace(rebuilt);
    done.emplace(node.identity(), replacement ? replacement : rebuilt);
  });
  return done.at(root.identity());
}

void for_each_node(const Expr& root, const std::function<void(const Expr&)>& visitor) {
  ShortLived memory;
  std::pmr::unordered_set<const void*> seen(&memory);
  const auto walk = [&](const auto& self, const Expr& node) -> void {
    if (node.is_shared() && !seen.insert(node.identity()).second) return;
    for (const Expr& argument : node.arguments()) self(self, argument);
    visitor(node);
  };
  if (root) walk(walk, root);
}

bool any_node(const Expr& root, const std::function<bool(const Expr&)>& test) {
  bool found = false;
  for_each_node(root, [&](const Expr& node) { found = found || test(node); });
  return found;
}

bool same(const Expr& a, const Expr& b) {
  const Program both(Expr::make({Op::Dot}, {a, b}));
  return both.lines.back().arguments[0] == both.lines.back().arguments[1];
}

bool uses_axis(const Expr& root, int axis) {
  return any_node(root, [&](const Expr& node) { return node->op == Op::Index && node->slot == axis; });
}

Expr with_accumulator(const Expr& body, const Expr& sum) {
  return rewrite(body, [&](const Expr& node) { return node->op == Op::Accumulator ? sum : Expr(); });
}

Expr with_element(const Expr& body, int source, const Expr& element) {
  return rewrite(body,
                 [&](const Expr& node) { return node->op == Op::Load && node->slot == source ? element : Expr(); });
}

Expr substitute(const Expr& root, const Index& index) {
  return rewrite(root, [&](const Expr& x) { return x->op == Op::Index ? cast(index[x->slot], DType::Int32) : Expr(); });
}

Affine to_affine(const Expr& expression) {
  if (const auto dim = expression.dim()) return {*dim, {}, {}};
  switch (expression->op) {
    case Op::Index: return {0, {{expression->slot, 1}}, {}};
    case Op::Add: return sum(to_affine(expression[0]), to_affine(expression[1]));
    case Op::Sub: return sum(to_affine(expression[0]), scaled(to_affine(expression[1]), -1));
    case Op::Mul:
      if (const auto factor = expression[1].dim()) return scaled(to_affine(expression[0]), *factor);
      if (const auto factor = expression[0].dim()) return scaled(to_affine(expression[1]), *factor);
      break;
    default: break;
  }
  return {0, {}, expression};
}

Program::Program(const Expr& root) {
  using Key = std::tuple<Op, DType, int, std::uint64_t, std::uint64_t, std::pmr::vector<int>>;
  ShortLived memory;
  std::pmr::map<Key, int> numbered(&memory);
  std::pmr::unordered_map<const void*, int> line_of(&memory);
  for_each_node(root, [&](const Expr& node) {
    Line line{*node, {}};
    for (const Expr& argument : node.arguments()) line.arguments.push_back(line_of.at(argument.identity()));
    Key key{line.op,          line.type,
            line.slot,        line.literal.bits,
            line.size.hash(), std::pmr::vector<int>(line.arguments.begin(), line.arguments.end(), &memory)};
    const auto [entry, fresh] = numbered.try_emplace(std::move(key), count_of(lines));
    if (fresh) lines.push_back(std::move(line));
    line_of.emplace(node.identity(), entry->second);
  });
}

}  // namespace octavo::ir
