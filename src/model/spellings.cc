#include "model/spellings.h"

#include <onnx/defs/parser.h>

#include <unordered_map>

#include "model/graph_writer.h"
#include "model/subgraphs.h"

namespace octavo::model {
namespace {

using Nodes = google::protobuf::RepeatedPtrField<onnx::NodeProto>;

const Spellings& spellings() {
  static const Spellings kTable = [] {
    Spellings all;
    add_recurrent_layers(all);
    add_quantized_operators(all);
    return all;
  }();
  return kTable;
}

const Spelling* find_spelling(const onnx::NodeProto& node) {
  const auto found = spellings().find(operator_of(node));
  return found == spellings().end() ? nullptr : &found->second;
}

// Scan's spelling has a Loop whose body lacks the original's nodes, and outputs. It calls their inputs IN0, IN1, ...
void adopt_body(onnx::GraphProto& spelt, const onnx::GraphProto& original) {
  const auto loop = std::ranges::find(*spelt.mutable_node(), "Loop", &onnx::NodeProto::op_type);
  onnx::GraphProto& body = *loop->mutable_attribute(0)->mutable_g();
  body.mutable_initializer()->MergeFrom(original.initializer());
  body.mutable_node()->MergeFrom(original.node());
  for (int i = 0; i < original.output_size(); ++i) *body.mutable_output(1 + i) = original.output(i);
}

void adopt_attributes(onnx::NodeProto& node, const onnx::NodeProto& original) {
  if (find_attribute(node, "like_original") == nullptr) return;
  node.clear_attribute();
  for (const onnx::AttributeProto& attribute : original.attribute()) {
    if (attribute.name() != "channels_last" && attribute.name() != "opset") *node.add_attribute() = attribute;
  }
}

Nodes spelt(const onnx::NodeProto& node, const Spelling& spelling, GraphWriter& writer) {
  onnx::GraphProto graph;
  const std::string text = "{" + spelling(node) + "}";
  if (!onnx::OnnxParser::Parse(*graph.mutable_node(), text).IsOK())
    fail("it lacks an input or attribute, or has one that is not valid");

  std::unordered_map<std::string, std::string> names = {{"", ""}};
  constexpr int kMostInputs = 16;  // that a spelling names without asking whether they are there
  for (int i = 0; i < std::max(node.input_size(), kMostInputs); ++i)
    names[fmt::format("X{}", i)] = has_input(node, i) ? node.input(i) : "";
  for (int i = 0; i < node.output_size(); ++i) {
    if (!node.output(i).empty()) names[fmt::format("Y{}", i)] = node.output(i);
  }
  const onnx::GraphProto* body = node.op_type() == "Scan" ? &subgraph_of(node, "body") : nullptr;
  for (int i = 0; body != nullptr && i < body->input_size(); ++i) names[fmt::format("IN{}", i)] = body->input(i).name();
  for_each_name(graph, [&](std::string& name) {
    if (!names.contains(name)) names[name] = writer.fresh_name(label_of(node) + "/" + name);
    name = names[name];
  });
  for (onnx::NodeProto& each : *graph.mutable_node()) adopt_attributes(each, node);
  if (body != nullptr) adopt_body(graph, *body);
  return std::move(*graph.mutable_node());
}

}  // namespace

bool has_spelling(const onnx::NodeProto& node) { return find_spelling(node) != nullptr; }

std::vector<std::string> spelt_operators() {
  std::vector<std::string> names;
  for (const auto& [name, spelling] : spellings()) names.push_back(name);
  return names;
}

void spell_out(onnx::GraphProto& graph) {
  GraphWriter writer(graph);
  for_each_graph(graph, [&](onnx::GraphProto& each) {
    Nodes original;
    original.Swap(each.mutable_node());
    for (onnx::NodeProto& node : original) {
      if (const Spelling* spelling = find_spelling(node)) {
        each.mutable_node()->MergeFrom(within(describe(node), [&] { return spelt(node, *spelling, writer); }));
      } else {
        *each.add_node() = std::move(node);
      }
    }
  });
}

}  // namespace octavo::model
