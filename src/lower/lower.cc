#include "lower/lower.h"

#include "lower/node.h"
#include "model/subgraphs.h"

namespace octavo::lower {
namespace {

const Operators& operators() {
  static const Operators table = [] {
    Operators all;
    for (const auto add : {add_elementwise, add_shapes, add_movement, add_resize, add_reductions, add_pooling,
                           add_convolutions, add_products, add_einsum, add_quantization, add_gathers, add_scatters,
                           add_selection, add_sampling, add_signals, add_sequences, add_control_flow}) {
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

class StageLowering final : public Stage {
 public:
  StageLowering(const Outline& outline, const Read& read, const Options& options)
      : Stage(outline, read, options.half), options_(options) {}

  Lowered run(Place first, const std::vector<Given>& inputs) {
    for (const Given& input : inputs) bind(input.name, builder.add_input(input));
    const onnx::GraphProto& graph = *first.graph;
    Lowered result;
    std::size_t whole_layers = 0;
    try {
      for (result.end = first.node; result.end < graph.node_size(); ++result.end, whole_layers = layers.size())
        lower_unless_constant(graph.node(result.end));
      result.is_last = true;
      for (const auto& output : graph.output()) result.outputs.push_back(output.name());
    } catch (const NeedsValue& need) {
      layers.resize(whole_layers);
      result.lacks_values = need.lacks_values;
      result.outputs = needed_later(first, result.end);
    }
    for (const std::string& name : result.outputs) {
      const Ref output = find(name);
      if (builder.sequence_of(output) != nullptr)
        fail("the sequence '{}' must outlast a size or loop that depends on data; export the model with tensors there",
             name);
      builder.graph().outputs.push_back(output.id());
    }
    result.graph = std::move(builder.graph());
    result.tensors = std::move(tensors);
    result.layers = std::move(layers);
    return result;
  }

  Ref find(const std::string& name) override {
    if (tensors.contains(name)) return {builder.graph(), tensors.at(name)};
    if (const onnx::NodeProto* node = outline.constant_node(name)) lower_constant(*node);
    if (const onnx::TensorProto* tensor = outline.initializer(name))
      bind(name, builder.add_constant(model::to_tensor(*tensor)));
    if (!tensors.contains(name)) fail("octavo does not compute '{}'; export the model without it", name);
    return {builder.graph(), tensors.at(name)};
  }

  std::vector<Ref> lower_graph(const onnx::GraphProto& graph, const std::vector<Ref>& inputs) override {
    if (graph.input_size() != count_of(inputs))
      fail("its graph takes {} inputs, not {}", graph.input_size(), inputs.size());
    for (int i = 0; i < count_of(inputs); ++i) bind(graph.input(i).name(), inputs[i]);
    for (const onnx::NodeProto& node : graph.node()) lower_unless_constant(node);
    std::vector<Ref> outputs;
    for (const auto& output : graph.output()) outputs.push_back(find(output.name()));
    return outputs;
  }

 private:
  void bind(const std::string& name, const Ref& value) {
    tensors[name] = value.id();
    if (options_.fp32_tensors.contains(name)) builder.graph()[value.id()].needs_fp32 = true;
  }

  // Constants are lowered by whichever stage reads them.
  void lower_unless_constant(const onnx::NodeProto& node) {
    if (std::ranges::none_of(node.output(), [&](const auto& name) { return outline.is_constant(name); }))
      lower_node(node);
  }

  // With the constants that it reads, and without recursion, since their chain may be as long as the model.
  void lower_constant(const onnx::NodeProto& last) {
    for (std::vector waiting = {std::pair(&last, 0)}; !waiting.empty();) {
      auto& [node, next] = waiting.back();
      if (next < node->input_size()) {
        const std::string& name = node->input(next++);
        if (outline.constant_node(name) != nullptr && !tensors.contains(name))
          waiting.emplace_back(outline.constant_node(name), 0);
        continue;
      }
      try {
        lower_node(*node);
      } catch (const NeedsValue&) {
        fail("{}: it takes sizes from a constant that is too long or costly to compute; fold it before export",
             model::describe(*node));
      }
      waiting.pop_back();
    }
  }

  void lower_node(const onnx::NodeProto& node) {
    std::vector<std::optional<Ref>> inputs;
    for (const std::string& name : node.input())
      inputs.push_back(name.empty() ? std::nullopt : std::optional(find(name)));
    builder.set_name(model::label_of(node));
    const ValueId first = count_of(builder.graph().values);
    const Outputs outputs = within(model::describe(node), [&] { return apply_operator(node, inputs); });
    for (int i = 0; i < std::min(node.output_size(), count_of(outputs)); ++i) bind(node.output(i), outputs[i]);
    for (ValueId id = first; id < count_of(builder.graph().values) && !model::has_subgraph(node); ++id) {
      Value& value = builder.graph()[id];
      value.needs_fp32 |= options_.fp32_tensors.contains(node.output(0));
      if (value.is<Conv>() && value.as<Conv>()->is_half() && !layers.empty() && layers.back().output == node.output(0))
        layers.back().precision = DType::Float16;
    }
  }

  Outputs apply_operator(const onnx::NodeProto& proto, std::vector<std::optional<Ref>> inputs) {
    if (!operators().contains(proto.op_type())) fail("this release does not support that operator");
    const Operator& op = operators().at(proto.op_type());
    const Node node(proto, *this, inputs);
    const int moved = op.moved_inputs ? op.moved_inputs(node) : 0;
    std::optional<Quantization> steps = shared_steps(node, moved);
    if (!steps) return op.lower(node);

    for (int i = 0; i < moved; ++i) inputs[i] = builder.quantization_of(node[i])->source;
    Outputs outputs = op.lower(Node(proto, *this, inputs));
    for (Ref& output : outputs) {
      steps->source = output;
      output = builder.dequantize(*steps);
    }
    return outputs;
  }

  std::vector<std::string> needed_later(Place first, int end) const {
    std::vector<std::string> names;
    for (int i = first.node; i < end; ++i) {
      std::ranges::copy_if(first.graph->node(i).output(), std::back_inserter(names), [&](const std::string& name) {
        return !outline.is_constant(name) && outline.is_needed(*first.graph, end, name);
      });
    }
    for (int i = 0; tensors.contains(checkpoint_name(first.graph->node(end), i)); ++i)
      names.push_back(checkpoint_name(first.graph->node(end), i));
    return names;
  }

  const Options& options_;
};

void add_later_layers(const onnx::NodeProto& node, std::vector<Layer>& layers) {
  if (model::is_product(node))
    layers.push_back({model::label_of(node), node.op_type(), node.output(0), DType::Float32, 0, true});
  for (const onnx::AttributeProto& attribute : node.attribute()) {
    for (const onnx::NodeProto& inner : attribute.g().node()) add_later_layers(inner, layers);
  }
}

}  // namespace

bool is_supported(const std::string& op) { return operators().contains(op) && op != kTallyOperator; }

std::vector<std::string> lowered_operators() {
  std::vector<std::string> names;
  for (const auto& [name, op] : operators()) {
    if (is_supported(name)) names.push_back(name);
  }
  return names;
}

Tensor constant_value(const Outline& outline, const std::string& name) {
  const Options options;
  StageLowering stage(outline, {}, options);
  const Ref value = stage.find(name);
  const std::optional<Tensor> tensor = stage.builder.constant(value);
  if (!tensor || stage.builder.sequence_of(value) != nullptr)
    fail("it carries the sequence '{}' through trips that depend on data; export the model with tensors there", name);
  return *tensor;
}

std::vector<Given> as_given(const std::vector<TensorInfo>& inputs, const std::vector<Shape>& shapes) {
  std::vector<Given> given;
  for (const TensorInfo& info : inputs) {
    const Shape& shape = shapes.at(given.size());
    given.push_back({info.name, info.dtype, shape, std::vector<bool>(shape.size())});
    for (std::size_t axis = 0; axis < std::min(shape.size(), info.shape.size()); ++axis)
      given.back().is_fixed[axis] = info.shape[axis] >= 0;
  }
  return given;
}

Lowered lower(const Outline& outline, Place first, const std::vector<Given>& inputs, const Read& read,
              const Options& options) {
  Lowered lowered = StageLowering(outline, read, options).run(first, inputs);
  if (first.graph != &outline.outermost() || !lowered.is_last) return lowered;
  for (int i = 0; i < first.graph->output_size(); ++i) {
    const onnx::ValueInfoProto& output = first.graph->output(i);
    const DType declared = model::to_dtype(output.type().tensor_type().elem_type()),
                computed = lowered.graph[lowered.graph.outputs[i]].dtype;
    if (declared != computed)
      fail("the output '{}' is declared as {} but computed as {}", output.name(), name_of(declared), name_of(computed));
  }
  return lowered;
}

Lowered lower(const onnx::ModelProto& model, const std::vector<Shape>& shapes, const Options& options) {
  Lowered lowered = lower(Outline(model), {&model.graph(), 0}, as_given(model::inputs_of(model), shapes), {}, options);
  for (int i = lowered.end; i < model.graph().node_size(); ++i) add_later_layers(model.graph().node(i), lowered.layers);
  return lowered;
}

}  // namespace octavo::lower
