#include "model/graph_writer.h"

#include "model/subgraphs.h"

namespace octavo::model {

GraphWriter::GraphWriter(onnx::GraphProto& graph) : graph_(graph) {
  for_each_name(graph, [&](const std::string& name) { taken_.insert(name); });
  for (const auto& node : graph.node()) taken_.insert(node.name());
}

std::string GraphWriter::fresh_name(const std::string& wanted) {
  std::string name = wanted;
  while (!taken_.insert(name).second) name = fmt::format("{}_{}", wanted, 2 + repeats_[wanted]++);
  return name;
}

std::string GraphWriter::add_constant(const std::string& name, const Tensor& tensor) {
  return (*graph_.add_initializer() = model::to_proto(fresh_name(name), tensor)).name();
}

onnx::NodeProto& GraphWriter::add_node(const std::string& op, const std::string& name,
                                       const std::vector<std::string>& inputs) {
  onnx::NodeProto& node = *graph_.add_node();
  node.set_op_type(op);
  node.set_name(fresh_name(name));
  node.add_output(node.name());
  for (const std::string& input : inputs) node.add_input(input);
  return node;
}

void GraphWriter::add_output(const std::string& name, DType dtype) {
  onnx::ValueInfoProto& output = *graph_.add_output();
  output.set_name(name);
  output.mutable_type()->mutable_tensor_type()->set_elem_type(to_proto(name, zeros(dtype, {0})).data_type());
}

void set_attribute(onnx::NodeProto& node, const std::string& name, const Shape& values) {
  onnx::AttributeProto& attribute = *node.add_attribute();
  attribute.set_name(name);
  attribute.set_type(onnx::AttributeProto::INTS);
  attribute.mutable_ints()->Add(values.begin(), values.end());
}

void set_attribute(onnx::NodeProto& node, const std::string& name, int64_t value) {
  onnx::AttributeProto& attribute = *node.add_attribute();
  attribute.set_name(name);
  attribute.set_type(onnx::AttributeProto::INT);
  attribute.set_i(value);
}

}  // namespace octavo::model
