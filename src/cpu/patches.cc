#include "cpu/patches.h"

#include <cstring>

namespace octavo::cpu {

Patches::Patches(const Kernels& kernels, const plan::Convolution& conv, const PackedFilters& filters,
                 const plan::Binding& binding, int64_t count)
    : kernels_(kernels),
      conv_(conv),
      filters_(filters),
      batch_(binding(conv.batch)),
      offset_(binding(conv.pixels.offset)),
      plane_(is_planar(conv) ? binding(conv.pixels.strides[1]) : 1),
      size_{binding(conv.size[0]), binding(conv.size[1])},
      outputs_{binding(conv.outputs[0]), binding(conv.outputs[1])} {
  if (conv.is_pointwise() && !is_planar(conv)) size_ = outputs_ = {1, std::exchange(batch_, 1) * size_[0] * size_[1]};
  down_ = std::min(count, batch_ * outputs_[0]);
  across_ = std::min(ceil_div(count, down_), outputs_[1]);
  padded_height_ = size_[0] + conv.pad_before[0] + conv.pad_after[0];
  pixel_bytes_ = filters.is_staged ? int64_t{conv.all_channels()} * filters.gemm.input_bytes
                                   : conv.pitch * size_of(conv.pixels.dtype);
  line_bytes_ =
      pixel_bytes_ * (filters.is_staged ? (ceil_div(outputs_[1], across_) - 1) * conv_.stride[1] + reach(1) : size_[1]);
}

Patch Patches::operator[](int64_t number) const {
  const auto cut = [](int64_t whole, int64_t parts, int64_t part) {
    return std::pair(whole * part / parts, whole * (part + 1) / parts - whole * part / parts);
  };
  const auto [line, lines] = cut(batch_ * outputs_[0], down_, number / across_);
  const auto [x, width] = cut(outputs_[1], across_, number % across_);
  return {line, lines, x, width};
}

int64_t Patches::staging_bytes() const {
  int64_t lines = 0;
  for (int64_t number = 0; number < count() && filters_.is_staged; number += across_) {
    const Patch patch = (*this)[number];
    lines = std::max(lines, padded_line(patch.line + patch.lines - 1) - padded_line(patch.line) + reach(0));
  }
  return lines * line_bytes_;
}

int Patches::tap_offset(int64_t tap) const {
  return static_cast<int>(element_count({tap / conv_.taps(1) * conv_.dilation[0] * line_bytes_ +
                                         tap % conv_.taps(1) * conv_.dilation[1] * pixel_bytes_}));
}

void Patches::locate(const Patch& patch, const char* buffer, char* staging, const char** rows) const {
  const char* const input = buffer + offset_ * size_of(conv_.pixels.dtype);
  if (filters_.is_staged) stage(patch, input, staging);
  const int64_t top = padded_line(patch.line), step = conv_.stride[1] * pixel_bytes_, width = patch.width;
  const char* const corner = filters_.is_staged ? staging : input + top * line_bytes_ + patch.x * step;
  for (int64_t line = 0; line < patch.lines; ++line, rows += width) {
    const char* const start = corner + (padded_line(patch.line + line) - top) * line_bytes_;
    for (int64_t x = 0; x < width; ++x) rows[x] = start + x * step;
  }
}

void Patches::pad(char* to, int64_t pixels) const {
  const auto value = static_cast<std::uint8_t>(conv_.zero_point ^ filters_.flip);
  if (filters_.gemm.input_bytes == 2) {
    std::fill_n(reinterpret_cast<std::int16_t*>(to), pixels * pixel_bytes_ / 2, value);
  } else {
    std::memset(to, value, pixels * pixel_bytes_);
  }
}

void Patches::stage(const Patch& patch, const char* input, char* to) const {
  const int64_t width = (patch.width - 1) * conv_.stride[1] + reach(1),
                left = patch.x * conv_.stride[1] - conv_.pad_before[1];
  const int64_t before = std::clamp<int64_t>(-left, 0, width),
                count = std::clamp<int64_t>(size_[1] - left - before, 0, width - before);
  const int64_t image_elements = size_[0] * size_[1] * (is_planar(conv_) ? conv_.all_channels() : conv_.pitch);
  const int64_t end = padded_line(patch.line + patch.lines - 1) + reach(0);
  for (int64_t line = padded_line(patch.line); line < end; ++line, to += line_bytes_) {
    const int64_t padded_y = line % padded_height_, y = padded_y - conv_.pad_before[0];
    if (padded_y % conv_.stride[0] >= reach(0)) continue;
    if (y < 0 || y >= size_[0] || count == 0) {
      pad(to, width);
      continue;
    }
    const int64_t first = line / padded_height_ * image_elements + (y * size_[1] + left + before) * conv_.pitch;
    (conv_.is_integer() ? kernels_.stage_bytes : kernels_.stage_floats)(
        to + before * pixel_bytes_,
        {input + first * size_of(conv_.pixels.dtype), static_cast<int>(count), conv_.all_channels(),
         static_cast<int>(conv_.pitch), static_cast<int>(plane_), filters_.flip});
    pad(to, before);
    pad(to + (before + count) * pixel_bytes_, width - before - count);
  }
}

}  // namespace octavo::cpu
