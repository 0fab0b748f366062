// From the options to a stream of batches.
#pragma once

#include "base/json.h"
#include "octavo/build.h"
#include "quantize/samples.h"

namespace octavo {

struct Data {
  quantize::SampleSource source;
  int64_t total = 0;     ///< 0 if unknown
  Json preprocess = {};  ///< null unless the samples are photos
};

/// Checks that the options give no more than one kind of data, and says whether they give one.
bool has_data(const DataOptions& options);
bool has_data(const BuildOptions& options);
void check_recipe_has_photos(const DataOptions& options);
/// The files that the data comes from.
std::vector<std::filesystem::path> data_files(const DataOptions& options);

/// `recorded_recipe` is for photos without one, and may be null. The options must outlive the result.
Data open_data(const std::vector<TensorInfo>& inputs, const DataOptions& options, const Shapes& usual_shapes,
               const Json& recorded_recipe);

}  // namespace octavo
