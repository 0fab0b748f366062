#include <numbers>

#include "plan/passes.h"

namespace octavo::plan {
namespace {

using ir::Expr;
using ir::Op;
using ir::Value;
using ir::ValueId;

// Equal for values that compute the same from the same operands.
std::vector<std::uint64_t> key_of(const Value& value) {
  std::vector<std::uint64_t> key = {static_cast<std::uint64_t>(value.dtype), value.needs_fp32 ? 1U : 0U,
                                    value.shape.size()};
  for (const Dim& size : value.shape) key.push_back(size.hash());
  if (const auto* reshape = value.as<ir::Reshape>()) key.push_back(reshape->input);
  for (const ir::Program::Line& line : ir::Program(value.body).lines) {
    key.insert(key.end(), {static_cast<std::uint64_t>(line.op), static_cast<std::uint64_t>(line.type),
                           static_cast<std::uint64_t>(line.slot), line.literal.bits, line.size.hash()});
    key.insert(key.end(), line.arguments.begin(), line.arguments.end());
  }
  return key;
}

Expr quicker_gelu(const Expr& node) {
  if (node->op != Op::Add || node->type != DType::Float32) return {};
  const int erf = node[0]->op == Op::Erf ? 0 : 1;
  if (node[erf]->op != Op::Erf || node[1 - erf].number() != 1) return {};
  const Expr& x = node[erf][0];
  const std::optional<double> divisor = x->op == Op::Div ? x[1].number() : std::nullopt;
  return apply(Op::ErfPlusOne, {divisor && *divisor >= 1 ? x[0] * (1 / *divisor) : x});
}

// An expression as a number times the rest.
std::pair<double, Expr> without_factor(const Expr& node) {
  if (node->op != Op::Mul) return {1, node};
  const int number = node[0].number() ? 0 : 1;
  if (!node[number].number()) return {1, node};
  const auto [factor, rest] = without_factor(node[1 - number]);
  return {factor * node[number].number().value_or(1), rest};
}

// x times a gate of k x is the activation of k x, over k.
Expr coarse_activation(const Expr& node) {
  for (int side = 0; side < 2 && node->op == Op::Mul && node->type == DType::Float32; ++side) {
    const auto [gate_factor, gate] = without_factor(node[side]);
    if (gate->op != Op::Sigmoid && gate->op != Op::ErfPlusOne) continue;
    const auto [inner, x] = without_factor(gate[0]);
    const auto [outer, gated] = without_factor(node[1 - side]);
    if (!(std::abs(inner) >= 0.5 && std::abs(inner) <= 2) || !same(x, gated)) continue;
    const bool is_gelu = gate->op == Op::ErfPlusOne;
    const double k = is_gelu ? inner * std::numbers::sqrt2 : inner;
    return apply(is_gelu ? Op::CoarseGelu : Op::CoarseSilu, {x * (k / 2)}) *
           (gate_factor * outer * (is_gelu ? 2 : 1) / k);
  }
  return {};
}

}  // namespace

void share_duplicates(ir::Graph& graph) {
  std::map<std::vector<std::uint64_t>, ValueId> first_with_key;
  std::unordered_map<ValueId, ValueId> originals;
  for (const ValueId id : graph.schedule(graph.outputs)) {
    Value& value = graph[id];
    if (auto* concat = std::get_if<ir::Concat>(&value.primitive)) {
      for (ValueId& part : concat->parts) part = originals.contains(part) ? originals.at(part) : part;
    }
    for (const ValueId operand : value.operands()) {
      if (originals.contains(operand)) value.redirect(operand, originals.at(operand));
    }
    if (!value.is<ir::Map>() && !value.is<ir::Reshape>()) continue;
    if (const auto [first, is_new] = first_with_key.try_emplace(key_of(value), id); !is_new)
      originals[id] = first->second;
  }
}

void simplify_activations(ir::Graph& graph) {
  for (const ValueId id : graph.schedule(graph.outputs)) {
    Value& value = graph[id];
    value.transform([](const Expr& root) { return rewrite(root, quicker_gelu); });
    if (value.is<ir::Conv>() && value.as<ir::Conv>()->is_integer() && is_byte(value.dtype))
      value.body = rewrite(value.body, coarse_activation);
  }
}

}  // namespace octavo::plan
