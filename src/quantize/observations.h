// What calibration has gathered from some samples, before any range is chosen.
#pragma once

#include "quantize/samples.h"
#include "quantize/statistics.h"

namespace octavo::quantize {

struct Observations {
  struct OfSite {
    Statistics statistics;
    bool is_decisive = false;
  };

  int64_t samples = 0;
  std::map<std::string, InputSummary> inputs;
  std::map<Site, OfSite> sites;
  KeptSamples kept;

  void add_input(const std::string& name, const InputSummary& seen);
  /// The order of merging changes nothing.
  void merge(Observations other);

  /// Bytes for another process of this release. `model` tells whose they are.
  std::string serialize(const model::Fingerprint& model) const;
  static Observations parse(std::string_view bytes, const model::Fingerprint& model);
};

}  // namespace octavo::quantize
