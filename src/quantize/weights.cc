#include "quantize/weights.h"

#include <cmath>

#include "ir/scalar_math.h"

namespace octavo::quantize {
namespace {

constexpr int kLargest = 127;

// Neighbouring inputs are alike, so what counts most is the sum of one kernel's errors. The weights nearest to a tie
// round the other way until that sum is within half a step. Gives the sum.
float round_kernel(std::span<const float> exact, std::int8_t* bytes) {
  float excess = 0;
  for (std::size_t tap = 0; tap < exact.size(); ++tap) {
    bytes[tap] = static_cast<std::int8_t>(scalar::to_int8(exact[tap]));
    excess += static_cast<float>(bytes[tap]) - exact[tap];
  }
  while (std::abs(excess) > 0.5F) {
    const int sign = excess > 0 ? 1 : -1;
    std::pair<float, std::size_t> worst = {0, exact.size()};
    for (std::size_t tap = 0; tap < exact.size(); ++tap) {
      const float error = (static_cast<float>(bytes[tap]) - exact[tap]) * static_cast<float>(sign);
      if (error > worst.first && std::abs(bytes[tap] - sign) <= kLargest) worst = {error, tap};
    }
    if (worst.second == exact.size()) break;
    bytes[worst.second] = static_cast<std::int8_t>(bytes[worst.second] - sign);
    excess -= static_cast<float>(sign);
  }
  return excess;
}

}  // namespace

RoundedWeights round_weights(const WeightedLayer& layer, const std::vector<float>& input_scales,
                             const std::vector<float>& input_means) {
  std::vector<float> scales(layer.filters()), corrections(layer.filters()), exact;
  layer.for_each_kernel([&](std::span<const float> kernel, int64_t filter, int64_t channel) {
    for (const float weight : kernel)
      scales[filter] = std::max(scales[filter], std::abs(weight * input_scales[channel]));
  });
  for (float& scale : scales) scale = std::isnormal(scale / kLargest) ? scale / kLargest : 1;

  const Tensor bytes(DType::Int8, layer.weights.shape());
  auto* next = bytes.data<std::int8_t>();
  layer.for_each_kernel([&](std::span<const float> kernel, int64_t filter, int64_t channel) {
    exact.resize(kernel.size());
    std::ranges::transform(kernel, exact.begin(),
                           [&](float weight) { return weight * input_scales[channel] / scales[filter]; });
    const float excess = round_kernel(exact, std::exchange(next, next + kernel.size()));
    if (!input_means.empty())
      corrections[filter] -= excess * scales[filter] * (input_means[channel] / input_scales[channel]);
  });
  return {bytes, std::move(scales), std::move(corrections)};
}

}  // namespace octavo::quantize
