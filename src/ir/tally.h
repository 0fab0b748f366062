// The statistics that calibration keeps per channel. Both the host compiler and NVRTC compile this file.
//
// They are the extremes, and optionally counts of magnitudes in bins that the floats' top bits fix: 16 an octave, over
// the 16 octaves below the largest. Nothing is rounded, so order, batching and merging change nothing.
#pragma once

#include "scalar_math.h"

namespace octavo::tally {

/// Bin 0 takes all that is too small for the others, and its count means nothing.
constexpr int kBins = 256;
constexpr unsigned kSignBit = 0x80000000U;
constexpr int kKeyShift = 19;

using Count = unsigned long long;

/// The bits of the largest magnitudes on each side of 0. They order as integers, with NaN above infinity.
struct Extremes {
  unsigned below, above;
};

OCTAVO_SCALAR unsigned magnitude_below(unsigned bits) { return scalar::max(bits, kSignBit) - kSignBit; }
OCTAVO_SCALAR unsigned magnitude_above(unsigned bits) {
  return static_cast<unsigned>(scalar::max(static_cast<int>(bits), 0));
}

/// The top bits of the magnitudes in bin 0.
OCTAVO_SCALAR int first_key(Extremes extremes) {
  return scalar::max(static_cast<int>(scalar::max(extremes.below, extremes.above) >> kKeyShift) - (kBins - 1), 0);
}

OCTAVO_SCALAR int bin_of(unsigned bits, int first) {
  return scalar::max(static_cast<int>((bits & ~kSignBit) >> kKeyShift) - first, 0);
}

/// Widens `extremes` to `seen`, and moves `counts`, unless null, to the bins that follow from that.
OCTAVO_SCALAR void widen(Extremes& extremes, Extremes seen, Count* counts) {
  const int before = first_key(extremes);
  extremes = {scalar::max(extremes.below, seen.below), scalar::max(extremes.above, seen.above)};
  const int shift = first_key(extremes) - before;
  if (shift == 0 || counts == nullptr) return;
  for (int bin = 0; bin < kBins; ++bin) counts[bin] = bin + shift < kBins ? counts[bin + shift] : 0;
}

}  // namespace octavo::tally
