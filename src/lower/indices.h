// What the Gather and Scatter families share: where an index tensor points.
#pragma once

#include "lower/node.h"

namespace octavo::lower {

/// For GatherElements and ScatterElements: the element of input 0 that `index` of input 1 names.
Index element_named(const Node& node, const Index& index);

/// For GatherND and ScatterND: the leading coordinates of input 0 that one row of input 1 names, past its batch axes.
Index slice_named(const Node& node, const Index& row, int batch_axes);
/// How many coordinates that gives.
int named_axes(const Node& node, int batch_axes);

/// Refuses to pick anything from an empty tensor.
void check_not_empty(const Node& node, const Dims& picked);

}  // namespace octavo::lower
