#include "engine/state.h"

#include "engine/inputs.h"
#include "engine/report.h"
#include "engine/session.h"

namespace octavo {

EngineState::EngineState(engine::EngineFile given_file, std::shared_ptr<plan::Backend> given_backend)
    : file(std::move(given_file)),
      inputs(model::inputs_of(file.model)),
      outputs(model::outputs_of(file.model)),
      backend(std::move(given_backend)),
      plans_(file, backend->plan_options()) {}

EngineState::~EngineState() = default;

std::pair<std::shared_ptr<const engine::CompiledPlan>, ir::Sizes> EngineState::plan_for(
    lower::Place first, const std::vector<lower::Given>& given, const lower::Read& read) {
  std::vector<Shape> shapes;
  std::vector<std::string> described;
  for (int i = 0; first == start() && i < count_of(inputs) && given.size() == inputs.size(); ++i) {
    engine::check_shape(inputs[i], shapes.emplace_back(given[i].shape));
    described.push_back(fmt::format("'{}' of shape {}", inputs[i].name, format_shape(shapes[i])));
  }
  if (!shapes.empty()) engine::check_profiles(inputs, file.profiles, shapes);

  const std::scoped_lock lock(plans_mutex_);
  // The stored kernels belong to the plan for the usual shapes.
  if (plans_.latest() == nullptr && !file.usual_shapes.empty() && !file.kernels.empty())
    plans_.find(start(), lower::as_given(inputs, engine::in_order(inputs, file.usual_shapes)));
  return within(shapes.empty() ? "the model cannot run with these inputs"
                               : fmt::format("the model cannot run with {}", fmt::join(described, ", ")),
                [&] {
                  auto found = plans_.find(first, given, read);
                  if (!found.first->loaded) found.first->loaded = backend->load(found.first->plan);
                  return found;
                });
}

bool EngineState::expects(const std::vector<Shape>& shapes) const {
  return expects_any_shape || !file.profiles.empty() ||
         (!file.usual_shapes.empty() && shapes == engine::in_order(inputs, file.usual_shapes));
}

Json EngineState::report() {
  Json report = file.report;
  report["profiles"] = engine::to_json(file.profiles);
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

Engine engine::for_brief_use(onnx::ModelProto model, const std::shared_ptr<plan::Backend>& backend,
                             EngineFile settings) {
  settings.model = std::move(model);
  const auto state = std::make_shared<EngineState>(std::move(settings), backend);
  state->expects_any_shape = true;
  return Engine(state);
}

}  // namespace octavo
