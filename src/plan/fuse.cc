#include "plan/passes.h"

namespace octavo::plan {
namespace {

using ir::Expr;
using ir::Op;
using ir::Program;
using ir::Value;
using ir::ValueId;

// A Map this short, such as a dequantization, is computed again by each reader rather than stored.
constexpr int kMaxCheapOperations = 4;

int count_loads(const Expr& root, ValueId source) {
  return static_cast<int>(std::ranges::count_if(
      Program(root).lines, [&](const Program::Line& line) { return line.op == Op::Load && line.slot == source; }));
}

int length(const Value& value) {
  const auto* reduce = value.as<ir::Reduce>();
  return count_of(Program(value.body).lines) + (reduce != nullptr ? count_of(Program(reduce->term).lines) : 0);
}

// A view of a view has both their indices, which would grow along a chain.
void collapse(Expr& view) {
  ir::Index index;
  for (const Expr& x : view.arguments()) {
    const ir::Affine affine = to_affine(x);
    Expr& sum = index.emplace_back(ir::cast(affine.constant, DType::Int32));
    for (const auto& [axis, step] : affine.steps) sum = sum + Expr::index(axis) * step;
  }
  view = Expr::make(*view, index);
}

class Fuser {
 public:
  explicit Fuser(ir::Graph& graph) : graph_(graph), readers_(graph.readers()) {}

  void run() {
    for (const ValueId id : graph_.schedule(graph_.outputs)) {
      while (inline_one(id) || hoist_scale(id)) {
      }
      if (graph_[id].is<ir::Map>() && !graph_.is_view(id)) become_epilogue(id);
      if (graph_.is_view(id) && length(graph_[id]) > kLongestMoves) collapse(graph_[id].body);
    }
  }

 private:
  void add_reads(ValueId id) {
    for (const ValueId operand : graph_[id].operands()) readers_[operand].insert(id);
  }

  void drop_reads(ValueId id) {
    for (const ValueId operand : graph_[id].operands()) readers_[operand].erase(id);
  }

  void replace(ValueId id, Value value, ValueId absorbed) {
    drop_reads(id);
    graph_[id] = std::move(value);
    add_reads(id);
    if (!readers_[absorbed].empty()) return;
    drop_reads(absorbed);
    graph_[absorbed] = {};
  }

  // Quantized tensors are the cheap places to pass through memory.
  bool crosses_quantization(ValueId source, ValueId reader) const {
    return is_byte(graph_[source].dtype) && !is_byte(graph_[reader].dtype);
  }

  bool is_cheap(const Value& value) const {
    int operations = 0, tensors = 0;
    for (const Program::Line& line : Program(value.body).lines) {
      if (is_transcendental(line.op)) return false;
      operations += is_arithmetic(line.op) ? 1 : 0;
      tensors += line.op == Op::Load && !graph_[line.slot].is<ir::Constant>() ? 1 : 0;
    }
    return operations <= kMaxCheapOperations && tensors <= 1;
  }

  bool should_inline(ValueId source, ValueId id) {
    const Value &producer = graph_[source], &reader = graph_[id];
    if (graph_.is_view(source)) return true;
    if (!producer.is<ir::Map>() || graph_.is_view(id) || crosses_quantization(source, id)) return false;

    const auto* reduce = reader.as<ir::Reduce>();
    const int in_body = count_loads(reader.body, source),
              in_term = reduce != nullptr ? count_loads(reduce->term, source) : 0;
    if (in_term > 0 && reader.is_product()) return false;
    if (length(reader) + (in_body + in_term) * length(producer) > kMaxLines) return false;
    if (is_cheap(producer)) return true;
    const auto elements = [](const Dims& shape) { return static_cast<double>(product(shape).sample()); };
    const double reads = elements(reader.shape) * (in_body + (in_term > 0 ? in_term * elements(reduce->window) : 0));
    return readers_[source].size() == 1 && reads <= 2 * elements(producer.shape);
  }

