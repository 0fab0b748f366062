#include "plan/passes.h"

namespace octavo::plan {
namespace {

using ir::Expr;
using ir::Op;
using ir::Value;
using ir::ValueId;

// Shorter rows are quicker with the lanes across them.
constexpr int64_t kShortestLastAxis = 16, kShortestOtherAxis = 32;
constexpr std::size_t kMaxRowLines = 200;

class RowFuser {
 public:
  explicit RowFuser(ir::Graph& graph) : graph_(graph), readers_(graph.readers()) {}

  void run() {
    const std::vector<ValueId> order = graph_.schedule(graph_.outputs);
    std::for_each(order.rbegin(), order.rend(), [&](ValueId id) {
      if (!graph_[id].is<ir::Map>() || graph_.is_view(id) || readers_[id].empty()) return;
      for (int axis = graph_[id].rank() - 1; axis >= 0 && !fuse_along(id, axis); --axis) {
      }
    });
  }

 private:
  // The window's one axis that moves, if the value is a sum or maximum along a row as long as `length`.
  std::optional<int> row_of(const Value& value, const Dim& length) {
    const auto* reduce = value.as<ir::Reduce>();
    if (reduce == nullptr || (reduce->combine != Op::Add && reduce->combine != Op::Max) ||
        reduce->term->type != DType::Float32)
      return std::nullopt;
    const Dims& window = reduce->window;
    const auto moving = std::ranges::find_if(window, [](const Dim& size) { return size != 1; });
    if (moving == window.end() || product(window) != *moving || *moving != length) return std::nullopt;
    return value.rank() + static_cast<int>(moving - window.begin());
  }

  // What `load` reads, as an expression for a Map of `shape`, if that costs no more than storing it did.
  Expr inlined(const Expr& load, const Dims& shape, int axis) {
    const Value& source = graph_[load->slot];
    const bool varies = uses_axis(load, axis);
    if (product(source.shape) * (varies ? 1 : shape[axis]) != product(shape) || is_byte(source.dtype)) return {};
    if (source.is<ir::Map>()) return source.row_axis() < 0 ? substitute(source.body, load.arguments()) : Expr();
    const std::optional<int> along = varies ? std::nullopt : row_of(source, shape[axis]);
    if (!along) return {};
    const ir::Reduce& reduce = *source.as<ir::Reduce>();
    ir::Index index = load.arguments();
    index.resize(index.size() + reduce.window.size(), 0);
    index[*along] = Expr::index(axis);
    const Expr total = Expr::make({reduce.combine == Op::Add ? Op::RowSum : Op::RowMax, DType::Float32, axis},
                                  {substitute(reduce.term, index)});
    return with_accumulator(substitute(source.body, index), total);
  }

  // Takes in one value that nothing outside the group reads.
  bool absorb_one(Value& fused, int axis, std::set<ValueId>& group) {
    const std::vector<Expr> loads = fused.loads();
    for (const Expr& load : loads) {
      const auto is_other_element = [&](const Expr& other) { return other->slot == load->slot && !same(other, load); };
      if (!std::ranges::includes(group, readers_[load->slot]) || std::ranges::any_of(loads, is_other_element)) continue;
      const Expr replacement = inlined(load, fused.shape, axis);
      if (!replacement) continue;
      const Expr body = with_element(fused.body, load->slot, replacement);
      if (ir::Program(body).lines.size() > kMaxRowLines) continue;
      fused.body = body;
      group.insert(load->slot);
      return true;
    }
    return false;
  }

  bool fuse_along(ValueId id, int axis) {
    Value fused = graph_[id];
    const Dim length = fused.shape[axis];
    if (length.is_constant() && length.sample() < (axis == fused.rank() - 1 ? kShortestLastAxis : kShortestOtherAxis))
      return false;
    std::set<ValueId> group = {id};
    while (absorb_one(fused, axis, group)) {
    }
    if (fused.row_axis() < 0 || graph_.guards.less(ir::kLongestRow, length)) return false;
    for (const ValueId member : group) {
      for (const ValueId operand : graph_[member].operands()) readers_[operand].erase(member);
    }
    for (const ValueId operand : fused.operands()) readers_[operand].insert(id);
    graph_[id] = std::move(fused);
    return true;
  }

  ir::Graph& graph_;
  std::unordered_map<ValueId, std::set<ValueId>> readers_;
};

}  // namespace

void fuse_rows(ir::Graph& graph) { RowFuser(graph).run(); }

}  // namespace octavo::plan
