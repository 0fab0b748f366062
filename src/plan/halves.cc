#include <numeric>
#include <ranges>

#include "plan/passes.h"

namespace octavo::plan {
namespace {

using ir::Op;
using ir::Value;
using ir::ValueId;

std::vector<ValueId> half_operands(const Value& value) {
  if (const auto* conv = value.as<ir::Conv>(); conv != nullptr && conv->is_half()) return {conv->input};
  return attention_factors(value);
}

// Views, Reshapes and Concats share memory with what they read, so a whole such family has one type.
class HalfStorage {
 public:
  explicit HalfStorage(ir::Graph& graph)
      : graph_(graph),
        order_(graph.schedule(graph.outputs)),
        readers_(graph.readers()),
        heads_(graph.values.size()),
        feeds_product_(graph.values.size()) {
    std::iota(heads_.begin(), heads_.end(), 0);
    std::for_each(order_.rbegin(), order_.rend(), [&](ValueId id) {
      feeds_product_[id] = feeds_product_[id] || !half_operands(graph_[id]).empty();
      for (const ValueId operand : graph_[id].operands()) {
        feeds_product_[operand] = feeds_product_[operand] || feeds_product_[id];
        if (shares_memory(id)) heads_[head_of(operand)] = head_of(id);
      }
    });
  }

  void run() {
    std::map<ValueId, std::vector<ValueId>> families;
    for (const ValueId id : order_) families[head_of(id)].push_back(id);
    std::erase_if(families, [&](const auto& family) {
      return !std::ranges::all_of(family.second, [&](ValueId id) { return may_narrow(id); }) ||
             std::ranges::none_of(family.second, [&](ValueId id) { return gains(id); });
    });
    // Readers first: a view is one only while it has the type of its source.
    for (const auto& [head, members] : families) {
      for (const ValueId id : members | std::views::reverse) {
        if (!shares_memory(id)) narrow(graph_[id]);
        graph_[id].dtype = DType::Float16;
      }
    }
    for (const ValueId id : order_) {
      for (const ValueId operand : half_operands(graph_[id])) {
        if (graph_[operand].dtype != DType::Float16) read_copy(graph_[id], operand);
      }
    }
  }

 private:
  bool shares_memory(ValueId id) const {
    return graph_[id].is<ir::Concat>() || graph_[id].is<ir::Reshape>() || graph_.is_view(id);
  }

  ValueId head_of(ValueId id) {
    while (heads_[id] != id) id = heads_[id] = heads_[heads_[id]];
    return id;
  }

  // Outputs and decoding tails see FP32.
  bool may_narrow(ValueId id) {
    const Value& value = graph_[id];
    return value.dtype == DType::Float32 && !value.needs_fp32 && (value.body || shares_memory(id)) &&
           std::ranges::all_of(readers_[id], [&](ValueId reader) {
             return reader != ir::Graph::kCaller && feeds_product_[reader] && !graph_[reader].is<ir::Routine>();
           });
  }

  // Besides the products' operands, that is what passes from a layer to a residual or a MaxPool. What a norm reads is
  // not.
  bool gains(ValueId id) {
    const auto reads_as_half = [&](ValueId reader) {
      return std::ranges::count(half_operands(graph_[reader]), id) > 0;
    };
    const auto passes_on = [&](ValueId reader) {
      return graph_[reader].is<ir::Conv>() || graph_[reader].reduces_by(Op::Max);
    };
    return std::ranges::any_of(readers_[id], reads_as_half) ||
           (!half_operands(graph_[id]).empty() && std::ranges::all_of(readers_[id], passes_on));
  }

  static void narrow(Value& value) {
    constexpr double kRoundsToInfinity = 65520;
    value.dtype = DType::Float16;
    value.body = require(1 - (kRoundsToInfinity <= apply(Op::Abs, {value.body})), value.body,
                         fmt::format("node '{}': a value is past the range of FP16; build the engine with sample data "
                                     "that shows this, or in FP32",
                                     value.name));
  }

  void read_copy(Value& reader, ValueId operand) {
    const auto [copy, is_new] = copies_.try_emplace(operand);
    if (is_new) {
      const Value& source = graph_[operand];
      Value narrowed{reader.name, source.dtype, source.shape, ir::Map{},
                     graph_.load(operand, ir::loop_index(source.rank()))};
      narrow(narrowed);
      copy->second = graph_.add(std::move(narrowed));
    }
    if (auto* conv = std::get_if<ir::Conv>(&reader.primitive)) {
      conv->input = copy->second;
    } else {
      reader.redirect(operand, copy->second);
    }
  }

  ir::Graph& graph_;
  std::vector<ValueId> order_;
  std::unordered_map<ValueId, std::set<ValueId>> readers_;
  std::vector<ValueId> heads_;
  std::vector<bool> feeds_product_;  // it is an FP16 product, or one depends on it
  std::unordered_map<ValueId, ValueId> copies_;
};

}  // namespace

void store_halves(ir::Graph& graph) { HalfStorage(graph).run(); }

}  // namespace octavo::plan