  bool inline_one(ValueId id) {
    const std::vector<Expr> loads = graph_[id].loads();
    const auto load = std::ranges::find_if(loads, [&](const Expr& load) { return should_inline(load->slot, id); });
    if (load == loads.end()) return false;
    const ValueId source = (*load)->slot;
    Value fused = graph_[id];
    fused.transform([&](const Expr& root) {
      return rewrite(root, [&](const Expr& node) {
        return node->op == Op::Load && node->slot == source ? substitute(graph_[source].body, node.arguments())
                                                            : Expr();
      });
    });
    replace(id, std::move(fused), source);
    return true;
  }

  // A factor that is a tensor times one number, as attention's are, need not be stored: the number scales the sum.
  bool hoist_scale(ValueId id) {
    if (!graph_[id].reduces_by(Op::Dot)) return false;
    std::vector<Expr> factors = graph_[id].as<ir::Reduce>()->term.arguments();
    for (Expr& factor : factors) {
      const ValueId source = factor->slot;
      const Expr& body = graph_[source].body;
      if (!graph_[source].is<ir::Map>() || (body->op != Op::Mul && body->op != Op::Div) || !body[1].number() ||
          body[0]->op != Op::Load || graph_[body[0]->slot].dtype != DType::Float32 ||
          !std::ranges::all_of(body[0].arguments(), [](const Expr& x) { return !to_affine(x).rest; }))
        continue;
      factor = substitute(body[0], factor.arguments());
      Value scaled = graph_[id];
      std::get<ir::Reduce>(scaled.primitive).term = Expr::make({Op::Dot}, factors);
      scaled.body = with_accumulator(scaled.body, Expr::make(*body, {Expr::accumulator(DType::Float32), body[1]}));
      replace(id, std::move(scaled), source);
      return true;
    }
    return false;
  }

  void become_epilogue(ValueId id) {
    const Value reader = graph_[id];
    for (const Expr& load : reader.loads()) {
      const ValueId source = load->slot;
      if (!graph_[source].is<ir::Conv>() && !graph_[source].is<ir::Reduce>()) continue;
      Value fused = graph_[source];
      if (readers_[source].size() != 1 || crosses_quantization(source, id) || count_loads(reader.body, source) != 1)
        continue;
      const std::optional<ir::Index> inverse = inverse_index(graph_, reader, load);
      if (!inverse || length(fused) + length(reader) > kMaxLines) continue;

      fused.dtype = reader.dtype;
      fused.needs_fp32 = reader.needs_fp32;
      fused.body = with_element(substitute(reader.body, *inverse), source, graph_[source].body);
      // The fused value keeps the source's axes; the reader becomes a view of it.
      drop_reads(source);
      graph_[source] = std::move(fused);
      add_reads(source);
      replace(id,
              {reader.name, reader.dtype, reader.shape, ir::Map{}, graph_.load(source, load.arguments()),
               reader.needs_fp32},
              source);
      return;
    }
  }

  ir::Graph& graph_;
  std::unordered_map<ValueId, std::set<ValueId>> readers_;
};

}  // namespace

std::optional<ir::Index> inverse_index(ir::Graph& graph, const Value& reader, const Expr& load) {
  const Value& source = graph[load->slot];
  ir::Index inverse(reader.rank());
  for (int axis = 0; axis < source.rank(); ++axis) {
    if (source.shape[axis] == 1) continue;
    const Expr& index = load[axis];
    if (index->op != Op::Index || inverse[index->slot]) return std::nullopt;
    if (!graph.guards.equal(reader.shape[index->slot], source.shape[axis])) return std::nullopt;
    inverse[index->slot] = Expr::index(axis);
  }
  for (int axis = 0; axis < reader.rank(); ++axis) {
    if (!inverse[axis] && reader.shape[axis] != 1) return std::nullopt;
    if (!inverse[axis]) inverse[axis] = 0;
  }
  return inverse;
}

void fuse(ir::Graph& graph) { Fuser(graph).run(); }

}  // namespace octavo::plan
