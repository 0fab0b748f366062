#include "model/subgraphs.h"

#include <set>
#include <unordered_map>
#include <unordered_set>

namespace octavo::model {
namespace {

std::vector<std::string> defined_in(const onnx::GraphProto& graph) {
  std::vector<std::string> names;
  for (const auto& input : graph.input()) names.push_back(input.name());
  for (const auto& tensor : graph.initializer()) names.push_back(tensor.name());
  for (const auto& node : graph.node()) names.insert(names.end(), node.output().begin(), node.output().end());
  return names;
}

}  // namespace

void for_each_graph(onnx::GraphProto& graph, const std::function<void(onnx::GraphProto&)>& visitor) {
  visitor(graph);
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) for_each_graph(*attribute.mutable_g(), visitor);
    }
  }
}

void for_each_graph(const onnx::GraphProto& graph, const std::function<void(const onnx::GraphProto&)>& visitor) {
  for_each_graph(const_cast<onnx::GraphProto&>(graph), std::function<void(onnx::GraphProto&)>(visitor));
}

void for_each_name(onnx::GraphProto& graph, const std::function<void(std::string&)>& visitor) {
  for_each_graph(graph, [&](onnx::GraphProto& each) {
    for (auto& input : *each.mutable_input()) visitor(*input.mutable_name());
    for (auto& output : *each.mutable_output()) visitor(*output.mutable_name());
    for (auto& tensor : *each.mutable_initializer()) visitor(*tensor.mutable_name());
    for (onnx::NodeProto& node : *each.mutable_node()) {
      std::ranges::for_each(*node.mutable_input(), visitor);
      std::ranges::for_each(*node.mutable_output(), visitor);
    }
  });
}

std::vector<std::string> reads_of(const onnx::NodeProto& node) {
  std::vector<std::string> names(node.input().begin(), node.input().end());
  for (const onnx::AttributeProto& attribute : node.attribute()) {
    if (!attribute.has_g()) continue;
    std::set<std::string> outside;
    for (const auto& output : attribute.g().output()) outside.insert(output.name());
    for (const onnx::NodeProto& inner : attribute.g().node())
      std::ranges::move(reads_of(inner), std::inserter(outside, outside.end()));
    for (const std::string& name : defined_in(attribute.g())) outside.erase(name);
    names.insert(names.end(), outside.begin(), outside.end());
  }
  std::erase(names, "");
  return names;
}

std::vector<std::string> values_read_by(const onnx::NodeProto& node) {
  return is_one_of(node, {"Shape", "Size"}) ? std::vector<std::string>() : reads_of(node);
}

bool has_subgraph(const onnx::NodeProto& node) {
  return std::ranges::any_of(node.attribute(), &onnx::AttributeProto::has_g);
}

const onnx::GraphProto& subgraph_of(const onnx::NodeProto& node, std::string_view attribute) {
  const onnx::AttributeProto* found = find_attribute(node, attribute);
  if (found == nullptr || !found->has_g()) fail("it has no {}", attribute);
  return found->g();
}

void make_names_unique(onnx::GraphProto& graph) {
  std::unordered_set<std::string> defined, in_use;
  for_each_name(graph, [&](const std::string& name) { in_use.insert(name); });
  for_each_graph(graph, [&](onnx::GraphProto& each) {
    const std::vector<std::string> own = defined_in(each);
    std::unordered_map<std::string, std::string> renamed;
    for (const std::string& name : own) {
      if (name.empty() || !defined.contains(name)) continue;
      std::string fresh = name;
      for (std::size_t number = in_use.size() + name.size(); !in_use.insert(fresh).second; ++number)
        fresh = fmt::format("{}_{}", name, number);
      renamed.emplace(name, fresh);
    }
    if (!renamed.empty()) {
      for_each_name(each, [&](std::string& name) {
        if (const auto found = renamed.find(name); found != renamed.end()) name = found->second;
      });
    }
    std::ranges::move(defined_in(each), std::inserter(defined, defined.end()));
  });
}

}  // namespace octavo::model
