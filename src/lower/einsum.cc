// Einsum, as matrix products from left to right.
#include <ranges>

#include "lower/convolve.h"

namespace octavo::lower {
namespace {

// A letter for each axis. Those of an ellipsis are control characters, counted from its end.
using Labels = std::string;

struct Operand {
  Ref value;
  Labels labels;

  Dims sizes(const Labels& wanted) const {
    Dims sizes;
    for (const char label : wanted) sizes.push_back(value.size(static_cast<int>(labels.find(label))));
    return sizes;
  }
};

bool has(const Labels& labels, char label) { return labels.find(label) != Labels::npos; }

template <class Test>
Labels those(const Labels& labels, const Test& test) {
  Labels chosen;
  for (const char label : labels) {
    if (test(label) && !has(chosen, label)) chosen += label;
  }
  return chosen;
}

Labels with_ellipsis(Labels term, int axes) {
  Labels spelt;
  for (int axis = axes; axis > 0; --axis) spelt += static_cast<char>(axis);
  const std::size_t at = term.find("...");
  return at == Labels::npos ? term : term.replace(at, 3, spelt);
}

// The operand with just these axes: repeated labels give a diagonal, and others are summed.
Ref arranged(Builder& builder, const Operand& x, const Labels& kept) {
  const Labels summed = those(x.labels, [&](char label) { return !has(kept, label); });
  const auto element = [&](const Index& index, const Index& rest) {
    Index source;
    for (const char label : x.labels) source.push_back(joined(index, rest)[(kept + summed).find(label)]);
    return builder.broadcast_load(x.value, x.sizes(x.labels), source);
  };
  if (summed.empty())
    return builder.map(x.value.dtype(), x.sizes(kept), [&](const Index& index) { return element(index, {}); });
  return builder.reduce(x.value.dtype(), x.sizes(kept), Op::Add, x.sizes(summed), element);
}

Operand contract(const Node& node, const Operand& a, const Operand& b, const Labels& needed) {
  const Labels batch = those(a.labels, [&](char label) { return has(b.labels, label) && has(needed, label); });
  const Labels depth = those(a.labels, [&](char label) { return has(b.labels, label) && !has(needed, label); });
  const Labels rows = those(a.labels, [&](char label) { return !has(b.labels, label) && has(needed, label); });
  const Labels columns = those(b.labels, [&](char label) { return !has(a.labels, label) && has(needed, label); });
  const auto matrices = [&](const Operand& x, const Labels& down, const Labels& across) {
    return node->reshape(arranged(node.builder(), x, batch + down + across),
                         joined(x.sizes(batch), {product(x.sizes(down)), product(x.sizes(across))}));
  };
  const Ref left = matrices(a, rows, depth), right = matrices(b, depth, columns);
  if (!node->guards().equal(left.shape().back(), right.size(count_of(batch))))
    fail("its inputs differ in a size that it sums over");
  const Ref y =
      batch.empty() ? times_matrix(node.builder(), {left, right}, 1) : times_matrices(node.builder(), left, right);
  node.record_layer(false, product(y.shape()) * left.shape().back());
  return {node->reshape(y, joined(joined(part_of(y.shape(), 0, count_of(batch)), a.sizes(rows)), b.sizes(columns))),
          batch + rows + columns};
}

Outputs einsum(const Node& node) {
  std::string equation = node.text("equation", "");
  std::erase(equation, ' ');
  const std::size_t arrow = equation.find("->");
  const std::string terms = equation.substr(0, arrow) + ",";
  std::vector<Operand> operands;
  Labels all;
  int most_spare = 0;
  for (const auto part : std::views::split(terms, ',') | std::views::take(std::ranges::count(terms, ','))) {
    const Labels term(part.begin(), part.end());
    const Ref x = node[count_of(operands)];
    const int spare = x.rank() - count_of(with_ellipsis(term, 0));
    operands.push_back({x, with_ellipsis(term, spare)});
    if (count_of(operands.back().labels) != x.rank())
      fail("its equation does not fit the shape {}", format_shape(samples(x.shape())));
    most_spare = std::max(most_spare, spare);
    all += operands.back().labels;
  }
  Labels once = those(all, [&](char label) { return label >= 'A' && std::ranges::count(all, label) == 1; });
  std::ranges::sort(once);
  const Labels wanted = with_ellipsis(arrow == Labels::npos ? "..." + once : equation.substr(arrow + 2), most_spare);
  if (count_of(operands) != node.input_count() || wanted != those(wanted, [&](char label) { return has(all, label); }))
    fail("its equation does not fit its inputs");

  Operand result = operands[0];
  for (std::size_t i = 1; i < operands.size(); ++i) {
    Labels needed = wanted;
    for (const Operand& later : operands | std::views::drop(i + 1)) needed += later.labels;
    result = contract(node, result, operands[i], needed);
  }
  return arranged(node.builder(), result, wanted);
}

}  // namespace

void add_einsum(Operators& operators) { operators["Einsum"] = {einsum}; }

}  // namespace octavo::lower
