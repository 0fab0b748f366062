#include "lower/outline.h"

#include <ranges>

#include "model/subgraphs.h"

namespace octavo::lower {

Outline::Outline(const onnx::ModelProto& model) : outermost_(model.graph()), opset_(model::opset_of(model)) {
  for (const onnx::TensorProto& tensor : outermost_.initializer()) initializers_[tensor.name()] = &tensor;
  model::for_each_graph(outermost_, [&](const onnx::GraphProto& graph) { add(graph); });
}

void Outline::add(const onnx::GraphProto& graph) {
  std::unordered_map<std::string, int>& last_reader = last_readers_[&graph];
  for (int i = 0; i < graph.node_size(); ++i) {
    const onnx::NodeProto& node = graph.node(i);
    const std::vector<std::string> reads = model::reads_of(node);
    for (const std::string& name : reads) last_reader[name] = i;
    if (model::has_subgraph(node) || is_random(node) ||
        !std::ranges::all_of(reads, [&](const auto& name) { return is_constant(name); }))
      continue;
    for (const std::string& name : node.output()) {
      if (!name.empty()) constant_nodes_[name] = &node;
    }
  }
  for (const auto& output : graph.output()) last_reader[output.name()] = graph.node_size();
}

const onnx::TensorProto* Outline::initializer(const std::string& name) const {
  const auto found = initializers_.find(name);
  return found == initializers_.end() ? nullptr : found->second;
}

const onnx::NodeProto* Outline::constant_node(const std::string& name) const {
  const auto found = constant_nodes_.find(name);
  return found == constant_nodes_.end() ? nullptr : found->second;
}

bool Outline::is_needed(const onnx::GraphProto& graph, int first, const std::string& name) const {
  const auto& last_reader = last_readers_.at(&graph);
  const auto found = last_reader.find(name);
  return found != last_reader.end() && found->second >= first;
}

bool Outline::never_breaks(const onnx::GraphProto& body) const {
  std::string name = body.output(0).name();
  for (const onnx::NodeProto& node : body.node() | std::views::reverse) {
    if (node.op_type() == "Identity" && node.output(0) == name) name = node.input(0);
  }
  const onnx::TensorProto* constant = initializer(name);
  return name == body.input(1).name() ||
         (constant != nullptr && to_vector<int>(model::to_tensor(*constant)) == std::vector{1});
}

}  // namespace octavo::lower
