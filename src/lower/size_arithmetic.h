// Exporters spell out shape arithmetic as operators on small tensors. Evaluating their primitives over sizes, rather
// than numbers, folds it for every operator at once.
#pragma once

#include <unordered_map>

#include "ir/graph.h"

namespace octavo::lower {

/// The elements of `id`, each a literal or a Size, from those of its operands. What sizes cannot express, such as a
/// fraction of one, pins them with a guard.
std::vector<ir::Expr> evaluate_symbolically(ir::Graph& graph, ir::ValueId id,
                                            const std::unordered_map<ir::ValueId, std::vector<ir::Expr>>& known);

/// A literal or Size as a size, if it is a whole number.
std::optional<ir::Dim> whole_number(const ir::Expr& element);

/// A literal or Size as a literal.
ir::Expr pinned(ir::Guards& guards, const ir::Expr& element);

}  // namespace octavo::lower
