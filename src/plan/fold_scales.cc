// A Q/DQ model spells a layer's epilogue as a chain: scale the sum, add the bias, add the dequantized residual, clamp,
// scale again, round. Here the constants in that chain are multiplied out, once for every device.
#include <cmath>
#include <unordered_map>
#include <valarray>

#include "ir/reference.h"
#include "plan/passes.h"

namespace octavo::plan {
namespace {

using ir::Expr;
using ir::Op;
using PerChannel = std::valarray<double>;

// offset + sum of factor * value
struct Linear {
  struct Term {
    Expr value;
    PerChannel factor;
  };
  std::vector<Term> terms;
  PerChannel offset;

  Linear times(const PerChannel& factor) const {
    Linear result{terms, offset * factor};
    for (Term& term : result.terms) term.factor *= factor;
    return result;
  }

  Linear plus(const Linear& other) const {
    Linear result{terms, offset + other.offset};
    for (const Term& term : other.terms) {
      const auto same =
          std::ranges::find(result.terms, term.value.identity(), [](const Term& t) { return t.value.identity(); });
      if (same != result.terms.end()) {
        same->factor += term.factor;
      } else {
        result.terms.push_back(term);
      }
    }
    return result;
  }
};

class Folder {
 public:
  Folder(ir::Graph& graph, int64_t channels) : graph_(graph), channels_(channels) {}

  Expr simplify(const Expr& node) {
    if (const auto found = simplified_.find(node.identity()); found != simplified_.end()) return found->second.second;
    Expr result;
    if (node->op == Op::ToUInt8 || node->op == Op::ToInt8) {
      result = quantize(node);
    } else if (node->type == DType::Float32) {
      result = emit(to_linear(node));
    } else {
      result = with_simple_arguments(node);
    }
    simplified_.emplace(node.identity(), std::pair(node, result));
    return result;
  }

  std::optional<ScaleAndBias> as_scale_and_bias(const Expr& body) {
    const Linear linear = to_linear(body);
    if (linear.terms.size() != 1) return std::nullopt;
    const auto& [value, factor] = linear.terms[0];
    if ((value->op == Op::Cast ? value[0] : value)->op != Op::Accumulator) return std::nullopt;
    return ScaleAndBias{{std::begin(factor), std::end(factor)}, {std::begin(linear.offset), std::end(linear.offset)}};
  }

 private:
  PerChannel uniform(double value) const { return PerChannel(value, channels_); }

  Expr with_simple_arguments(const Expr& node) {
    if (!is_arithmetic(node->op)) return node;
    std::vector<Expr> arguments;
    for (const Expr& argument : node.arguments()) arguments.push_back(simplify(argument));
    return Expr::make(*node, arguments);
  }

  // The values of an expression that depends on the channel alone, if all are finite.
  std::optional<PerChannel> per_channel(const Expr& node) const {
    const std::optional<Tensor> values = by_channel(graph_, cast(node, DType::Float64), channels_);
    if (!values || !std::ranges::all_of(elements_of<double>(*values), [](double x) { return std::isfinite(x); }))
      return std::nullopt;
    return PerChannel(values->data<double>(), channels_);
  }

  Linear to_linear(const Expr& node) {
    if (const auto found = linear_.find(node.identity()); found != linear_.end()) return found->second.second;
    return linear_.emplace(node.identity(), std::pair(node, expand(node))).first->second.second;
  }

  Linear expand(const Expr& node) {
    if (const auto constant = per_channel(node)) return {{}, *constant};
    if (node->op == Op::Add) return to_linear(node[0]).plus(to_linear(node[1]));
    if (node->op == Op::Sub) return to_linear(node[0]).plus(to_linear(node[1]).times(uniform(-1)));
    if (node->op == Op::Mul || node->op == Op::Div) {
      const auto right = per_channel(node[1]);
      if (right && node->op == Op::Mul) return to_linear(node[0]).times(*right);
      if (right && std::abs(*right).min() > 0) return to_linear(node[0]).times(1.0 / *right);
      if (const auto left = per_channel(node[0]); left && node->op == Op::Mul) return to_linear(node[1]).times(*left);
    }
    // A dequantized byte's zero point joins the offset.
    if (node->op == Op::Cast && node[0]->op == Op::Sub && node[0][0]->op == Op::Load &&
        is_byte(graph_[node[0][0]->slot].dtype)) {
      if (const auto zero = per_channel(node[0][1])) return {{{cast(node[0][0], DType::Float32), uniform(1)}}, -*zero};
    }
    return {{{node, uniform(1)}}, uniform(0)};
  }

  Expr constant(const PerChannel& values) {
    if (values.min() == values.max()) return ir::cast(values[0], DType::Float32);
    const Tensor column = make_tensor(DType::Float32, {channels_}, std::span(&values[0], values.size()));
    return graph_.load(graph_.add_constant(column), {Expr::index(kChannelAxis)});
  }

