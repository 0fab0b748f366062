#include "lower/lower.h"

#include "lower/node.h"

namespace octavo::lower {
namespace {

const Operators& operators() {
  static const Operators table = [] {
    Operators all;
    for (const auto add : {add_elementwise, add_shapes, add_movement, add_resize, add_reductions, add_pooling,
                           add_products, add_quantization}) {
      add(all);
    }
    return all;
  }();
  return table;
}

// The steps that the first `count` inputs share, if an operator that only moves data can work in them.
std::optional<Quantization> shared_steps(const Node& node, int count) {
  const Quantization* first = count > 0 ? node->quantization_of(node[0]) : nullptr;
  if (first == nullptr || !first->is_per_tensor() || !(first->scales[0] > 0)) return std::nullopt;
  for (int i = 1; i < count; ++i) {
    const Quantization* other = node->quantization_of(node[i]);
    if (other == nullptr || !other->same_steps(*first)) return std::nullopt;
  }
  return *first;
}

Outputs lower_node(const onnx::NodeProto& proto, Builder& builder, Lowered& lowered) {
  std::vector<std::optional<Ref>> inputs;
  for (const std::string& name : proto.input()) {
    if (!name.empty() && !lowered.tensors.contains(name))
      fail("it reads '{}', an output that octavo does not compute", name);
    inputs.push_back(name.empty() ? std::nullopt : std::optional(Ref(builder.graph(), lowered.tensors.at(name))));
  }
  if (!operators().contains(proto.op_type())) fail("this release does not support that operator");
  const Operator& op = operators().at(proto.op_type());
  const Node node(proto, builder, inputs, lowered.layers);
  const int moved = op.moved_inputs ? op.moved_inputs(node) : 0;
  std::optional<Quantization> steps = shared_steps(node, moved);
  if (!steps) return op.lower(node);

  for (int i = 0; i < moved; ++i) inputs[i] = builder.quantization_of(node[i])->source;
  Outputs outputs = op.lower(Node(proto, builder, inputs, lowered.layers));
  for (Ref& output : outputs) {
    steps->source = output;
    output = builder.dequantize(*steps);
  }
  return outputs;
}

}  // namespace

bool is_supported(const std::string& op) { return operators().contains(op) && op != kTallyOperator; }

Lowered lower(const onnx::ModelProto& model, const std::vector<Shape>& sample_shapes) {
  Builder builder;
  Lowered lowered;
  int symbols = 0;
  for (const TensorInfo& input : model::inputs_of(model)) {
    const Shape& sample = sample_shapes.at(builder.graph().inputs.size());
    Dims shape;
    for (int axis = 0; axis < count_of(sample); ++axis) {
      const bool dynamic = input.any_rank || input.shape[axis] < 0;
      shape.push_back(dynamic ? Dim::symbol(symbols++, sample[axis]) : sample[axis]);
    }
    builder.set_name(input.name);
    builder.graph().inputs.push_back(lowered.tensors[input.name] = builder.add({{}, input.dtype, shape, Input{}}).id());
  }
  for (const onnx::TensorProto& tensor : model.graph().initializer()) {
    builder.set_name(tensor.name());
    lowered.tensors[tensor.name()] = builder.add_constant(model::to_tensor(tensor)).id();
  }
  for (const onnx::NodeProto& node : model.graph().node()) {
    builder.set_name(model::label_of(node));
    const Outputs outputs = within(model::describe(node), [&] { return lower_node(node, builder, lowered); });
    for (int i = 0; i < std::min(node.output_size(), count_of(outputs)); ++i)
      lowered.tensors[node.output(i)] = outputs[i].id();
  }
  for (const TensorInfo& output : model::outputs_of(model)) {
    const auto found = lowered.tensors.find(output.name);
    if (found == lowered.tensors.end())
      fail("octavo does not compute the output '{}'; export the model without it", output.name);
    if (const DType dtype = builder.graph()[found->second].dtype; dtype != output.dtype) {
      fail("the output '{}' is declared as {} but computed as {}", output.name, name_of(output.dtype), name_of(dtype));
    }
    builder.graph().outputs.push_back(found->second);
  }
  lowered.graph = std::move(builder.graph());
  return lowered;
}

}  // namespace octavo::lower
