#include "model/order.h"

#include <queue>
#include <unordered_map>
#include <unordered_set>

#include "model/subgraphs.h"

namespace octavo::model {
namespace {

constexpr int kGiven = -1;

std::unordered_map<std::string, int> producers_in(const onnx::GraphProto& graph) {
  std::unordered_map<std::string, int> producer;
  for (const auto& input : graph.input()) producer[input.name()] = kGiven;
  for (const auto& tensor : graph.initializer()) producer[tensor.name()] = kGiven;
  for (int i = 0; i < graph.node_size(); ++i) {
    for (const std::string& name : graph.node(i).output()) {
      if (!name.empty() && !producer.emplace(name, i).second) fail("the tensor '{}' is defined twice", name);
    }
  }
  return producer;
}

// Keeps the file's order wherever that is valid. What a nested graph lacks is a read of the node that holds it.
void sort_one_graph(onnx::GraphProto& graph, bool is_nested) {
  const std::unordered_map<std::string, int> producer = producers_in(graph);
  for (const auto& output : graph.output()) {
    if (!is_nested && !producer.contains(output.name())) fail("nothing computes the output '{}'", output.name());
  }

  std::vector<int> waiting(graph.node_size());
  std::vector<std::vector<int>> readers(graph.node_size());
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (int i = 0; i < graph.node_size(); ++i) {
    for (const std::string& name : reads_of(graph.node(i))) {
      const auto found = producer.find(name);
      if (found == producer.end() && !is_nested)
        fail("{} reads '{}', which nothing computes", describe(graph.node(i)), name);
      if (found == producer.end() || found->second == kGiven) continue;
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

}  // namespace

void sort_nodes(onnx::GraphProto& graph) {
  for_each_graph(graph, [&](onnx::GraphProto& each) { sort_one_graph(each, &each != &graph); });
}

void remove_unused(onnx::GraphProto& graph) {
  std::unordered_set<std::string> needed;
  for (const auto& output : graph.output()) needed.insert(output.name());
  const auto is_needed = [&](const onnx::NodeProto& node) {
    return std::ranges::any_of(node.output(), [&](const auto& name) { return !name.empty() && needed.contains(name); });
  };
  std::for_each(graph.mutable_node()->rbegin(), graph.mutable_node()->rend(), [&](onnx::NodeProto& node) {
    if (!is_needed(node)) return;
    for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) remove_unused(*attribute.mutable_g());
    }
    std::ranges::move(reads_of(node), std::inserter(needed, needed.end()));
  });
  erase_where(*graph.mutable_node(), std::not_fn(is_needed));
  erase_where(*graph.mutable_initializer(), [&](const auto& tensor) { return !needed.contains(tensor.name()); });
}

}  // namespace octavo::model
