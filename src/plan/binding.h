#pragma once

#include "plan/plan.h"

namespace octavo::plan {

/// A plan at one set of sizes: where each scratch buffer lies in one block of memory.
struct Binding {
  /// With `reuse` off, every value survives the run, so a test can look at each layer.
  Binding(const Plan& plan, ir::Sizes sizes, bool reuse = true);

  int64_t operator()(const Dim& dim) const { return dim.evaluate(sizes); }
  Shape operator()(const Dims& dims) const { return evaluate(dims, sizes); }

  /// Whether a step writes to memory that an earlier one used for another buffer.
  bool overwrites(const Step& later, const Step& earlier) const;

  ir::Sizes sizes;
  std::vector<int64_t> offsets, bytes;  ///< by buffer
  int64_t scratch_bytes = 0;
};

}  // namespace octavo::plan
