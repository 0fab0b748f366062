#include "engine/state.h"

#include "engine/inputs.h"
#include "engine/report.h"
#include "engine/session.h"

namespace octavo {
namespace engine {

std::pair<std::shared_ptr<CompiledPlan>, ir::Sizes> PlanCache::find(const std::vector<Shape>& shapes) {
  for (auto plan = plans_.begin(); plan != plans_.end(); ++plan) {
    if (std::optional<ir::Sizes> sizes = (*plan)->plan.graph.match(shapes)) {
      plans_.splice(plans_.begin(), plans_, plan);
      return {plans_.front(), std::move(*sizes)};
    }
  }
  lower::Lowered lowered = lower::lower(model_, shapes);
  auto fresh = std::make_shared<CompiledPlan>(
      CompiledPlan{plan::make_plan(std::move(lowered.graph), options_), std::move(lowered.layers), nullptr});
  std::optional<ir::Sizes> sizes = fresh->plan.graph.match(shapes);
  if (!sizes) fail("internal error: a plan does not accept the shapes that it was made for");
  // Each plan holds a copy of the weights.
  constexpr std::size_t kMostPlans = 4;
  if (plans_.size() == kMostPlans) plans_.pop_back();
  plans_.push_front(fresh);
  return {std::move(fresh), std::move(*sizes)};
}

}  // namespace engine

EngineState::EngineState(engine::EngineFile given_file, std::shared_ptr<plan::Backend> given_backend)
    : file(std::move(given_file)),
      inputs(model::inputs_of(file.model)),
      outputs(model::outputs_of(file.model)),
      backend(std::move(given_backend)),
      plans_(file.model, backend->plan_options()) {}

EngineState::~EngineState() = default;

std::pair<std::shared_ptr<const engine::CompiledPlan>, ir::Sizes> EngineState::plan_for(
    const std::vector<Shape>& shapes) {
  for (int i = 0; i < count_of(inputs); ++i) engine::check_shape(inputs[i], shapes[i]);
  engine::check_profiles(inputs, file.profiles, shapes);

  const std::scoped_lock lock(plans_mutex_);
  // The stored kernels belong to the plan for the usual shapes.
  if (plans_.latest() == nullptr && !file.usual_shapes.empty())
    plans_.find(engine::in_order(inputs, file.usual_shapes));
  try {
    auto [compiled, sizes] = plans_.find(shapes);
    if (!compiled->loaded) compiled->loaded = backend->load(compiled->plan);
    return {std::move(compiled), std::move(sizes)};
  } catch (const Error& error) {
    std::vector<std::string> given;
    for (int i = 0; i < count_of(inputs); ++i)
      given.push_back(fmt::format("'{}' of shape {}", inputs[i].name, format_shape(shapes[i])));
    fail("the model cannot run with {}: {}", fmt::join(given, ", "), error.what());
  }
}

bool EngineState::expects(const std::vector<Shape>& shapes) const {
  return !file.profiles.empty() ||
         (!file.usual_shapes.empty() && shapes == engine::in_order(inputs, file.usual_shapes));
}

Json EngineState::report() {
  Json report = file.report;
  const std::scoped_lock lock(plans_mutex_);
  if (!report.contains("multiply_adds") && plans_.latest() != nullptr)
    engine::describe_layers(report, plans_.latest()->layers);
  return report;
}

std::unique_ptr<engine::Session> EngineState::borrow() {
  const std::scoped_lock lock(sessions_mutex_);
  if (idle_.empty()) return std::make_unique<engine::Session>(*this);
  std::unique_ptr<engine::Session> session = std::move(idle_.back());
  idle_.pop_back();
  return session;
}

void EngineState::give_back(std::unique_ptr<engine::Session> session) {
  const std::scoped_lock lock(sessions_mutex_);
  idle_.push_back(std::move(session));
}

}  // namespace octavo
