// Where a model is quantized. This follows from its structure alone, never from names.
#pragma once

#include <set>

#include "lower/lower.h"
#include "quantize/cache.h"

namespace octavo::quantize {

/// One channel of a tensor that is rounded to 8 bits.
struct Source {
  Site site;
  int64_t channel;
};

/// A Conv, ConvTranspose, Gemm or MatMul that runs in INT8.
struct WeightedLayer {
  int node;
  std::string output;
  Site input;
  Tensor weights;
  int filter_axis, channel_axis;
  int64_t groups = 1;
  int64_t multiply_adds = 0;

  /// Calls `visitor(weights, filter, input channel)` for each kernel in order. A matrix has kernels of one weight.
  template <class Visitor>
  void for_each_kernel(Visitor visitor) const {
    const int64_t rows = weights.shape()[0], columns = weights.shape()[1], taps = weights.elements() / (rows * columns);
    const float* weight = weights.data<float>();
    for (int64_t row = 0; row < rows; ++row) {
      // Only weights that have their filters first come in groups.
      const int64_t first_channel = row / (rows / groups) * columns;
      for (int64_t column = 0; column < columns; ++column) {
        const int64_t filter = filter_axis == 0 ? row : column,
                      channel = filter_axis == 0 ? first_channel + column : row;
        visitor(std::span(std::exchange(weight, weight + taps), taps), filter, channel);
      }
    }
  }
  int64_t filters() const { return weights.shape()[filter_axis]; }
  bool is_depthwise() const { return groups > 1 && weights.shape()[channel_axis] == 1; }
};

/// A tensor that exists in 8 bits.
struct Carried {
  int rank = 0;
  std::vector<Source> channels;
  /// The node that only moves 8-bit values into it, such as MaxPool or Concat; -1 if it is rounded from float.
  int mover = -1;
  int64_t positions = 1;  ///< values per channel in one sample
  /// Whether it feeds an output, a Softmax or a Sigmoid with at most one layer between, so that its peaks are answers.
  bool is_decisive = false;
};

struct Scheme {
  std::vector<WeightedLayer> layers;
  std::map<Site, Carried> carried;
  /// The nodes from which an INT8 layer can be reached. Others, such as a detector's decoding, see only floats.
  std::vector<bool> feeds_int8;
  FloatLayers float_reasons;
  int64_t multiply_adds = 0;  ///< of all layers

  /// The tensors that are rounded, and so need ranges.
  std::vector<Site> rounded_sites() const;
};

/// Says why a tensor cannot be rounded; nothing if it can.
using Objection = std::function<std::string(const Site&)>;

Scheme find_scheme(const onnx::ModelProto& model, const std::vector<Shape>& sample_shapes,
                   const FloatLayers& in_float = {}, const Objection& objection = {});

}  // namespace octavo::quantize
