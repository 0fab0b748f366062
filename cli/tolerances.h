#pragma once

#include "options.h"
#include "text.h"

namespace octavo::cli {

/// Polygraphy's flags for holding one runner's outputs to another's.
class ToleranceFlags {
 public:
  void add_to(CLI::App& command);

  /// One entry for each output of each runner but the last, against the next runner's. `passed` is over all batches.
  Json check(const std::vector<polygraphy::RunnerResults>& results) const;

 private:
  polygraphy::Tolerance tolerance_for(const std::string& output, const Tensors& outputs) const;
  Json check_output(const std::string& name, const polygraphy::RunnerResults& ours,
                    const polygraphy::RunnerResults& theirs) const;

  std::vector<std::string> absolute_, relative_, statistics_;
  bool infinities_are_equal_ = false;
};

}  // namespace octavo::cli
