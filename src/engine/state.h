// What the copies of an Engine and their contexts share.
#pragma once

#include <list>
#include <mutex>

#include "engine/file.h"
#include "lower/lower.h"
#include "plan/backend.h"

namespace octavo {
namespace engine {

class Session;

/// The model lowered for the shapes that pass one set of guards.
struct CompiledPlan {
  plan::Plan plan;
  std::vector<lower::Layer> layers;
  std::unique_ptr<plan::LoadedPlan> loaded;
};

/// Lowers a model as seldom as it can: a shape that passes an earlier plan's guards reuses that plan.
class PlanCache {
 public:
  PlanCache(const onnx::ModelProto& model, const plan::Options& options) : model_(model), options_(options) {}

  std::pair<std::shared_ptr<CompiledPlan>, ir::Sizes> find(const std::vector<Shape>& shapes);
  /// Null before the first `find`.
  const CompiledPlan* latest() const { return plans_.empty() ? nullptr : plans_.front().get(); }

 private:
  const onnx::ModelProto& model_;
  plan::Options options_;
  std::list<std::shared_ptr<CompiledPlan>> plans_;  // most recently used first
};

}  // namespace engine

class EngineState {
 public:
  EngineState(engine::EngineFile file, std::shared_ptr<plan::Backend> backend);
  ~EngineState();

  /// Checks the shapes, and gives a loaded plan for them.
  std::pair<std::shared_ptr<const engine::CompiledPlan>, ir::Sizes> plan_for(const std::vector<Shape>& shapes);
  /// Whether the build had these shapes in mind when it compiled kernels.
  bool expects(const std::vector<Shape>& shapes) const;
  Json report();

  /// Lends a session for one call.
  std::unique_ptr<engine::Session> borrow();
  void give_back(std::unique_ptr<engine::Session> session);

  const engine::EngineFile file;
  const std::vector<TensorInfo> inputs, outputs;
  const std::shared_ptr<plan::Backend> backend;

 private:
  std::mutex plans_mutex_, sessions_mutex_;
  engine::PlanCache plans_;
  std::vector<std::unique_ptr<engine::Session>> idle_;
};

}  // namespace octavo
