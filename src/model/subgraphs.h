// The graphs inside If, Loop and Scan.
#pragma once

#include <functional>

#include "model/model.h"

namespace octavo::model {

/// Calls `visitor` on the graph, and then on every graph nested in it.
void for_each_graph(onnx::GraphProto& graph, const std::function<void(onnx::GraphProto&)>& visitor);
void for_each_graph(const onnx::GraphProto& graph, const std::function<void(const onnx::GraphProto&)>& visitor);

/// Calls `visitor` on each place where the graph, or one nested in it, names a tensor.
void for_each_name(onnx::GraphProto& graph, const std::function<void(std::string&)>& visitor);

/// The tensors that a node reads: its inputs, and what its graphs take from outside.
std::vector<std::string> reads_of(const onnx::NodeProto& node);

/// Those whose values it reads, and not only their shapes.
std::vector<std::string> values_read_by(const onnx::NodeProto& node);

bool has_subgraph(const onnx::NodeProto& node);
const onnx::GraphProto& subgraph_of(const onnx::NodeProto& node, std::string_view attribute);

/// Renames the tensors of nested graphs where needed, so that no name is defined twice in the whole model.
void make_names_unique(onnx::GraphProto& graph);

}  // namespace octavo::model
