#include "plan/passes.h"

namespace octavo::plan {
namespace {

using ir::Expr;
using ir::Op;
using ir::Value;
using ir::ValueId;

constexpr int64_t kLongestWindow = 20;

bool is_short_reduction(const Value& value) {
  if (!value.reduces_by(Op::Add) && !value.reduces_by(Op::Max)) return false;
  const Dim window = product(value.as<ir::Reduce>()->window);
  return value.dtype == DType::Float32 && window.is_constant() && window != 0 && window.sample() <= kLongestWindow;
}

Expr unrolled(const Value& value, ir::Index index) {
  const ir::Reduce& reduce = *value.as<ir::Reduce>();
  Shape position(reduce.window.size());
  Expr total;
  do {
    index.resize(value.rank());
    index.insert(index.end(), position.begin(), position.end());
    const Expr term = substitute(reduce.term, index);
    total = total ? apply(reduce.combine, {total, term}) : term;
  } while (next_index(position, samples(reduce.window)));
  return with_accumulator(substitute(value.body, index), total);
}

}  // namespace

void unroll_reductions(ir::Graph& graph) {
  std::unordered_map<ValueId, std::set<ValueId>> readers = graph.readers();
  const std::vector<ValueId> order = graph.schedule(graph.outputs);
  std::set<ValueId> absorbed;
  std::for_each(order.rbegin(), order.rend(), [&](ValueId id) {
    const auto is_sibling = [&](ValueId other) {
      return is_short_reduction(graph[other]) && product(graph[other].shape) == product(graph[id].shape);
    };
    if (absorbed.contains(id) || !is_short_reduction(graph[id]) ||
        std::ranges::none_of(graph[id].operands(), is_sibling))
      return;
    Value fused = graph[id];
    fused.body = unrolled(fused, ir::loop_index(fused.rank()));
    fused.primitive = ir::Map{};
    std::set<ValueId> group = {id};
    while (ir::Program(fused.body).lines.size() <= kMaxLines) {
      const std::vector<Expr> loads = fused.loads();
      const auto next = std::ranges::find_if(loads, [&](const Expr& load) {
        return is_sibling(load->slot) && std::ranges::includes(group, readers[load->slot]);
      });
      if (next == loads.end()) {
        if (group.size() > 1) graph[id] = std::move(fused);
        return absorbed.merge(group);
      }
      const Expr inlined = unrolled(graph[(*next)->slot], next->arguments());
      fused.body = rewrite(fused.body, [&](const Expr& node) {
        return node->op == Op::Load && node->slot == (*next)->slot && same(node, *next) ? inlined : Expr();
      });
      group.insert((*next)->slot);
    }
  });
}

}  // namespace octavo::plan
