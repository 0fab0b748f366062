// A Map after a Reshape, a Concat or a pixel shuffle would be a step of its own that reads floats. Applied before them
// it becomes the epilogue of the layers that they move.
#include "ir/reference.h"
#include "plan/passes.h"

namespace octavo::plan {
namespace {

using ir::Expr;
using ir::Index;
using ir::Op;
using ir::Value;
using ir::ValueId;

bool depends_only_on_channel(const Expr& root) {
  return !any_node(root, [](const Expr& x) { return x->op == Op::Index && x->slot != kChannelAxis; });
}

// The largest value of a sum of multiples of remainders of coordinates; infinite for anything else.
double upper_bound(const Expr& x) {
  if (x->op == Op::Add) return upper_bound(x[0]) + upper_bound(x[1]);
  if (x->op == Op::Mul) return upper_bound(x[0]) * upper_bound(x[1]);
  if (x->op == Op::Rem && x[0]->op == Op::Index) return upper_bound(x[1]) - 1;
  return x.number() >= 0 ? x.number().value_or(0) : INFINITY;
}

bool is_multiple(const Expr& x, int64_t of) {
  if (x->op == Op::Add) return is_multiple(x[0], of) && is_multiple(x[1], of);
  if (x->op == Op::Mul) return is_multiple(x[0], of) || is_multiple(x[1], of);
  return x.dim().value_or(1).known_divisor() % of == 0;
}

class Hoister {
 public:
  explicit Hoister(ir::Graph& graph) : graph_(graph), readers_(graph.readers()) {}

  bool hoist(ValueId id) {
    const Value reader = graph_[id];
    if (!reader.is<ir::Map>() || reader.body->op == Op::Load) return false;
    std::vector<Expr> tensors = reader.loads();
    std::erase_if(tensors, [&](const Expr& load) { return graph_[load->slot].is<ir::Constant>(); });
    const auto is_other = [&](const Expr& load) { return !same(load, tensors[0]); };
    if (!tensors.empty() && std::ranges::none_of(tensors, is_other) && past_movers(id, reader, tensors[0])) return true;
    std::erase_if(tensors, depends_only_on_channel);
    return !tensors.empty() && std::ranges::none_of(tensors, is_other) && past_shuffle(id, reader, tensors[0]);
  }

 private:
  // Whether it is only moved from sums that nothing else reads.
  bool has_open_epilogues(ValueId id, int depth = 0) {
    const Value& value = graph_[id];
    if (readers_[id].size() != 1 || is_byte(value.dtype) || depth > kLongestMoves) return false;
    if (const auto* reshape = value.as<ir::Reshape>())
      return matching_groups(graph_.guards, value.shape, graph_[reshape->input].shape) &&
             has_open_epilogues(reshape->input, depth + 1);
    if (const auto* concat = value.as<ir::Concat>())
      return std::ranges::all_of(concat->parts, [&](ValueId part) { return has_open_epilogues(part, depth + 1); });
    if (graph_.is_view(id))
      return inverse_index(graph_, value, value.body) && has_open_epilogues(value.body->slot, depth + 1);
    return value.is<ir::Conv>() || value.is_product();
  }

  // The index in `to` of an element of `from`.
  Index reshaped_index(const Dims& from, const Dims& to) {
    Index index(to.size(), 0);
    for (const Group& group : matching_groups(graph_.guards, from, to).value_or(std::vector<Group>())) {
      Expr flat = 0;
      for (int axis = group.first; axis < group.last; ++axis) flat = flat * from[axis] + Expr::index(axis);
      for (int axis = group.other_last - 1; axis > group.other_first; --axis)
        index[axis] = std::exchange(flat, flat / to[axis]) % to[axis];
      index[group.other_first] = flat;
    }
    return index;
  }

