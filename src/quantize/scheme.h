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
  Site input;
  Tensor weights;
  int filter_axis, channel_axis;
  int64_t groups = 1;

  /// Calls `visitor(weight, filter, input channel)` for each weight in order.
  void for_each_weight(const std::function<void(float, int64_t, int64_t)>& visitor) const;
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
};

struct Scheme {
  std::vector<WeightedLayer> layers;
  std::map<Site, Carried> carried;
  /// The nodes from which an INT8 layer can be reached. Others, such as a detector's decoding, see only floats.
  std::vector<bool> feeds_int8;
  std::map<std::string, std::string> float_reasons;  ///< by a layer's output tensor

  /// The tensors that are rounded, and so need ranges.
  std::vector<Site> rounded_sites() const;
};

/// Says why a tensor cannot be rounded; nothing if it can.
using Objection = std::function<std::string(const Site&)>;

Scheme find_scheme(const onnx::ModelProto& model, const std::vector<Shape>& sample_shapes,
                   const Objection& objection = {});

/// How many leading inputs of a mover are data.
int moved_inputs(const onnx::NodeProto& node);

}  // namespace octavo::quantize
