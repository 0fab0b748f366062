#include "model/normalise.h"

#include <onnx/checker.h>
#include <onnx/defs/schema.h>
#include <onnx/inliner/inliner.h>
#include <onnx/version_converter/convert.h>

#include <queue>
#include <set>
#include <unordered_map>
#include <unordered_set>

namespace octavo::model {
namespace {

using IsSupported = std::function<bool(const std::string&)>;

// ONNX's library throws standard exceptions with messages of several lines.
template <class Work>
void call_onnx(std::string_view doing, const Work& work) {
  try {
    work();
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    const std::string_view message = error.what();
    fail("{}: {}", doing, message.substr(0, message.find('\n')));
  }
}

template <class Field, class Test>
void erase_where(Field& field, const Test& test) {
  Field kept;
  for (auto& item : field) {
    if (!test(item)) *kept.Add() = std::move(item);
  }
  field.Swap(&kept);
}

// Keeps the file's order wherever that is valid.
void sort_nodes(onnx::GraphProto& graph) {
  constexpr int kGiven = -1;
  std::unordered_map<std::string, int> producer = {{"", kGiven}};
  for (const auto& input : graph.input()) producer[input.name()] = kGiven;
  for (const auto& tensor : graph.initializer()) producer[tensor.name()] = kGiven;
  for (int i = 0; i < graph.node_size(); ++i) {
    for (const std::string& name : graph.node(i).output()) {
      if (!producer.emplace(name, i).second && !name.empty()) fail("the tensor '{}' is defined twice", name);
    }
  }
  for (const auto& output : graph.output()) {
    if (!producer.contains(output.name()) || output.name().empty())
      fail("nothing computes the output '{}'", output.name());
  }

  std::vector<int> waiting(graph.node_size());
  std::vector<std::vector<int>> readers(graph.node_size());
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (int i = 0; i < graph.node_size(); ++i) {
    for (const std::string& name : graph.node(i).input()) {
      const auto found = producer.find(name);
      if (found == producer.end()) fail("{} reads '{}', which nothing computes", describe(graph.node(i)), name);
      if (found->second == kGiven) continue;
      readers[found->second].push_back(i);
      ++waiting[i];
    }
    if (waiting[i] == 0) ready.push(i);
  }
  google::protobuf::RepeatedPtrField<onnx::NodeProto> sorted;
  while (!ready.empty()) {
    const int next = ready.top();
    ready.pop();
    *sorted.Add() = std::move(*graph.mutable_node(next));
    for (const int reader : readers[next]) {
      if (--waiting[reader] == 0) ready.push(reader);
    }
  }
  for (int i = 0; i < graph.node_size(); ++i) {
    if (waiting[i] > 0) fail("{} depends on a cycle of nodes", describe(graph.node(i)));
  }
  graph.mutable_node()->Swap(&sorted);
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
  for (const onnx::NodeProto& node : model.graph().node()) {
    const auto* schema = onnx::OpSchemaRegistry::Schema(node.op_type(), opset_of(model));
    const bool has_subgraph = std::ranges::any_of(node.attribute(), &onnx::AttributeProto::has_g);
    if (!node.domain().empty() || schema == nullptr || schema->Deprecated() || has_subgraph) continue;
    call_onnx(describe(node) + " is invalid", [&] { onnx::checker::check_node(node, context, {}); });
  }
}

// Also drops the inputs that have an initializer, which old exporters list.
void settle_constants(onnx::ModelProto& model) {
  onnx::GraphProto& graph = *model.mutable_graph();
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
  constexpr int64_t kIrVersionOfOldestOpset = 7;
  model.set_ir_version(std::max(model.ir_version(), kIrVersionOfOldestOpset));
}

bool is_known(const onnx::NodeProto& node, const IsSupported& is_supported) {
  return node.domain().empty() && is_supported(node.op_type());
}

void expand_standard_functions(onnx::ModelProto& model, const IsSupported& is_supported) {
  std::set<onnx::inliner::FunctionId> expanded;
  for (bool more = true; more;) {
    more = false;
    for (const onnx::NodeProto& node : model.graph().node()) {
      if (is_known(node, is_supported)) continue;
      const auto* schema = onnx::OpSchemaRegistry::Schema(node.op_type(), opset_of(model), node.domain());
      if (schema == nullptr || !(schema->HasFunction() || schema->HasContextDependentFunction())) continue;
      more |= expanded.emplace("", node.op_type()).second;
    }
    if (!more) break;
    const auto chosen = onnx::inliner::FunctionIdSet::Create({expanded.begin(), expanded.end()});
    call_onnx("cannot expand an operator into its definition",
              [&] { onnx::inliner::InlineSelectedFunctions(model, *chosen, nullptr); });
  }
}

void refuse_unsupported(const onnx::GraphProto& graph, const IsSupported& is_supported) {
  std::map<std::string, std::vector<std::string>> nodes_by_operator;
  for (const onnx::NodeProto& node : graph.node()) {
    if (is_known(node, is_supported)) continue;
    const std::string name = node.domain().empty() ? node.op_type() : node.domain() + "." + node.op_type();
    nodes_by_operator[name].push_back(label_of(node));
  }
  std::vector<std::string> parts;
  for (const auto& [name, nodes] : nodes_by_operator) {
    const std::string others = nodes.size() > 1 ? fmt::format(" and {} more", nodes.size() - 1) : "";
    parts.push_back(fmt::format("{} (node '{}'{})", name, nodes[0], others));
  }
  if (parts.empty()) return;
  fail("unsupported operators: {}; export the model without them (docs/operators.md lists those that run)",
       fmt::join(parts, ", "));
}

}  // namespace

void remove_unused(onnx::GraphProto& graph) {
  std::unordered_set<std::string> needed;
  for (const auto& output : graph.output()) needed.insert(output.name());
  const auto is_needed = [&](const onnx::NodeProto& node) {
    return std::ranges::any_of(node.output(), [&](const auto& name) { return !name.empty() && needed.contains(name); });
  };
  std::for_each(graph.node().rbegin(), graph.node().rend(), [&](const onnx::NodeProto& node) {
    if (is_needed(node)) needed.insert(node.input().begin(), node.input().end());
  });
  erase_where(*graph.mutable_node(), std::not_fn(is_needed));
  erase_where(*graph.mutable_initializer(), [&](const auto& tensor) { return !needed.contains(tensor.name()); });
}

onnx::ModelProto normalise(onnx::ModelProto model, const IsSupported& is_supported) {
  if (model.graph().output().empty()) fail("the model has no outputs");
  check_opset(model);
  for (auto& opset : *model.mutable_opset_import()) {
    if (is_standard_domain(opset.domain())) opset.set_domain("");
  }
  for (onnx::NodeProto& node : *model.mutable_graph()->mutable_node()) {
    if (is_standard_domain(node.domain())) node.clear_domain();
  }
  sort_nodes(*model.mutable_graph());
  if (model.functions_size() > 0) {
    call_onnx("cannot expand the model's functions", [&] {
      onnx::checker::check_function_call_cycles(model);
      onnx::inliner::InlineLocalFunctions(model, /*convert_version=*/true);
    });
  }
  check_nodes(model);
  if (opset_of(model) < kOldestOpset) {
    // The converter would stop at the first operator that ONNX does not define.
    const bool has_unknown = std::ranges::any_of(model.graph().node(), [&](const onnx::NodeProto& node) {
      return !node.domain().empty() || onnx::OpSchemaRegistry::Schema(node.op_type(), opset_of(model)) == nullptr;
    });
    if (has_unknown)
      refuse_unsupported(model.graph(),
                         [&](const auto& op) { return op == "Constant" || op == "Upsample" || is_supported(op); });
    call_onnx(fmt::format("cannot raise the model from opset {}; export it with opset {} or newer", opset_of(model),
                          kOldestOpset),
              [&] { model = onnx::version_conversion::ConvertVersion(model, kOldestOpset); });
  }
  expand_standard_functions(model, is_supported);
  settle_constants(model);
  remove_unused(*model.mutable_graph());
  refuse_unsupported(model.graph(), is_supported);

  // Exporters' notes can hold paths and source lines of the user's machine, and inferred shapes go stale.
  model.mutable_graph()->clear_value_info();
  model.mutable_graph()->clear_metadata_props();
  for (onnx::NodeProto& node : *model.mutable_graph()->mutable_node()) {
    node.clear_doc_string();
    node.clear_metadata_props();
  }
  return model;
}

}  // namespace octavo::model
