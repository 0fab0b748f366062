#pragma once

#include <unordered_map>
#include <unordered_set>

#include "model/model.h"

namespace octavo::model {

/// Appends nodes and initializers to a graph, under names that it does not use yet.
class GraphWriter {
 public:
  explicit GraphWriter(onnx::GraphProto& graph);

  std::string fresh_name(const std::string& wanted);
  std::string add_constant(const std::string& name, const Tensor& tensor);
  /// The node and its one output share a fresh name.
  onnx::NodeProto& add_node(const std::string& op, const std::string& name, const std::vector<std::string>& inputs);
  void add_output(const std::string& name, DType dtype);

 private:
  onnx::GraphProto& graph_;
  std::unordered_set<std::string> taken_;
  std::unordered_map<std::string, int> repeats_;
};

void set_attribute(onnx::NodeProto& node, const std::string& name, int64_t value);
void set_attribute(onnx::NodeProto& node, const std::string& name, const Shape& values);

}  // namespace octavo::model
