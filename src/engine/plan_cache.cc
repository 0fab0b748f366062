#include "engine/plan_cache.h"

namespace octavo::engine {

std::optional<ir::Sizes> CompiledPlan::match(const std::vector<lower::Given>& given, const lower::Read& read) const {
  if ((lacks_values && read) || !std::ranges::equal(inputs, given, {}, {}, &lower::Given::name)) return std::nullopt;
  std::vector<Shape> shapes;
  for (const lower::Given& input : given) {
    if (input.dtype != plan.graph[plan.graph.inputs[shapes.size()]].dtype) return std::nullopt;
    shapes.push_back(input.shape);
  }
  return plan.graph.match(shapes, read);
}

PlanCache::PlanCache(const EngineFile& file, const plan::Options& options)
    : outline_(file.model),
      lowering_{options.has_half && file.half == HalfUse::Products, file.fp32_tensors},
      planning_(options) {
  planning_.has_half &= file.half != HalfUse::None;
}

const CompiledPlan* PlanCache::latest() const {
  const auto found = plans_.find(start());
  return found == plans_.end() || found->second.empty() ? nullptr : found->second.front().get();
}

std::pair<std::shared_ptr<CompiledPlan>, ir::Sizes> PlanCache::find(lower::Place first,
                                                                    const std::vector<lower::Given>& given,
                                                                    const lower::Read& read) {
  std::list<std::shared_ptr<CompiledPlan>>& plans = plans_[first];
  for (auto plan = plans.begin(); plan != plans.end(); ++plan) {
    if (std::optional<ir::Sizes> sizes = (*plan)->match(given, read)) {
      plans.splice(plans.begin(), plans, plan);
      return {plans.front(), std::move(*sizes)};
    }
  }
  lower::Lowered lowered = lower::lower(outline_, first, given, read, lowering_);
  auto fresh = std::make_shared<CompiledPlan>(CompiledPlan{plan::make_plan(std::move(lowered.graph), planning_),
                                                           std::move(lowered.layers),
                                                           {},
                                                           std::move(lowered.outputs),
                                                           lowered.end,
                                                           lowered.is_last,
                                                           lowered.lacks_values});
  std::ranges::transform(given, std::back_inserter(fresh->inputs), &lower::Given::name);
  std::optional<ir::Sizes> sizes = fresh->match(given, read);
  if (!sizes) fail("internal error: a plan does not accept the shapes that it was made for");
  if (plans.size() == capacity(first)) plans.pop_back();
  plans.push_front(fresh);
  return {std::move(fresh), std::move(*sizes)};
}

}  // namespace octavo::engine