  // A copy of `id` with `map` applied, whose body has the Accumulator for the element.
  ValueId applied(ValueId id, const Value& map) {
    Value result = graph_[id];
    const auto apply_to = [&](ValueId source, const Index& index) {
      Value moved = map;
      moved.body = substitute(map.body, index);
      return applied(source, moved);
    };
    if (auto* reshape = std::get_if<ir::Reshape>(&result.primitive)) {
      reshape->input = apply_to(reshape->input, reshaped_index(graph_[reshape->input].shape, result.shape));
    } else if (auto* concat = std::get_if<ir::Concat>(&result.primitive)) {
      Index index = ir::loop_index(result.rank());
      for (ValueId& part : concat->parts) {
        part = apply_to(part, index);
        index[concat->axis] = index[concat->axis] + graph_[part].shape[concat->axis];
      }
    } else if (graph_.is_view(id)) {
      const Index inverse = inverse_index(graph_, result, result.body).value_or(Index());
      result.body = graph_.load(apply_to(result.body->slot, inverse), result.body.arguments());
    } else {
      result.primitive = ir::Map{};
      result.body = with_accumulator(tabulated(map.body, result), graph_.load(id, ir::loop_index(result.rank())));
    }
    result.dtype = map.dtype;
    result.needs_fp32 = map.needs_fp32;
    return graph_.add(std::move(result));
  }

  // Constants at indices that are computed from the channel are stored again, by channel.
  Expr tabulated(const Expr& body, const Value& layer) {
    if (!layer.is<ir::Conv>()) return body;
    return rewrite(body, [&](const Expr& node) -> Expr {
      const auto table = node->op == Op::Load ? by_channel(graph_, node, layer.shape[kChannelAxis]) : std::nullopt;
      return table ? graph_.load(graph_.add_constant(*table), {0, Expr::index(kChannelAxis)}) : Expr();
    });
  }

  bool past_movers(ValueId id, Value reader, const Expr& load) {
    if (graph_[load->slot].body || !has_open_epilogues(load->slot)) return false;
    const std::optional<Index> inverse = inverse_index(graph_, reader, load);
    if (!inverse) return false;
    reader.body = substitute(with_element(reader.body, load->slot, Expr::accumulator(load->type)), *inverse);
    graph_[id].body = graph_.load(applied(load->slot, reader), load.arguments());
    return true;
  }

  // A shuffle reads filter channel + phase * channels, or channel * phases + phase. The second is turned into the
  // first, so that it copies whole pixels.
  bool past_shuffle(ValueId id, Value reader, const Expr& load) {
    Value& layer = graph_[load->slot];
    if (!layer.is<ir::Conv>() || !has_open_epilogues(load->slot) || reader.rank() != layer.rank() ||
        !reader.shape[kChannelAxis].is_constant() || product(reader.shape).sample() == 0)
      return false;
    const int64_t channels = reader.shape[kChannelAxis].sample(), filters = layer.shape[kChannelAxis].sample();
    ir::Affine filter = to_affine(load[kChannelAxis]);
    const int64_t step = filter.steps[kChannelAxis].sample();
    reader.body = with_element(reader.body, load->slot, Expr::accumulator(load->type));
    // A fault must not be raised for an element that the shuffle drops.
    const auto checks_element = [](const Expr& x) {
      return x->op == Op::Require && any_node(x, [](const Expr& y) { return y->op == Op::Accumulator; });
    };
    if (!filter.rest || filter.constant != 0 || filter.steps.size() != 1 || !depends_only_on_channel(reader.body) ||
        any_node(reader.body, checks_element))
      return false;
    Index source = load.arguments(), index = ir::loop_index(layer.rank());
    if (step * channels == filters && upper_bound(filter.rest) < static_cast<double>(step) &&
        layer.as<ir::Conv>()->groups == 1 && !layer.as<ir::Conv>()->is_depthwise) {
      Tensor& weights = std::get<ir::Conv>(layer.primitive).weights;
      weights = transposed(weights.reshaped({channels, step, weights.elements() / filters}), {1, 0, 2})
                    .reshaped(weights.shape());
      index[kChannelAxis] = Expr::index(kChannelAxis) % channels * step + Expr::index(kChannelAxis) / channels;
      layer.body = tabulated(substitute(layer.body, index), layer);
      source[kChannelAxis] = Expr::index(kChannelAxis) + filter.rest * channels;
    } else if (step != 1 || !is_multiple(filter.rest, channels)) {
      return false;
    }
    index[kChannelAxis] = Expr::index(kChannelAxis) % channels;
    reader.body = substitute(reader.body, index);
    graph_[id].body = graph_.load(applied(load->slot, reader), source);
    return true;
  }

  ir::Graph& graph_;
  std::unordered_map<ValueId, std::set<ValueId>> readers_;
};

}  // namespace

bool hoist_maps(ir::Graph& graph) {
  Hoister hoister(graph);
  return std::ranges::count_if(graph.schedule(graph.outputs), [&](ValueId id) { return hoister.hoist(id); }) > 0;
}

}  // namespace octavo::plan
