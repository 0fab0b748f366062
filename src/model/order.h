// Which nodes a graph needs, and in what order.
#pragma once

#include "model/model.h"

namespace octavo::model {

/// Puts the nodes of the graph, and of those nested in it, after what they read. Refuses cycles and undefined names.
void sort_nodes(onnx::GraphProto& graph);

/// Drops the nodes and initializers that no output needs.
void remove_unused(onnx::GraphProto& graph);

template <class Field, class Test>
void erase_where(Field& field, const Test& test) {
  Field kept;
  for (auto& item : field) {
    if (!test(item)) *kept.Add() = std::move(item);
  }
  field.Swap(&kept);
}

}  // namespace octavo::model
