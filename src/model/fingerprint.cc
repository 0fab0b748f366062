#include "model/fingerprint.h"

#include <set>

#include "base/hash.h"

namespace octavo::model {
namespace {

// One line per fact, sorted, so that the order of nodes and weights in the file does not count.
struct Facts {
  std::multiset<std::string> graph, weights;

  void add_tensor(const std::string& name, const onnx::TensorProto& tensor) {
    graph.insert(fmt::format("tensor {} {} [{}]", name, tensor.data_type(), fmt::join(tensor.dims(), ",")));
    const std::string data = tensor.has_raw_data() ? digest(tensor.raw_data()) : digest(bytes_of(to_tensor(tensor)));
    weights.insert(fmt::format("{} {}", name, data));
  }

  void add_graph(const onnx::GraphProto& proto) {
    for (const onnx::TensorProto& tensor : proto.initializer()) add_tensor(tensor.name(), tensor);
    for (const onnx::NodeProto& node : proto.node()) add_node(node);
  }

  void add_node(const onnx::NodeProto& node) {
    const std::string outputs = fmt::format("{}", fmt::join(node.output(), ","));
    graph.insert(fmt::format("node {} {} {}", outputs, node.op_type(), fmt::join(node.input(), ",")));
    for (const onnx::AttributeProto& attribute : node.attribute()) {
      if (attribute.has_g()) add_graph(attribute.g());
      if (attribute.has_t()) {
        add_tensor(outputs, attribute.t());
        continue;
      }
      graph.insert(fmt::format("attribute {} {} {} {:a} {} [{}] [{:a}]", outputs, attribute.name(), attribute.i(),
                               attribute.f(), attribute.s(), fmt::join(attribute.ints(), ","),
                               fmt::join(attribute.floats(), ",")));
    }
  }
};

std::string digest_lines(const std::multiset<std::string>& lines) {
  return digest(fmt::format("{}", fmt::join(lines, "\n")));
}

}  // namespace

Fingerprint fingerprint_of(const onnx::ModelProto& model) {
  Facts facts;
  facts.add_graph(model.graph());
  for (const onnx::FunctionProto& function : model.functions()) {
    for (const onnx::NodeProto& node : function.node()) facts.add_node(node);
  }
  return {digest_lines(facts.graph), digest_lines(facts.weights)};
}

}  // namespace octavo::model
