#pragma once

#include "octavo/build.h"

namespace octavo {

struct CompareOptions : DataOptions {
  /// The comparison passes if every output's error is within this. Nothing lets any error pass.
  std::optional<double> max_error = kDefaultMaxError;
  /// Where to write the result as a page, if anywhere.
  std::filesystem::path html;
};

/// Runs two models or engines on the same samples, or on random ones if there are none.
/// JSON: `passed`, `error`, `outputs`, `layers` and `worst_samples`; see docs/accuracy.md.
OCTAVO_API std::string compare(const std::filesystem::path& reference, const std::filesystem::path& candidate,
                               const CompareOptions& options = {});

}  // namespace octavo
