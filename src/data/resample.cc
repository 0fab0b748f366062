#include <cmath>

#include "data/image.h"

namespace octavo::data {
namespace {

// Filters the middle axis of [outer, length, inner], and rounds to bytes after each axis as Pillow does.
Tensor resample_axis(const Tensor& image, int axis, const Resampling& how) {
  Shape shape = image.shape();
  const int64_t length = std::exchange(shape[axis], how.count[axis]);
  const int64_t outer = axis == 0 ? 1 : shape[0], inner = axis == 0 ? shape[1] * 3 : 3;
  const double step = static_cast<double>(length) / static_cast<double>(how.size[axis]),
               reach = how.antialias ? std::max(step, 1.0) : 1;
  Tensor result(DType::UInt8, shape);
  std::vector<float> weights, sums(inner);
  for (int64_t i = 0; i < shape[axis]; ++i) {
    const double centre = (static_cast<double>(how.first[axis] + i) + 0.5) * step - 0.5;
    const int64_t first = std::max<int64_t>(std::lround(std::ceil(centre - reach)), 0);
    float total = 0;
    weights.clear();
    for (int64_t at = first; at < length && static_cast<double>(at) < centre + reach; ++at) {
      total += weights.emplace_back(1 - std::abs(static_cast<double>(at) - centre) / reach);
    }
    for (int64_t row = 0; row < outer; ++row) {
      const std::uint8_t* from = image.data<std::uint8_t>() + (row * length + first) * inner;
      std::ranges::fill(sums, 0.5F);
      for (const float weight : weights) {
        for (float& sum : sums) sum += weight / total * static_cast<float>(*from++);
      }
      std::ranges::transform(sums, result.data<std::uint8_t>() + (row * shape[axis] + i) * inner,
                             [](float sum) { return static_cast<std::uint8_t>(sum); });
    }
  }
  return result;
}

}  // namespace

Tensor resample(const Tensor& image, const Resampling& how) {
  return resample_axis(resample_axis(image, 1, how), 0, how);
}

}  // namespace octavo::data
