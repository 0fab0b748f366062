#include "model/normalise.h"

#include <onnx/checker.h>
#include <onnx/defs/schema.h>
#include <onnx/version_converter/convert.h>

#include <unordered_set>

#include "model/functions.h"
#include "model/half_floats.h"
#include "model/onnx_errors.h"
#include "model/order.h"
#include "model/spellings.h"
#include "model/subgraphs.h"

namespace octavo::model {
namespace {

// Operators that are gone once the opset is raised and the constants are settled.
constexpr std::array<std::string_view, 3> kConverted = {"Constant", "Scatter", "Upsample"};

void for_each_node(const onnx::ModelProto& model, const std::function<void(const onnx::NodeProto&)>& visitor) {
  for_each_graph(model.graph(), [&](const onnx::GraphProto& graph) { std::ranges::for_each(graph.node(), visitor); });
}

void check_opset(const onnx::ModelProto& model) {
  const int newest = onnx::OpSchemaRegistry::DomainToVersionRange::Instance().Map().at("").second;
  if (opset_of(model) > newest) {
    fail("the model uses opset {}; export it with opset {} or older", opset_of(model), newest);
  }
}

// Node by node: the whole-model checker also refuses harmless things, such as an output without a shape.
void check_nodes(const onnx::ModelProto& model) {
  onnx::checker::CheckerContext context;
  context.set_ir_version(static_cast<int>(model.ir_version()));
  context.set_opset_imports({{"", opset_of(model)}});
  for_each_node(model, [&](const onnx::NodeProto& node) {
    const auto* schema = onnx::OpSchemaRegistry::Schema(node.op_type(), opset_of(model));
    // An operator that is newer than the model's opset is still lowered.
    const bool is_early = schema == nullptr;
    if (is_early) schema = onnx::OpSchemaRegistry::Schema(node.op_type());
    if (!node.domain().empty() || schema == nullptr || schema->Deprecated()) return;
    call_onnx(describe(node) + " is invalid", [&] {
      has_subgraph(node) || is_early ? schema->Verify(node) : onnx::checker::check_node(node, context, {});
    });
  });
}

// Also drops the inputs that have an initializer, which old exporters list.
void settle_constants(onnx::GraphProto& graph, onnx::GraphProto& outermost) {
  erase_where(*graph.mutable_node(), [&](onnx::NodeProto& node) {
    if (node.op_type() != "Constant" || !node.domain().empty() || node.attribute_size() != 1) return false;
    onnx::AttributeProto& value = *node.mutable_attribute(0);
    Tensor tensor;
    switch (value.type()) {
      case onnx::AttributeProto::FLOAT: tensor = make_tensor(DType::Float32, {}, std::array{value.f()}); break;
      case onnx::AttributeProto::INT: tensor = make_tensor(DType::Int64, {}, std::array{value.i()}); break;
      case onnx::AttributeProto::FLOATS:
        tensor = make_tensor(DType::Float32, {value.floats_size()}, value.floats());
        break;
      case onnx::AttributeProto::INTS: tensor = make_tensor(DType::Int64, {value.ints_size()}, value.ints()); break;
      case onnx::AttributeProto::TENSOR: break;
      default: return false;
    }
    onnx::TensorProto& initializer = *graph.add_initializer();
    initializer = value.has_t() ? std::move(*value.mutable_t()) : to_proto("", tensor);
    initializer.set_name(node.output(0));
    return true;
  });
  std::unordered_set<std::string> weights;
  for (const auto& tensor : graph.initializer()) weights.insert(tensor.name());
  erase_where(*graph.mutable_input(), [&](const auto& input) { return weights.contains(input.name()); });
  if (&graph == &outermost) return;
  for (onnx::TensorProto& tensor : *graph.mutable_initializer()) *outermost.add_initializer() = std::move(tensor);
  graph.clear_initializer();
}

void refuse_unsupported(const onnx::ModelProto& model, const IsSupported& is_supported) {
  std::map<std::string, std::vector<std::string>> nodes_by_operator;
  for_each_node(model, [&](const onnx::NodeProto& node) {
    if (is_known(node, is_supported) || has_spelling(node)) return;
    nodes_by_operator[operator_of(node)].push_back(label_of(node));
  });
  std::vector<std::string> parts;
  for (const auto& [name, nodes] : nodes_by_operator) {
    const std::string others = nodes.size() > 1 ? fmt::format(" and {} more", nodes.size() - 1) : "";
    parts.push_back(fmt::format("{} (node '{}'{})", name, nodes[0], others));
  }
  if (parts.empty()) return;
  fail("unsupported operators: {}; export the model without them (docs/operators.md lists those that run)",
       fmt::join(parts, ", "));
}

void raise_opset(onnx::ModelProto& model, const IsSupported& is_supported) {
  // The converter would stop at the first operator that ONNX does not define.
  bool has_unknown = false;
  for_each_node(model, [&](const onnx::NodeProto& node) {
    has_unknown |= !node.domain().empty() || onnx::OpSchemaRegistry::Schema(node.op_type(), opset_of(model)) == nullptr;
  });
  const auto converts = [&](const auto& op) { return std::ranges::count(kConverted, op) > 0 || is_supported(op); };
  if (has_unknown) refuse_unsupported(model, converts);
  call_onnx(fmt::format("cannot raise the model from opset {}; export it with opset {} or newer", opset_of(model),
                        kOldestOpset),
            [&] { model = onnx::version_conversion::ConvertVersion(model, kOldestOpset); });
}

void use_one_standard_domain(onnx::ModelProto& model) {
  for (auto& opset : *model.mutable_opset_import()) {
    if (is_standard_domain(opset.domain())) opset.set_domain("");
  }
  for_each_graph(*model.mutable_graph(), [](onnx::GraphProto& graph) {
    for (onnx::NodeProto& node : *graph.mutable_node()) {
      if (is_standard_domain(node.domain())) node.clear_domain();
    }
  });
}

// Exporters' notes can hold paths and source lines of the user's machine, and inferred shapes go stale.
void drop_notes(onnx::GraphProto& graph) {
  graph.clear_value_info();
  graph.clear_metadata_props();
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    node.clear_doc_string();
    node.clear_metadata_props();
  }
}

}  // namespace

