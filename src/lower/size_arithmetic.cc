#include "lower/size_arithmetic.h"

#include <cmath>

#include "lower/builder.h"

namespace octavo::lower {
namespace {

std::optional<Dim> apply_to_sizes(Guards& guards, const Instruction& instruction, const Dim& a, const Dim& b) {
  const auto divides_plainly = [&] { return !is_float(instruction.type) && !guards.less(a, 0) && guards.less(0, b); };
  switch (instruction.op) {
    case Op::Cast:
    case Op::Floor:
    case Op::Ceil:
    case Op::Round: return a;
    case Op::Neg: return 0 - a;
    case Op::Add: return a + b;
    case Op::Sub: return a - b;
    case Op::Mul: return a * b;
    case Op::Min: return guards.min(a, b);
    case Op::Max: return guards.max(a, b);
    case Op::Less: return int64_t{guards.less(a, b)};
    case Op::LessEqual: return int64_t{!guards.less(b, a)};
    case Op::Equal: return int64_t{guards.equal(a, b)};
    case Op::Div: return divides_plainly() ? std::optional(a / b) : std::nullopt;
    case Op::Rem: return divides_plainly() ? std::optional(a - a / b * b) : std::nullopt;
    default: return std::nullopt;
  }
}

// `node` is arithmetic on literals and Sizes.
Expr resolve(Guards& guards, const Expr& node) {
  if (node->op == Op::Select || node->op == Op::Require) {
    std::vector<Expr> arguments = node.arguments();
    arguments[0] = pinned(guards, arguments[0]);
    return Expr::make(*node, arguments);
  }
  const auto a = whole_number(node.arguments().front()), b = whole_number(node.arguments().back());
  if (const auto size = a && b ? apply_to_sizes(guards, *node, *a, *b) : std::nullopt) {
    return Expr::make({Op::Size, node->type, 0, {}, *size});
  }
  std::vector<Expr> numbers;
  for (const Expr& argument : node.arguments()) numbers.push_back(pinned(guards, argument));
  return Expr::make(*node, numbers);
}

Shape pinned_shape(Guards& guards, const Dims& dims) {
  for (const Dim& dim : dims) guards.pin(dim);
  return samples(dims);
}

}  // namespace

std::optional<Dim> whole_number(const Expr& element) {
  if (const auto dim = element.dim()) return dim;
  const double number = element.number().value_or(0.5);
  constexpr double kExactInFloat = 1 << 24;
  if (number != std::floor(number) || std::abs(number) > kExactInFloat) return std::nullopt;
  return static_cast<int64_t>(number);
}

Expr pinned(Guards& guards, const Expr& element) {
  if (element->op != Op::Size) return element;
  return Expr::literal(element->type, Scalar::of(element->type, guards.pin(element->size)));
}

std::vector<Expr> evaluate_symbolically(Graph& graph, ValueId id,
                                        const std::unordered_map<ValueId, std::vector<Expr>>& known) {
  const Value& value = graph[id];
  Guards& guards = graph.guards;
  const Shape shape = pinned_shape(guards, value.shape);
  if (const auto* reshape = value.as<Reshape>()) return known.at(reshape->input);

  const auto element = [&](ValueId source, const Shape& index) {
    int64_t offset = 0;
    for (int axis = 0; axis < count_of(index); ++axis)
      offset = offset * graph[source].shape[axis].sample() + index[axis];
    return known.at(source).at(offset);
  };
  const auto evaluate = [&](const Expr& root, const Shape& index, const Expr& sum) {
    return rewrite(root, [&](const Expr& node) -> Expr {
      if (node->op == Op::Index) return cast(index[node->slot], DType::Int32);
      if (node->op == Op::Accumulator) return sum;
      if (node->op != Op::Load) return is_arithmetic(node->op) ? resolve(guards, node) : Expr();
      Shape coordinates;
      for (const Expr& argument : node.arguments()) coordinates.push_back(pinned(guards, argument)->literal.as<int>());
      return element(node->slot, coordinates);
    });
  };
  const auto reduced = [&](const Reduce& reduce, Shape index) {
    const Shape window = pinned_shape(guards, reduce.window);
    Expr sum = Expr::literal(reduce.term->type, identity_of(reduce.combine, reduce.term->type));
    index.resize(index.size() + window.size());
    for (int64_t k = 0; k < element_count(window); ++k, next_index(std::span(index).last(window.size()), window)) {
      const Expr term = evaluate(reduce.term, index, {});
      sum = k == 0 ? term : evaluate(apply(reduce.combine, {sum, term}), {}, {});
    }
    return sum;
  };
  const auto joined = [&](const Concat& concat, Shape index) {
    auto part = concat.parts.begin();
    for (; index[concat.axis] >= graph[*part].shape[concat.axis].sample(); ++part) {
      index[concat.axis] -= graph[*part].shape[concat.axis].sample();
    }
    return element(*part, index);
  };

  std::vector<Expr> elements;
  Shape index(shape.size());
  for (int64_t i = 0; i < element_count(shape); ++i, next_index(index, shape)) {
    if (const auto* constant = value.as<Constant>()) {
      elements.push_back(Expr::literal(compute_type(value.dtype), read_element(constant->tensor, i)));
    } else if (const auto* concat = value.as<Concat>()) {
      elements.push_back(joined(*concat, index));
    } else {
      elements.push_back(
          evaluate(value.body, index, value.is<Reduce>() ? reduced(*value.as<Reduce>(), index) : Expr()));
    }
  }
  return elements;
}

}  // namespace octavo::lower
