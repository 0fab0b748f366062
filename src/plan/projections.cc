#include "plan/passes.h"

namespace octavo::plan {
namespace {

using ir::Expr;
using ir::Value;
using ir::ValueId;

ValueId stored_source(const ir::Graph& graph, ValueId id) {
  while (graph.is_view(id) || graph[id].is<ir::Reshape>()) id = graph[id].operands()[0];
  return id;
}

bool is_projection(const Value& value) {
  const auto* conv = value.as<ir::Conv>();
  return conv != nullptr && value.dtype == DType::Float32 && !value.needs_fp32 && conv->groups == 1 &&
         !conv->is_depthwise && conv->is_pointwise();
}

void merge(ir::Graph& graph, const std::map<ValueId, ScaleAndBias>& members) {
  Value merged = graph[members.begin()->first];
  auto& conv = std::get<ir::Conv>(merged.primitive);
  std::string weights;
  ScaleAndBias all;
  for (const auto& [id, epilogue] : members) {
    weights += bytes_of(graph[id].as<ir::Conv>()->weights);
    std::ranges::copy(epilogue.scale, std::back_inserter(all.scale));
    std::ranges::copy(epilogue.bias, std::back_inserter(all.bias));
  }
  const int64_t filters = std::ssize(all.scale);
  conv.weights = tensor_from_bytes(conv.weights.dtype(), {filters, 1, 1, conv.channels()}, weights);
  conv.model_weights = conv.weights.elements();
  const auto by_filter = [&](const std::vector<float>& values) {
    return graph.load(graph.add_constant(make_tensor(DType::Float32, {filters}, values)), {Expr::index(1)});
  };
  const Expr sum = cast(Expr::accumulator(ir::compute_type(conv.weights.dtype())), DType::Float32);
  merged.shape[1] = filters;
  merged.body = sum * by_filter(all.scale) + by_filter(all.bias);
  const ValueId whole = graph.add(std::move(merged));

  ir::Index index = ir::loop_index(4);
  for (const auto& [id, epilogue] : members) {
    graph[id].primitive = ir::Map{};
    graph[id].body = graph.load(whole, index);
    index[1] = index[1] + graph[id].shape[1];
  }
}

}  // namespace

void merge_projections(ir::Graph& graph) {
  for (const ValueId id : graph.schedule(graph.outputs)) {
    std::map<std::tuple<ValueId, DType, int>, std::map<ValueId, ScaleAndBias>> by_input;
    for (const ValueId factor : attention_factors(graph[id])) {
      const ValueId source = stored_source(graph, factor);
      if (!is_projection(graph[source])) continue;
      const ir::Conv& conv = *graph[source].as<ir::Conv>();
      if (std::optional<ScaleAndBias> epilogue = as_scale_and_bias(graph, graph[source]))
        by_input[{conv.input, conv.weights.dtype(), conv.zero_point}][source] = std::move(*epilogue);
    }
    for (const auto& [input, members] : by_input) {
      if (members.size() > 1) merge(graph, members);
    }
  }
}

}  // namespace octavo::plan
