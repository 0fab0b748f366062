#include "cpu/packed_filters.h"

#include <cstring>
#include <numeric>

namespace octavo::cpu {
namespace {

const Gemm& gemm_for(const Kernels& kernels, const plan::Convolution& conv) {
  if (conv.is_depthwise) return conv.is_integer() ? kernels.depthwise_int8 : kernels.depthwise_fp32;
  return conv.is_integer() ? kernels.int8 : kernels.fp32;
}

template <class Packed, class Weight>
void pack(const plan::Convolution& conv, PackedFilters& filters) {
  constexpr int64_t kPerStep = 4 / sizeof(Packed);
  const int64_t depth = conv.weights.elements() / conv.filters(), taps = depth / conv.channels();
  const int64_t run = conv.is_depthwise ? 1 : filters.taps_per_run * conv.channels(),
                runs = taps / filters.taps_per_run;
  std::vector<Packed> line(filters.steps * kPerStep);
  for (int64_t filter = 0; filter < conv.filters(); ++filter) {
    const Weight* weights =
        conv.weights.data<Weight>() + filter * depth + (conv.is_depthwise ? filter % conv.channels() : 0);
    for (int64_t i = 0; i < runs; ++i)
      std::copy_n(weights + i * (depth / runs), run,
                  line.begin() + i * std::max<int64_t>(filters.run_steps * kPerStep, 1));

    const int64_t first = filter / filters.panel_width * filters.panel_width,
                  width = std::min<int64_t>(filters.panel_width, filters.columns - first);
    int* const column = reinterpret_cast<int*>(filters.panels) + first * filters.steps + filter - first;
    for (int64_t step = 0, steps = filters.steps; step < steps; ++step)
      std::memcpy(column + step * width, &line[step * kPerStep], 4);
    if constexpr (std::is_integral_v<Weight>) {
      const Packed* const packed = line.data();
      int sum = 0;
#pragma omp simd reduction(+ : sum)
      for (std::size_t i = 0; i < line.size(); ++i) sum += packed[i];
      filters.initial.data<int>()[filter] =
          -sum * (conv.zero_point + (filters.gemm.is_signed ? -filters.flip : filters.flip));
    }
  }
}

}  // namespace

PackedFilters::PackedFilters(const Kernels& kernels, const plan::Convolution& conv)
    : gemm(gemm_for(kernels, conv)),
      flip(conv.is_integer() && (conv.pixels.dtype == DType::Int8) != gemm.is_signed ? 128 : 0),
      is_staged(conv.is_padded() || flip != 0 || gemm.input_bytes != size_of(conv.pixels.dtype) ||
                conv.all_channels() <= 4),
      taps_per_run(!conv.is_depthwise && conv.groups == 1 && conv.dilation[1] == 1 &&
                           (is_staged || conv.pitch == conv.channels())
                       ? conv.taps(1)
                       : 1),
      run_steps(conv.is_depthwise
                    ? 0
                    : static_cast<int>(ceil_div(int64_t{taps_per_run} * conv.channels() * gemm.input_bytes, 4))),
      panel_width(std::gcd(gemm.vector_columns * gemm.max_vectors,
                           conv.groups > 1 && !conv.is_depthwise ? conv.group_filters() : 0)),
      steps(conv.is_depthwise
                ? ceil_div(int64_t{conv.taps(0)} * conv.taps(1) * gemm.input_bytes, 4)
                : round_up(int64_t{run_steps} * conv.taps(0) * conv.taps(1) / taps_per_run, gemm.step_unit)),
      columns(round_up(conv.filters(), gemm.vector_columns)),
      initial(zeros(DType::Int32, {columns})) {}

void PackedFilters::fill(const plan::Convolution& conv, char* memory) {
  panels = memory;
  if (columns != conv.filters()) std::memset(panels, 0, bytes());
  if (gemm.input_bytes == 1) pack<std::int8_t, std::int8_t>(conv, *this);
  if (gemm.input_bytes == 2) pack<std::int16_t, std::int8_t>(conv, *this);
  if (gemm.input_bytes == 4) pack<float, float>(conv, *this);
}

}  // namespace octavo::cpu
