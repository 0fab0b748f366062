// What the copies of an Engine and their contexts share.
#pragma once

#include <mutex>

#include "engine/plan_cache.h"

namespace octavo {
namespace engine {
class Session;
}

class EngineState {
 public:
  EngineState(engine::EngineFile file, std::shared_ptr<plan::Backend> backend);
  ~EngineState();

  const lower::Outline& outline() const { return plans_.outline(); }
  lower::Place start() const { return plans_.start(); }
  std::size_t most_plans(lower::Place first) const { return plans_.capacity(first); }
  /// Gives a loaded plan for a stage. For the first, it checks the shapes.
  std::pair<std::shared_ptr<const engine::CompiledPlan>, ir::Sizes> plan_for(lower::Place first,
                                                                             const std::vector<lower::Given>& given,
                                                                             const lower::Read& read);
  /// Whether the build had these input shapes in mind when it compiled kernels.
  bool expects(const std::vector<Shape>& shapes) const;
  Json report();

  /// Lends a session for one call.
  std::unique_ptr<engine::Session> borrow();
  void give_back(std::unique_ptr<engine::Session> session);

  /// For an engine that runs too briefly for better kernels to repay compiling them.
  bool expects_any_shape = false;

  const engine::EngineFile file;
  const std::vector<TensorInfo> inputs, outputs;
  const std::shared_ptr<plan::Backend> backend;

 private:
  std::mutex plans_mutex_, sessions_mutex_;
  engine::PlanCache plans_;
  std::vector<std::unique_ptr<engine::Session>> idle_;
};

namespace engine {
/// An engine for a normalised model that will run only a few times.
Engine for_brief_use(onnx::ModelProto model, const std::shared_ptr<plan::Backend>& backend, EngineFile settings = {});
}  // namespace engine

}  // namespace octavo
