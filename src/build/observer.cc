// The public Observer.
#include "build/data.h"
#include "engine/state.h"
#include "quantize/calibrate.h"

namespace octavo {

struct Observer::State {
  explicit State(std::shared_ptr<EngineState> given)
      : engine(std::move(given)),
        fingerprint(model::fingerprint_of(engine->file.model)),
        calibrator(engine->file.model, engine->backend, quantize::Statistic::Histograms) {}

  std::shared_ptr<EngineState> engine;
  model::Fingerprint fingerprint;
  quantize::Calibrator calibrator;
};

Observer::Observer(const Engine& engine) : state_(std::make_shared<State>(engine.state_)) {}

std::string Observer::observe(const Batches& batches) {
  DataOptions options;
  options.calibration = batches;
  const Data data = open_data(state_->engine->inputs, options, {}, {});
  return state_->calibrator.observe(data.source).serialize(state_->fingerprint);
}

}  // namespace octavo
