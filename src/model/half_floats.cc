#include "model/half_floats.h"

#include <unordered_map>

#include "model/graph_writer.h"
#include "model/order.h"
#include "model/subgraphs.h"

namespace octavo::model {
namespace {

constexpr auto kHalf = onnx::TensorProto::FLOAT16, kFloat = onnx::TensorProto::FLOAT;

bool is_half(const onnx::ValueInfoProto& value) { return value.type().tensor_type().elem_type() == kHalf; }

void add_cast(onnx::GraphProto& graph, const std::string& from, const std::string& to, int type) {
  onnx::NodeProto& node = *graph.add_node();
  node.set_op_type("Cast");
  node.add_input(from);
  node.add_output(to);
  set_attribute(node, "to", type);
}

void widen_nodes(onnx::GraphProto& graph, GraphWriter& names) {
  for (int i = 0, count = graph.node_size(); i < count; ++i) {
    onnx::NodeProto& node = *graph.mutable_node(i);
    for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.t().data_type() == kHalf)
        *attribute.mutable_t() = to_proto("", converted(to_tensor(attribute.t()), DType::Float32));
      if (attribute.i() != kHalf) continue;
      if (attribute.name().ends_with("dtype") || attribute.name() == "output_datatype") attribute.set_i(kFloat);
      if (node.op_type() != "Cast" || attribute.name() != "to") continue;
      const std::string wide = node.output(0);
      node.set_output(0, names.fresh_name(wide + "/half"));
      add_cast(graph, node.output(0), wide, kFloat);
    }
  }
}

}  // namespace

void widen_half_floats(onnx::GraphProto& graph) {
  GraphWriter names(graph);
  // The narrow tensors at the edges keep their names, and nodes use wide twins.
  std::unordered_map<std::string, std::string> twins;
  std::vector<std::string> given, results;
  const auto add_twin = [&](const std::string& name, std::vector<std::string>& list) {
    if (!twins.contains(name)) twins[list.emplace_back(name)] = names.fresh_name(name + "/float");
  };
  for (const auto& input : graph.input()) {
    if (is_half(input)) add_twin(input.name(), given);
  }
  for (const auto& tensor : graph.initializer()) {
    if (tensor.data_type() == kHalf) add_twin(tensor.name(), given);
  }
  for (const auto& output : graph.output()) {
    if (is_half(output)) add_twin(output.name(), results);
  }

  const auto use_twin = [&](std::string& name) {
    if (const auto twin = twins.find(name); twin != twins.end()) name = twin->second;
  };
  for_each_graph(graph, [&](onnx::GraphProto& each) {
    for (onnx::NodeProto& node : *each.mutable_node()) {
      std::ranges::for_each(*node.mutable_input(), use_twin);
      std::ranges::for_each(*node.mutable_output(), use_twin);
    }
    widen_nodes(each, names);
    if (&each == &graph) return;
    for (auto* values : {each.mutable_input(), each.mutable_output()}) {
      for (onnx::ValueInfoProto& value : *values) {
        use_twin(*value.mutable_name());
        if (is_half(value)) value.mutable_type()->mutable_tensor_type()->set_elem_type(kFloat);
      }
    }
  });
  for (const std::string& name : given) add_cast(graph, name, twins.at(name), kFloat);
  for (const std::string& name : results) add_cast(graph, twins.at(name), name, kHalf);
  sort_nodes(graph);
}

}  // namespace octavo::model