std::vector<std::string> expanded_operators() {
  std::vector<std::string> names = spelt_operators();
  std::ranges::move(standard_functions(), std::back_inserter(names));
  names.insert(names.end(), kConverted.begin(), kConverted.end());
  return names;
}

void check_normalised(onnx::ModelProto& model, const IsSupported& is_supported) {
  check_opset(model);
  check_size(model);
  make_names_unique(*model.mutable_graph());
  sort_nodes(*model.mutable_graph());
  for_each_node(model, [&](const onnx::NodeProto& node) {
    if (opset_of(model) < kOldestOpset || !is_known(node, is_supported))
      fail("{} cannot be in an engine", describe(node));
  });
  check_nodes(model);
}

onnx::ModelProto normalise(onnx::ModelProto model, const IsSupported& is_supported) {
  if (model.graph().output().empty()) fail("the model has no outputs");
  check_opset(model);
  check_size(model);
  use_one_standard_domain(model);
  make_names_unique(*model.mutable_graph());
  sort_nodes(*model.mutable_graph());
  if (model.functions_size() > 0) expand_own_functions(model);
  check_nodes(model);
  if (opset_of(model) < kOldestOpset) raise_opset(model, is_supported);
  expand_standard_functions(model, is_supported);
  constexpr int64_t kIrVersionOfOldestOpset = 7;
  model.set_ir_version(std::max(model.ir_version(), kIrVersionOfOldestOpset));

  onnx::GraphProto& graph = *model.mutable_graph();
  make_names_unique(graph);
  sort_nodes(graph);
  for_each_graph(graph, [&](onnx::GraphProto& each) { settle_constants(each, graph); });
  remove_unused(graph);
  refuse_unsupported(model, is_supported);
  widen_half_floats(graph);
  for_each_graph(graph, drop_notes);
  return model;
}

}  // namespace octavo::model
