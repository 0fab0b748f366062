// From normalised ONNX to primitives.
#pragma once

#include <set>

#include "ir/graph.h"
#include "lower/outline.h"

namespace octavo::lower {

/// A convolution or matrix product, as the report lists it.
struct Layer {
  std::string name, op;
  std::string output;  ///< the ONNX tensor, which unlike the name is unique
  DType precision = DType::Float32;
  ir::Dim multiply_adds;
  bool is_in_later_stage = false;  ///< so its size is unknown
};

struct Options {
  bool half = false;                        ///< products take FP16 operands
  std::set<std::string> fp32_tensors = {};  ///< but never these
};

/// A position among the nodes of one of a model's graphs.
struct Place {
  const onnx::GraphProto* graph;
  int node;

  auto operator<=>(const Place&) const = default;
};

/// A tensor that a stage starts from.
struct Given {
  std::string name;
  DType dtype;
  Shape shape;
  std::vector<bool> is_fixed;  ///< by axis; other sizes become symbols
};

/// Gives the values of one of those, on the host.
using Read = std::function<Tensor(int input)>;

/// One stage: the nodes from a place up to one that needs the value of a computed tensor, such as a shape or a
/// condition, or up to a Loop that is too long to unroll. Most models are one stage.
struct Lowered {
  ir::Graph graph;
  std::unordered_map<std::string, ir::ValueId> tensors;  ///< by ONNX name
  std::vector<Layer> layers;

  int end = 0;                       ///< the first node that it leaves out
  bool is_last = false;              ///< its outputs are the graph's
  std::vector<std::string> outputs;  ///< or else these, for later stages
  bool lacks_values = false;         ///< it would have gone further with a `read`
};

/// The result serves every shape and value that `Graph::match` accepts.
Lowered lower(const Outline& outline, Place first, const std::vector<Given>& inputs, const Read& read,
              const Options& options);

/// The model's first stage, as far as it goes without data. `shapes` has one for each input.
Lowered lower(const onnx::ModelProto& model, const std::vector<Shape>& shapes, const Options& options = {});

std::vector<Given> as_given(const std::vector<TensorInfo>& inputs, const std::vector<Shape>& shapes);

/// The value of a tensor for which `Outline::is_constant` holds.
Tensor constant_value(const Outline& outline, const std::string& name);

/// Checks a Loop's body against its inputs and outputs, and gives it.
const onnx::GraphProto& loop_body(const onnx::NodeProto& loop);

/// Takes the attributes `axis` and `counts`; see ir::Op::Extremes.
constexpr const char* kTallyOperator = "octavo.Tally";

/// Whether a model may use the operator.
bool is_supported(const std::string& op);
std::vector<std::string> lowered_operators();

}  // namespace octavo::lower
