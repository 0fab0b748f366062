#pragma once

#include "build/data.h"
#include "engine/file.h"
#include "octavo/build.h"
#include "quantize/observations.h"
#include "quantize/quantize.h"
#include "quantize/trials.h"

namespace octavo {

/// What the data and the cache of one build teach about a float model.
class Calibration {
 public:
  /// The file holds the normalised model and its usual shapes. All must outlive this.
  Calibration(const engine::EngineFile& file, model::Fingerprint fingerprint, const BuildOptions& options,
              std::shared_ptr<plan::Backend> backend);

  /// Calibrates and writes the cache, or reads the cache and checks that it belongs.
  quantize::Quantized quantize();

  /// Runs the data, and notes in `file` which tensors FP16 cannot hold.
  void find_fp32_tensors(engine::EngineFile& file);

  /// The samples that the budget was judged on, or would be; none if no data was read.
  const std::vector<quantize::Run>& kept() const { return kept_; }
  /// Why a cache was not used as it stood.
  const std::vector<std::string>& warnings() const { return warnings_; }

 private:
  Data open_samples() const;
  quantize::Observations merge_observations() const;
  quantize::Cache calibrate();
  quantize::Trials trials_for(const quantize::Cache& cache) const;
  void hold_to_budget(quantize::Cache& cache, const quantize::Trials& trials) const;
  quantize::Quantized from_data(bool tries_tensorrt_cache);
  std::optional<quantize::Quantized> from_tensorrt_cache_if_right(const quantize::Trials& trials);
  quantize::Quantized from_tensorrt_cache() const;
  quantize::Quantized from_own_cache();
  quantize::Quantized for_other_weights(quantize::Cache cache);
  void log(const std::string& line) const;
  void warn(const std::string& line);

  const onnx::ModelProto& model_;
  const Shapes& usual_shapes_;
  model::Fingerprint fingerprint_;
  const BuildOptions& options_;
  std::shared_ptr<plan::Backend> backend_;
  std::string cache_path_;
  quantize::FloatLayers asked_in_float_;
  std::vector<quantize::Run> kept_;
  std::vector<std::string> warnings_;
  std::function<void()> check_for_cancel_;
};

/// The layers that the patterns name. It is an error if one names none.
quantize::FloatLayers layers_matching(const onnx::GraphProto& graph, const std::vector<std::string>& patterns);

}  // namespace octavo
