#include "model/functions.h"

#include <onnx/defs/schema.h>
#include <onnx/inliner/inliner.h>
#include <onnx/shape_inference/implementation.h>

#include <set>
#include <unordered_map>

#include "model/onnx_errors.h"
#include "model/spellings.h"
#include "model/subgraphs.h"

namespace octavo::model {
namespace {

// It stops at the limit, so calls that multiply cost no more than that.
class NodeCounter {
 public:
  explicit NodeCounter(const onnx::ModelProto& model) {
    for (const onnx::FunctionProto& function : model.functions())
      functions_[{function.domain(), function.name(), function.overload()}] = &function;
  }

  void count(const google::protobuf::RepeatedPtrField<onnx::NodeProto>& nodes, int depth) {
    if (depth > kMaxNesting)
      fail("its branches, loops and functions nest past the limit of {} levels; export it flatter", kMaxNesting);
    for (const onnx::NodeProto& node : nodes) {
      if (++nodes_ > kMaxNodes) fail("it is past the limit of {} nodes; export it in parts, or with loops", kMaxNodes);
      for (const onnx::AttributeProto& attribute : node.attribute()) {
        if (attribute.has_g()) count(attribute.g().node(), depth + 1);
      }
      const auto called = functions_.find({node.domain(), node.op_type(), node.overload()});
      if (called != functions_.end()) count(called->second->node(), depth + 1);
    }
  }

 private:
  std::map<std::array<std::string_view, 3>, const onnx::FunctionProto*> functions_;
  int64_t nodes_ = 0;
};

bool is_function(const onnx::OpSchema& schema) { return schema.HasFunction() || schema.HasContextDependentFunction(); }

std::unordered_map<std::string, onnx::TypeProto> inferred_types(onnx::ModelProto& model) {
  onnx::shape_inference::InferShapes(model);
  std::unordered_map<std::string, onnx::TypeProto> types = {{"", {}}};
  for_each_graph(std::as_const(model).graph(), [&](const onnx::GraphProto& graph) {
    for (const auto* values : {&graph.value_info(), &graph.input(), &graph.output()}) {
      for (const onnx::ValueInfoProto& value : *values) types.emplace(value.name(), value.type());
    }
    for (const onnx::TensorProto& tensor : graph.initializer()) {
      auto& type = *(types[tensor.name()] = {}).mutable_tensor_type();
      type.set_elem_type(tensor.data_type());
      type.mutable_shape();
      for (const int64_t size : tensor.dims()) type.mutable_shape()->add_dim()->set_dim_value(size);
    }
  });
  return types;
}

// Some definitions depend on the inputs' types, and the inliner would infer the whole model's anew for each such node.
// Given as the model's own functions, they need that only once.
void define_for_types(onnx::ModelProto& model,
                      const std::vector<std::pair<onnx::NodeProto*, const onnx::OpSchema*>>& calls) {
  const std::unordered_map<std::string, onnx::TypeProto> types = inferred_types(model);
  std::unordered_map<std::string, std::string> overloads;  // by definition
  for (const auto& [node, schema] : calls) {
    std::vector<onnx::TypeProto> given;
    for (const std::string& input : node->input()) {
      if (types.contains(input)) given.push_back(types.at(input));
    }
    onnx::FunctionProto function;
    if (count_of(given) < node->input_size() ||
        !schema->BuildContextDependentFunction(onnx::FunctionBodyBuildContextImpl(*node, given), function,
                                               opset_of(model)))
      continue;
    *function.mutable_opset_import() = model.opset_import();
    for (const auto& [name, attribute] : schema->attributes()) {
      if (attribute.default_value.has_type() && find_attribute(*node, name) == nullptr)
        *node->add_attribute() = attribute.default_value;
    }
    const auto [overload, is_new] = overloads.emplace(function.SerializeAsString(), std::to_string(overloads.size()));
    node->set_overload(overload->second);
    function.set_overload(overload->second);
    if (is_new) *model.add_functions() = std::move(function);
  }
}

}  // namespace

void check_size(const onnx::ModelProto& model) { NodeCounter(model).count(model.graph().node(), 0); }

void expand_own_functions(onnx::ModelProto& model) {
  call_onnx("cannot expand the model's functions",
            [&] { onnx::inliner::InlineLocalFunctions(model, /*convert_version=*/true); });
  model.clear_functions();
}

void expand_standard_functions(onnx::ModelProto& model, const IsSupported& is_supported) {
  std::set<onnx::inliner::FunctionId> expanded;
  for (std::size_t before = 0;; before = expanded.size()) {
    spell_out(*model.mutable_graph());
    std::vector<std::pair<onnx::NodeProto*, const onnx::OpSchema*>> typed_calls;
    for_each_graph(*model.mutable_graph(), [&](onnx::GraphProto& graph) {
      for (onnx::NodeProto& node : *graph.mutable_node()) {
        const auto* schema = onnx::OpSchemaRegistry::Schema(node.op_type(), opset_of(model), node.domain());
        if (is_known(node, is_supported) || schema == nullptr || !is_function(*schema)) continue;
        expanded.emplace(node.domain(), node.op_type());
        if (!schema->HasFunction() && !has_subgraph(node)) typed_calls.emplace_back(&node, schema);
      }
    });
    if (expanded.size() == before) return;
    const auto chosen = onnx::inliner::FunctionIdSet::Create({expanded.begin(), expanded.end()});
    call_onnx("cannot expand an operator into its definition", [&] {
      if (!typed_calls.empty()) define_for_types(model, typed_calls);
      onnx::inliner::InlineSelectedFunctions(model, *chosen, nullptr);
    });
  }
}

std::vector<std::string> standard_functions() {
  std::vector<std::string> names;
  for (const onnx::OpSchema& schema : onnx::OpSchemaRegistry::get_all_schemas()) {
    if (schema.domain().empty() && is_function(schema)) names.push_back(schema.Name());
  }
  return names;
}

}  // namespace octavo::model
