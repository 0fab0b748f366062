#pragma once

#include <unordered_map>

#include "model/model.h"

namespace octavo::lower {

inline bool is_random(const onnx::NodeProto& node) { return node.op_type().starts_with("Random"); }

/// What is known of a normalised model's tensors before any shape is. The model must outlive it.
class Outline {
 public:
  explicit Outline(const onnx::ModelProto& model);

  const onnx::GraphProto& outermost() const { return outermost_; }
  int opset() const { return opset_; }
  /// Null if the tensor is not one.
  const onnx::TensorProto* initializer(const std::string& name) const;
  /// The node that computes the tensor from initializers alone, or null.
  const onnx::NodeProto* constant_node(const std::string& name) const;
  bool is_constant(const std::string& name) const {
    return initializers_.contains(name) || constant_nodes_.contains(name);
  }

  /// Whether the tensor is an output of the graph, or is read by its nodes from `first` on.
  bool is_needed(const onnx::GraphProto& graph, int first, const std::string& name) const;

  /// Whether a Loop's body always asks to go on.
  bool never_breaks(const onnx::GraphProto& body) const;

 private:
  void add(const onnx::GraphProto& graph);

  const onnx::GraphProto& outermost_;
  int opset_;
  std::unordered_map<std::string, const onnx::TensorProto*> initializers_;
  std::unordered_map<std::string, const onnx::NodeProto*> constant_nodes_;
  std::unordered_map<const onnx::GraphProto*, std::unordered_map<std::string, int>> last_readers_;
};

}  // namespace octavo::lower
