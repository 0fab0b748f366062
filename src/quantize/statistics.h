// From what calibration counted to a range per channel.
#pragma once

#include "ir/tally.h"
#include "octavo/build.h"
#include "quantize/cache.h"

namespace octavo::quantize {

/// One tensor's statistics on the host; see ir/tally.h.
struct Statistics {
  std::vector<tally::Extremes> extremes;
  std::vector<tally::Count> counts;  ///< [channel][bin]; empty if the method needs none

  /// Adds `other`, which saw each of its values `copies` times.
  void merge(Statistics other, tally::Count copies = 1);
};

Ranges choose_ranges(const Statistics& statistics, const RangeMethod& method);

/// As the cache records it.
std::string describe(const RangeMethod& method);

}  // namespace octavo::quantize
