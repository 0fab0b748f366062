// The slow, plain meaning of each primitive. It folds constants, and the tests hold every kernel to it.
#pragma once

#include "ir/graph.h"

namespace octavo::ir {

using Operands = std::function<Tensor(ValueId)>;

/// Computes one value from its operands.
Tensor evaluate(const Value& value, const Sizes& sizes, const Operands& operands);

/// Computes the graph's outputs.
std::vector<Tensor> evaluate(const Graph& graph, const Sizes& sizes, const std::vector<Tensor>& inputs);

/// Turns `id` into a Constant if it depends on no size and all its operands are Constants. Returns whether it is one.
bool fold(Graph& graph, ValueId id);

/// Folds `id` and all that it needs; nothing if it is not a constant.
std::optional<Tensor> constant_value(Graph& graph, ValueId id);

bool depends_on_sizes(const Value& value);

}  // namespace octavo::ir
