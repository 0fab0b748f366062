#pragma once

#include <list>

#include "engine/file.h"
#include "lower/lower.h"
#include "plan/backend.h"

namespace octavo::engine {

/// One stage of the model, lowered for the shapes and values that pass one set of guards.
struct CompiledPlan {
  plan::Plan plan;
  std::vector<lower::Layer> layers;
  std::vector<std::string> inputs, outputs;
  int end = 0;  ///< these three as in lower::Lowered
  bool is_last = false, lacks_values = false;
  std::unique_ptr<plan::LoadedPlan> loaded = {};

  /// `read` may be empty, if there is no data.
  std::optional<ir::Sizes> match(const std::vector<lower::Given>& given, const lower::Read& read) const;
};

/// Lowers a model as seldom as it can: a shape that passes an earlier plan's guards reuses that plan.
class PlanCache {
 public:
  /// `options` says what the device can do; the file says whether to use FP16.
  PlanCache(const EngineFile& file, const plan::Options& options);

  const lower::Outline& outline() const { return outline_; }
  lower::Place start() const { return {&outline_.outermost(), 0}; }
  /// Each plan holds a copy of its weights. Later stages have few, and meet more kinds of shape.
  std::size_t capacity(lower::Place first) const { return first == start() ? 4 : 12; }

  std::pair<std::shared_ptr<CompiledPlan>, ir::Sizes> find(lower::Place first, const std::vector<lower::Given>& given,
                                                           const lower::Read& read = {});
  /// Of the first stage; null before there is one.
  const CompiledPlan* latest() const;

 private:
  lower::Outline outline_;
  lower::Options lowering_;
  plan::Options planning_;
  std::map<lower::Place, std::list<std::shared_ptr<CompiledPlan>>> plans_;  // most recently used first
};

}  // namespace octavo::engine
