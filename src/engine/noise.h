#pragma once

#include <random>

#include "model/model.h"

namespace octavo::engine {

/// Draws the values of the Random operators, on the host. A node with a seed gives the same series in every session.
class Noise {
 public:
  /// `like` is the node's input, if it has one.
  Tensor draw(const onnx::NodeProto& node, const Tensor* like);

 private:
  std::map<const onnx::NodeProto*, std::mt19937_64> generators_;
};

}  // namespace octavo::engine
