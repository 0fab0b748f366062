// Cuts a convolution's output pixels into patches whose input stays in one core's cache, and finds that input.
#pragma once

#include "cpu/packed_filters.h"
#include "plan/binding.h"

namespace octavo::cpu {

/// Whole lines of the output, counted through all images, or part of one.
struct Patch {
  int64_t line, lines, x, width;

  int rows() const { return static_cast<int>(lines * width); }
};

class Patches {
 public:
  /// Makes about `count` of them.
  Patches(const Kernels& kernels, const plan::Convolution& conv, const PackedFilters& filters,
          const plan::Binding& binding, int64_t count);

  int64_t count() const { return down_ * across_; }
  Patch operator[](int64_t number) const;
  int64_t first_row(const Patch& patch) const { return patch.line * outputs_[1] + patch.x; }
  int64_t most_rows() const { return ceil_div(batch_ * outputs_[0], down_) * ceil_div(outputs_[1], across_); }
  int64_t staging_bytes() const;

  /// From the start of a window to one of its taps, in bytes.
  int tap_offset(int64_t tap) const;
  /// Writes where each row's window starts, in the buffer or in a copy that it makes at `staging`.
  void locate(const Patch& patch, const char* buffer, char* staging, const char** rows) const;

 private:
  int64_t reach(int axis) const { return conv_.reach(axis) + 1; }
  /// The line of the padded images at which the windows of an output line start.
  int64_t padded_line(int64_t line) const {
    return line / outputs_[0] * padded_height_ + line % outputs_[0] * conv_.stride[0];
  }
  void stage(const Patch& patch, const char* input, char* to) const;
  void pad(char* to, int64_t pixels) const;

  const Kernels& kernels_;
  const plan::Convolution& conv_;
  const PackedFilters& filters_;
  int64_t batch_, offset_, plane_;
  std::array<int64_t, 2> size_, outputs_;
  int64_t down_, across_;
  int64_t padded_height_, pixel_bytes_, line_bytes_;  // of what the GEMM reads
};

}  // namespace octavo::cpu
