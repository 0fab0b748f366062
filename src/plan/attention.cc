// Attention is a Reduce by Op::Attend. Its output is [..., queries, width] and its window {keys, depth}. Its term has
//   the score, whose Accumulator is a query's product with a key; and Loads of the queries, keys and values.
// The body gets the values' mean, weighted by the Softmax of the scores. If the term's slot is 1, a query whose scores
// are all minus infinity gives 0, as in PyTorch, and not NaN.
#include "plan/passes.h"

namespace octavo::plan {
namespace {

using ir::Expr;
using ir::Op;
using ir::Value;
using ir::ValueId;

bool fits_kernel(const Dim& size) {
  constexpr int64_t kWidest = 128;
  return size.is_constant() && size.sample() % 8 == 0 && size.sample() > 0 && size.sample() <= kWidest;
}

Expr softmax_of(const Expr& x, int axis) {
  const auto along_row = [&](Op op, const Expr& term) { return Expr::make({op, DType::Float32, axis}, {term}); };
  const Expr grown = apply(Op::Exp, {x - along_row(Op::RowMax, x)});
  return grown / along_row(Op::RowSum, grown);
}

// Scores are many, and need not be exact.
Expr with_one_factor(const Expr& score) {
  return rewrite(score, [](const Expr& node) -> Expr {
    if ((node->op != Op::Mul && node->op != Op::Div) || node->type != DType::Float32 ||
        !std::isnormal(node[1].number().value_or(0)))
      return {};
    const double factor = std::pow(node[1].number().value_or(1), node->op == Op::Div ? -1 : 1);
    const std::optional<double> inner = node[0]->op == Op::Mul ? node[0][1].number() : std::nullopt;
    return inner ? node[0][0] * (*inner * factor) : node[0] * factor;
  });
}

class AttentionFuser {
 public:
  explicit AttentionFuser(ir::Graph& graph) : graph_(graph), readers_(graph.readers()) {}

  void fuse(ValueId id) {
    Value& output = graph_[id];
    if (!output.reduces_by(Op::Dot)) return;
    const ir::Reduce mixing = *output.as<ir::Reduce>();
    const int rank = output.rank(), lane = rank - 1;
    if (rank >= 2 && graph_[mixing.term[0]->slot].row_axis() < 0 && graph_[mixing.term[1]->slot].row_axis() == lane)
      return fuse(transpose(output));
    ir::Index by_key = ir::loop_index(rank);
    by_key[lane] = Expr::index(rank);
    const ValueId weights = mixing.term[0]->slot;
    if (graph_[weights].rank() != rank || graph_[weights].row_axis() != lane ||
        !is_only_read_as(mixing.term[0], by_key))
      return;

    const Expr scores = graph_[weights].loads().at(0), plain = softmax_of(scores, lane);
    const bool is_guarded = same(graph_[weights].body, select(1 - equal(plain, plain), 0, plain));
    const Value& product = graph_[scores->slot];
    if (!(is_guarded || same(graph_[weights].body, plain)) || !product.reduces_by(Op::Dot) || product.rank() != rank ||
        !is_only_read_as(scores, ir::loop_index(rank)))
      return;
    const ir::Reduce& matching = *product.as<ir::Reduce>();
    const Dim keys = mixing.window[0], depth = matching.window[0];
    const auto is_wide = [&](const Expr& load) { return graph_[load->slot].needs_fp32; };
    if (!fits_kernel(depth) || !fits_kernel(output.shape[lane]) ||
        std::ranges::any_of(matching.term.arguments(), is_wide) || is_wide(mixing.term[1]) ||
        graph_.guards.equal(keys, 0))
      return;

    by_key.push_back(Expr::index(rank + 1));
    Dims sizes = output.shape;
    sizes.insert(sizes.end(), {keys, depth});
    const std::vector parts = {with_one_factor(substitute(product.body, by_key)),
                               matrix(output, sizes, substitute(matching.term[0], by_key), lane - 1, rank + 1),
                               matrix(output, sizes, substitute(matching.term[1], by_key), rank, rank + 1),
                               matrix(output, sizes, mixing.term[1], rank, lane)};
    output.primitive =
        ir::Reduce{Op::Attend, {keys, depth}, Expr::make({Op::Attend, DType::Float32, is_guarded ? 1 : 0}, parts)};
  }

 private:
  // Makes a product the view of a new one with its factors exchanged, as channels-first models need.
  ValueId transpose(Value& product) {
    const int rank = product.rank();
    Value turned = product;
    ir::Index index = ir::loop_index(rank + 1);
    std::swap(index[rank - 1], index[rank - 2]);
    std::swap(turned.shape[rank - 1], turned.shape[rank - 2]);
    Expr& term = std::get<ir::Reduce>(turned.primitive).term;
    term = Expr::make(*term, {term[1], term[0]});
    turned.transform([&](const Expr& root) { return substitute(root, index); });
    index.pop_back();
    const ValueId id = graph_.add(std::move(turned));
    product.primitive = ir::Map{};
    product.body = graph_.load(id, index);
    return id;
  }

  bool is_only_read_as(const Expr& load, const ir::Index& index) {
    return readers_[load->slot].size() == 1 && same(load, graph_.load(load->slot, index));
  }

  // The same elements through a view whose last two axes are these of the loop, which later passes can store apart.
  Expr matrix(const Value& output, const Dims& sizes, const Expr& load, int row, int column) {
    const int rank = output.rank();
    Dims shape = output.shape;
    ir::Index inside = ir::loop_index(count_of(sizes)), outside = ir::loop_index(rank);
    for (const auto& [axis, position] : {std::pair(row, rank - 2), {column, rank - 1}}) {
      shape[position] = sizes[axis];
      inside[axis] = Expr::index(position);
      outside[position] = Expr::index(axis);
    }
    return graph_.load(graph_.add({output.name, DType::Float32, shape, ir::Map{}, substitute(load, inside)}), outside);
  }

  ir::Graph& graph_;
  std::unordered_map<ValueId, std::set<ValueId>> readers_;
};

}  // namespace

std::vector<ValueId> attention_factors(const Value& value) {
  if (!value.reduces_by(Op::Attend)) return {};
  const Expr& term = value.as<ir::Reduce>()->term;
  return {term[1]->slot, term[2]->slot, term[3]->slot};
}

void fuse_attention(ir::Graph& graph) {
  AttentionFuser fuser(graph);
  for (const ValueId id : graph.schedule(graph.outputs)) fuser.fuse(id);
}

}  // namespace octavo::plan
