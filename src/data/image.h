#pragma once

#include "base/files.h"
#include "base/tensor.h"

namespace octavo::data {

/// Decodes a JPEG or PNG as a viewer shows it: uint8 [height, width, RGB].
Tensor decode_photo(std::string_view bytes);

/// A rectangle of a resized image. Antialiasing widens the triangle filter by the factor of shrinking.
struct Resampling {
  std::array<int64_t, 2> size, first, count;
  bool antialias;
};
Tensor resample(const Tensor& image, const Resampling& how);

}  // namespace octavo::data