  Expr emit(Linear linear) {
    // A positive factor and an offset pass through a clamp, and meet the constants inside it.
    if (linear.terms.size() == 1 && linear.terms[0].factor.min() > 0) {
      const auto& [value, factor] = linear.terms[0];
      if (const auto bound = value->op == Op::Max || value->op == Op::Min ? per_channel(value[1]) : std::nullopt) {
        const Expr inside = emit(to_linear(value[0]).times(factor).plus({{}, linear.offset}));
        return apply(value->op, {inside, constant(*bound * factor + linear.offset)});
      }
    }
    // The sum comes first however the model ordered its Add, which gives kernels one form to recognise.
    std::ranges::stable_partition(linear.terms, [](const Linear::Term& term) {
      return any_node(term.value, [](const Expr& x) { return x->op == Op::Accumulator; });
    });
    Expr sum = constant(linear.offset);
    for (const Linear::Term& term : linear.terms) {
      const Expr value = with_simple_arguments(term.value), factor = constant(term.factor);
      sum = sum.number() == 0 || factor.number() == 1 ? value * factor + sum : apply(Op::Fma, {value, factor, sum});
    }
    return sum;
  }

  Expr quantize(const Expr& node) {
    Expr x = node[0];
    // Adding an even zero point before rounding leaves ties where they were.
    if (x->op == Op::Add && x[0]->op == Op::Round && std::fmod(x[1].number().value_or(1), 2) == 0) x = x[0][0] + x[1];
    x = simplify(x);
    const double lowest = node->op == Op::ToInt8 ? -128 : 0;
    return Expr::make(*node, {without_idle_clamps(x, lowest, lowest + 255)});
  }

  Expr without_idle_clamps(const Expr& x, double lowest, double highest) const {
    const auto bound = x->op == Op::Max || x->op == Op::Min ? per_channel(x[1]) : std::nullopt;
    if (!bound) return x;
    const Expr inside = without_idle_clamps(x[0], lowest, highest);
    return (x->op == Op::Max ? bound->max() <= lowest : bound->min() >= highest) ? inside
                                                                                 : Expr::make(*x, {inside, x[1]});
  }

  ir::Graph& graph_;
  int64_t channels_;
  // Each entry holds its key's expression, so that the address stays its own.
  std::unordered_map<const void*, std::pair<Expr, Expr>> simplified_;
  std::unordered_map<const void*, std::pair<Expr, Linear>> linear_;
};

bool sums_integers(const ir::Value& value) {
  if (const auto* conv = value.as<ir::Conv>()) return conv->is_integer();
  const auto* reduce = value.as<ir::Reduce>();
  return reduce != nullptr && reduce->combine == Op::Add && reduce->term->type == DType::Int32 && is_byte(value.dtype);
}

// A sum of dequantized bytes is a sum of integers, dequantized.
void sum_bytes_first(ir::Graph& graph, ir::Value& value) {
  if (!value.reduces_by(Op::Add)) return;
  auto& reduce = std::get<ir::Reduce>(value.primitive);
  const auto is_invariant = [&](const Expr& x) {
    return !any_node(x, [&](const Expr& node) { return node->op == Op::Index && node->slot >= value.rank(); });
  };
  Expr term = reduce.term, factor = ir::cast(1, DType::Float32);
  for (; term->op == Op::Mul && term->type == DType::Float32 && is_invariant(term[1]); term = Expr(term[0]))
    factor = term[1] * factor;
  if (term->op != Op::Cast || term->type != DType::Float32) return;
  const bool has_zero = term[0]->op == Op::Sub && term[0][1]->op == Op::Literal;
  const Expr byte = has_zero ? term[0][0] : term[0];
  const Dim count = product(reduce.window);
  if (byte->op != Op::Load || !is_byte(graph[byte->slot].dtype) || graph.guards.less(kMaxElements / 512, count)) return;
  const Expr sum = Expr::accumulator(DType::Int32) - (has_zero ? term[0][1] * count : 0);
  reduce.term = byte;
  value.body = with_accumulator(value.body, cast(sum, DType::Float32) * factor);
}

}  // namespace

std::optional<ScaleAndBias> as_scale_and_bias(ir::Graph& graph, const ir::Value& conv) {
  return Folder(graph, conv.shape[kChannelAxis].sample()).as_scale_and_bias(conv.body);
}

std::optional<Tensor> by_channel(const ir::Graph& graph, const Expr& root, const Dim& channels) {
  const bool varies = any_node(root, [&](const Expr& x) {
    return x->op == Op::Accumulator || x->op == Op::Size || (x->op == Op::Index && x->slot != kChannelAxis) ||
           (x->op == Op::Load && !graph[x->slot].is<ir::Constant>());
  });
  if (varies) return std::nullopt;
  return ir::evaluate({{}, root->type, {1, channels}, ir::Map{}, root}, {},
                      [&](ir::ValueId id) { return graph[id].as<ir::Constant>()->tensor; });
}

void fold_scales(ir::Graph& graph) {
  for (const ir::ValueId id : graph.schedule(graph.outputs)) {
    ir::Value& value = graph[id];
    sum_bytes_first(graph, value);
    if (!sums_integers(value) || value.rank() <= kChannelAxis) continue;
    const Dim channels = value.shape[kChannelAxis];
    if (channels.is_constant() && channels != 0) value.body = Folder(graph, channels.sample()).simplify(value.body);
  }
}

}  // namespace octavo::plan
