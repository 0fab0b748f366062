// Reading ONNX files, and the conversions between their messages and our types.
#pragma once

#include <onnx/onnx_pb.h>

#include "base/files.h"
#include "base/tensor.h"

namespace onnx = octavo_onnx;

namespace octavo::model {

/// Reads a model and the external weight files beside it.
onnx::ModelProto read(const fs::path& path);
onnx::ModelProto parse(std::string_view bytes);
std::string serialize(const onnx::ModelProto& model);
/// Protobuf stops at 2 GiB.
bool is_too_large_for_one_file(const onnx::ModelProto& model);
onnx::ModelProto without_raw_weights(onnx::ModelProto model);
/// A model that is too large gets its weights in PATH.data.
void write(const fs::path& path, onnx::ModelProto model);

/// The version of ONNX's own operators; 0 if the model imports none.
int opset_of(const onnx::ModelProto& model);
bool is_standard_domain(const std::string& domain);

DType to_dtype(int onnx_type);
Tensor to_tensor(const onnx::TensorProto& proto);
onnx::TensorProto to_proto(const std::string& name, const Tensor& tensor);

/// The inputs that a caller gives: those without an initializer.
std::vector<TensorInfo> inputs_of(const onnx::ModelProto& model);
std::vector<TensorInfo> outputs_of(const onnx::ModelProto& model);
std::map<std::string, std::string> metadata_of(const onnx::ModelProto& model);

/// The node's name, or else its first output's.
const std::string& label_of(const onnx::NodeProto& node);
/// "node 'stem' (Conv)"
std::string describe(const onnx::NodeProto& node);

/// Its operator, with the domain in front if it has one.
std::string operator_of(const onnx::NodeProto& node);

/// Its outputs, less the optional ones that it leaves out.
std::vector<std::string> outputs_named(const onnx::NodeProto& node);

inline bool is_one_of(const onnx::NodeProto& node, std::initializer_list<std::string_view> types) {
  return std::ranges::count(types, node.op_type()) > 0;
}
/// Whether it is what reports call a layer.
inline bool is_product(const onnx::NodeProto& node) {
  return is_one_of(node, {"Conv", "ConvTranspose", "Gemm", "MatMul"});
}

/// How many leading inputs are data, for an operator that only moves values.
inline int moved_inputs(const onnx::NodeProto& node) { return node.op_type() == "Concat" ? node.input_size() : 1; }

/// Null if the node lacks it.
const onnx::AttributeProto* find_attribute(const onnx::NodeProto& node, std::string_view name);
int64_t int_attribute(const onnx::NodeProto& node, std::string_view name, int64_t otherwise);
double float_attribute(const onnx::NodeProto& node, std::string_view name, double otherwise);

/// Whether the model came with integer layers or Q/DQ.
bool is_quantized(const onnx::ModelProto& model);

}  // namespace octavo::model
