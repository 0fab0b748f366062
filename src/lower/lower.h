// From normalised ONNX to primitives.
#pragma once

#include <unordered_map>

#include "ir/graph.h"
#include "model/model.h"

namespace octavo::lower {

/// A convolution or matrix product, as the report lists it.
struct Layer {
  std::string name, op;
  std::string output;  ///< the ONNX tensor, which unlike the name is unique
  bool int8 = false;
  ir::Dim multiply_adds;
};

struct Lowered {
  ir::Graph graph;
  std::unordered_map<std::string, ir::ValueId> tensors;  ///< by ONNX name
  std::vector<Layer> layers;
};

/// `sample_shapes` has one shape per input. The result serves every shape that `Graph::match` accepts.
Lowered lower(const onnx::ModelProto& model, const std::vector<Shape>& sample_shapes);

/// Takes the attributes `axis` and `counts`; see ir::Op::Extremes.
constexpr const char* kTallyOperator = "octavo.Tally";

/// Whether a model may use the operator.
bool is_supported(const std::string& op);

}  // namespace octavo::lower
