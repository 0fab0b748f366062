#pragma once

#include <mutex>

#include "cpu/kernels.h"
#include "plan/plan.h"

namespace octavo::cpu {

/// A convolution's filters in the order that its GEMM reads them.
struct PackedFilters {
  PackedFilters(const Kernels& kernels, const plan::Convolution& conv);

  int64_t bytes() const { return round_up(columns * steps * 4, 64); }
  /// Packs the panels into that many bytes.
  void fill(const plan::Convolution& conv, char* memory);

  const Gemm& gemm;
  int flip;                ///< as for Pixels
  bool is_staged;          ///< whether the GEMM reads a copy of the pixels, with their padding and no gaps
  int taps_per_run;        ///< that lie side by side in what it reads
  int run_steps;           ///< 0 for a depthwise layer
  int panel_width;         ///< in columns; a panel lies within one group
  int64_t steps;           ///< per filter
  int64_t columns;         ///< filters, rounded up to whole vectors
  char* panels = nullptr;  ///< [panel][step][column][4 bytes]
  Tensor initial;          ///< per column: what makes up for the input's zero point

  /// Eight times the size, so they are made only once a shape calls for them.
  struct Transformed {
    Tensor panels, offsets;
  };
  mutable std::optional<Transformed> transformed;
  mutable std::once_flag transforming;
};

/// Whether its input has a plane for each channel.
inline bool is_planar(const plan::Convolution& conv) { return conv.pitch < conv.all_channels(); }

}  // namespace octavo::cpu
