// Operators that compute each element from the same element of their broadcast inputs.
#include <limits>
#include <numeric>

#include "lower/node.h"

namespace octavo::lower {
namespace {

using Arguments = std::vector<Expr>;
using Formula = std::function<Expr(const Node&, const Arguments&)>;

Ref pointwise(const Node& node, const std::vector<Ref>& inputs, DType dtype, const Formula& formula) {
  Dims shape;
  for (const Ref& input : inputs) shape = node->broadcast(shape, input.shape());
  return node->map(dtype, shape, [&](const Index& index) {
    Arguments arguments;
    for (const Ref& input : inputs) arguments.push_back(node->broadcast_load(input, shape, index));
    const Expr result = formula(node, arguments);
    return dtype == DType::Bool ? result : convert(result, dtype);
  });
}

Operator arithmetic(const Formula& formula) {
  return {[=](const Node& node) { return pointwise(node, node.inputs(), node[0].dtype(), formula); }};
}

// Expressions are walked by recursion, so a long list is taken in parts.
Operator variadic(Op op, bool averages = false) {
  return {[=](const Node& node) {
    constexpr int kMostAtOnce = 64;
    std::vector<Ref> inputs = {node[0]};
    const auto combined = [&](const Node&, const Arguments& x) {
      return std::accumulate(x.begin() + 1, x.end(), x[0],
                             [&](const Expr& a, const Expr& b) { return apply(op, {a, b}); });
    };
    for (int i = 1; i < node.input_count(); ++i) {
      if (count_of(inputs) == kMostAtOnce) inputs = {pointwise(node, inputs, node[0].dtype(), combined)};
      inputs.push_back(node[i]);
    }
    return pointwise(node, inputs, node[0].dtype(), [&](const Node&, const Arguments& x) {
      return averages ? combined(node, x) / node.input_count() : combined(node, x);
    });
  }};
}

Operator predicate(const Formula& formula) {
  return {[=](const Node& node) { return pointwise(node, node.inputs(), DType::Bool, formula); }};
}

Formula plain(Op op) {
  return [op](const Node&, const Arguments& x) { return apply(op, x); };
}

Expr modulo(const Node& node, const Arguments& x) {
  const Expr remainder = x[0] % x[1];
  if (node.flag("fmod")) return remainder;
  const Expr signs_differ = select(x[1] < 0, 0 < remainder, remainder < 0);
  return select(signs_differ, remainder + x[1], remainder);
}

Expr is_infinite(const Node& node, const Arguments& x) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  return equal(x[0], kInfinity) * node.integer("detect_positive", 1) +
         equal(x[0], -kInfinity) * node.integer("detect_negative", 1);
}

Outputs clip(const Node& node) {
  std::vector<Ref> inputs = {node[0]};
  for (const int bound : {1, 2}) {
    if (node.has(bound)) inputs.push_back(node->reshape(node[bound], {}));
  }
  return pointwise(node, inputs, node[0].dtype(), [](const Node& node, const Arguments& x) {
    const Expr above = node.has(1) ? max(x[0], x[1]) : x[0];
    return node.has(2) ? min(above, x.back()) : above;
  });
}

Expr shift(const Node& node, const Arguments& x) {
  const int bits = 8 * size_of(node[0].dtype());
  const bool leftwards = node.text("direction", "") == "LEFT";
  const Expr emptied = leftwards ? Expr(0) : cast(0 - (x[0] < 0), x[0]->type);
  return select((0 <= x[1]) & (x[1] < bits), apply(leftwards ? Op::ShiftLeft : Op::ShiftRight, x), emptied);
}

Outputs dropout(const Node& node) {
  if (node.has(2) && node.integers(2) != Shape{0}) fail("it is in training mode; export the model in evaluation mode");
  Outputs outputs = node[0];
  outputs.push_back(node->map(DType::Bool, node[0].shape(), [](const Index&) { return 1; }));
  return outputs;
}

Outputs batch_normalization(const Node& node) {
  if (node.flag("training_mode")) fail("it is in training mode; export the model in evaluation mode");
  const Ref x = node.with_rank(0, 2);
  const Dims channels = {x.size(1)};
  const auto parameter = [&](int input, const Index& index) {
    return cast(node->broadcast_load(node[input], channels, index), DType::Float64);
  };
  const auto gain = [&](const Index& index) {
    return parameter(1, index) / apply(Op::Sqrt, {parameter(4, index) + node.number("epsilon", 1e-5)});
  };
  const Ref factor = node->map(x.dtype(), channels, gain);
  const Ref offset = node->map(
      x.dtype(), channels, [&](const Index& index) { return parameter(2, index) - parameter(3, index) * gain(index); });
  return node->map(x.dtype(), x.shape(),
                   [&](const Index& index) { return x(index) * factor({index[1]}) + offset({index[1]}); });
}

}  // namespace

void add_elementwise(Operators& operators) {
  const std::map<std::string, Op> single = {
      {"Sub", Op::Sub},     {"Div", Op::Div},     {"Neg", Op::Neg},     {"Abs", Op::Abs},     {"Floor", Op::Floor},
      {"Ceil", Op::Ceil},   {"Sqrt", Op::Sqrt},   {"Round", Op::Round}, {"Exp", Op::Exp},     {"Log", Op::Log},
      {"Sin", Op::Sin},     {"Cos", Op::Cos},     {"Tanh", Op::Tanh},   {"Erf", Op::Erf},     {"Sigmoid", Op::Sigmoid},
      {"Expm1", Op::Expm1}, {"Log1p", Op::Log1p}, {"Tan", Op::Tan},     {"Asin", Op::Asin},   {"Acos", Op::Acos},
      {"Atan", Op::Atan},   {"Sinh", Op::Sinh},   {"Cosh", Op::Cosh},   {"Asinh", Op::Asinh}, {"Acosh", Op::Acosh},
      {"Atanh", Op::Atanh}};
  for (const auto& [name, op] : single) operators[name] = arithmetic(plain(op));
  const std::map<std::string, Op> combining = {
      {"Add", Op::Add},           {"Sum", Op::Add},         {"Mul", Op::Mul},          {"Min", Op::Min},
      {"Max", Op::Max},           {"And", Op::BitAnd},      {"Or", Op::BitOr},         {"Xor", Op::BitXor},
      {"BitwiseAnd", Op::BitAnd}, {"BitwiseOr", Op::BitOr}, {"BitwiseXor", Op::BitXor}};
  for (const auto& [name, op] : combining) operators[name] = variadic(op);

  operators["Equal"] = predicate(plain(Op::Equal));
  operators["Less"] = predicate(plain(Op::Less));
  operators["LessOrEqual"] = predicate(plain(Op::LessEqual));
  operators["Greater"] = predicate([](const Node&, const Arguments& x) { return x[1] < x[0]; });
  operators["GreaterOrEqual"] = predicate([](const Node&, const Arguments& x) { return x[1] <= x[0]; });
  operators["Not"] = predicate([](const Node&, const Arguments& x) { return equal(x[0], 0); });
  operators["IsNaN"] = predicate([](const Node&, const Arguments& x) { return 1 - equal(x[0], x[0]); });
  operators["IsInf"] = predicate(is_infinite);

  operators["Pow"] = arithmetic([](const Node&, const Arguments& x) { return power(x[0], x[1]); });
  operators["Mod"] = arithmetic(modulo);
  operators["BitShift"] = arithmetic(shift);
  operators["BitwiseNot"] = arithmetic([](const Node&, const Arguments& x) { return apply(Op::BitXor, {x[0], -1}); });
  operators["Shrink"] = arithmetic([](const Node& node, const Arguments& x) {
    const Expr wide = is_float(x[0]->type) ? x[0] : cast(x[0], DType::Float64);
    const double bias = node.number("bias", 0), limit = node.number("lambd", 0.5);
    return select(wide < -limit, wide + bias, select(limit < wide, wide - bias, 0));
  });
  operators["Reciprocal"] = arithmetic([](const Node&, const Arguments& x) { return 1 / x[0]; });
  operators["Mean"] = variadic(Op::Add, /*averages=*/true);
  operators["Sign"] =
      arithmetic([](const Node&, const Arguments& x) { return select(0 < x[0], 1, select(x[0] < 0, -1, x[0])); });
  operators["Relu"] = arithmetic([](const Node&, const Arguments& x) { return max(x[0], 0); });
  operators["PRelu"] = arithmetic([](const Node&, const Arguments& x) { return select(x[0] < 0, x[0] * x[1], x[0]); });
  operators["LeakyRelu"] = arithmetic(
      [](const Node& node, const Arguments& x) { return select(x[0] < 0, x[0] * node.number("alpha", 0.01), x[0]); });
  operators["Elu"] = arithmetic([](const Node& node, const Arguments& x) {
    return select(x[0] < 0, (apply(Op::Exp, x) - 1) * node.number("alpha", 1), x[0]);
  });
  operators["Selu"] = arithmetic([](const Node& node, const Arguments& x) {
    const Expr negative = (apply(Op::Exp, x) - 1) * node.number("alpha", 1.67326319217681884765625);
    return select(0 < x[0], x[0], negative) * node.number("gamma", 1.05070102214813232421875);
  });
  operators["HardSigmoid"] = arithmetic([](const Node& node, const Arguments& x) {
    return clamp(x[0] * node.number("alpha", 0.2) + node.number("beta", 0.5), 0, 1);
  });
  operators["Softsign"] = arithmetic([](const Node&, const Arguments& x) { return x[0] / (apply(Op::Abs, x) + 1); });
  // ONNX's own definition overflows for large x.
  operators["Softplus"] = arithmetic([](const Node&, const Arguments& x) {
    return max(x[0], 0) + apply(Op::Log, {apply(Op::Exp, {0 - apply(Op::Abs, x)}) + 1});
  });

  operators["Where"] = {
      [](const Node& node) { return pointwise(node, node.inputs(), node[1].dtype(), plain(Op::Select)); }};
  operators["Clip"] = {clip};
  operators["Cast"] = {[](const Node& node) {
    return node->converted(node[0], model::to_dtype(static_cast<int>(node.integer("to", 0))));
  }};
  operators["CastLike"] = {[](const Node& node) { return node->converted(node[0], node[1].dtype()); }};
  operators["Identity"] = {[](const Node& node) { return node[0]; }};
  operators["OptionalGetElement"] = operators["Identity"];
  operators["OptionalHasElement"] = {
      [](const Node& node) { return node->map(DType::Bool, {}, [&](const Index&) { return node.has(0) ? 1 : 0; }); }};
  operators["Dropout"] = {dropout};
  operators["BatchNormalization"] = {batch_normalization};
}

}  // namespace octavo::lower
