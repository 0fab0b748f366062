// QuantizeLinear, DequantizeLinear, and the statistics that calibration gathers for them.
#include "ir/tally.h"
#include "lower/node.h"

namespace octavo::lower {
namespace {

// The node's scales and zero points, with `source` set to its first input.
Quantization read_steps(const Node& node) {
  const std::optional<Tensor> scales = node->constant(node[1]);
  const std::optional<Tensor> zero_points = node.has(2) ? node->constant(node[2]) : std::nullopt;
  if (!scales || (node.has(2) && !zero_points)) fail("its scale and zero point must be constants");
  if (node.integer("block_size", 0) != 0 || scales->shape().size() > 1 || scales->dtype() != DType::Float32) {
    fail("its scale must be float32, per tensor or per channel");
  }
  Quantization steps{node[0], to_vector<float>(*scales), {}};
  steps.zero_points = zero_points ? to_vector<int>(*zero_points) : std::vector<int>(steps.scales.size());
  if (!steps.is_per_tensor()) steps.axis = to_axis(node.integer("axis", 1), node[0].rank());
  if (steps.scales.empty() || steps.zero_points.size() != steps.scales.size() ||
      (!steps.is_per_tensor() && !node->guards().equal(node[0].size(steps.axis), std::ssize(steps.scales)))) {
    fail("its {} scales and {} zero points do not fit the shape {}", steps.scales.size(), steps.zero_points.size(),
         format_shape(samples(node[0].shape())));
  }
  return steps;
}

Outputs quantize_linear(const Node& node) {
  Quantization steps = read_steps(node);
  const Ref x = node[0];
  const int64_t declared = node.integer("output_dtype", 0);
  const DType dtype = node.has(2)     ? node[2].dtype()
                      : declared != 0 ? model::to_dtype(static_cast<int>(declared))
                                      : DType::UInt8;
  if (!is_byte(dtype)) fail("it quantizes to {}; only int8 and uint8 are supported", name_of(dtype));

  if (const Quantization* earlier = node->quantization_of(x); earlier != nullptr && earlier->source.dtype() == dtype) {
    steps.source = earlier->source;
    if (steps.same_steps(*earlier)) return earlier->source;
  }
  return node->map(dtype, x.shape(), [&](const Index& index) {
    const Expr scaled = cast(x(index), DType::Float32) / along_axis(node.builder(), steps.scales, index, steps.axis);
    const Expr zero = cast(along_axis(node.builder(), steps.zero_points, index, steps.axis), DType::Float32);
    return apply(dtype == DType::Int8 ? Op::ToInt8 : Op::ToUInt8,
                 {zero.number() == 0 ? scaled : apply(Op::Round, {scaled}) + zero});
  });
}

Outputs dequantize_linear(const Node& node) {
  if (is_float(node[0].dtype()) || node[0].dtype() == DType::Int64)
    fail("it cannot dequantize {}", name_of(node[0].dtype()));
  return node->dequantize(read_steps(node));
}

// Calibration's probe; no model from outside may use it.
Outputs tally_channels(const Node& node) {
  const Ref x = node[0];
  const int axis = to_axis(node.integer("axis", 1), x.rank());
  const bool counts = node.flag("counts");
  Dims window = x.shape();
  window[axis] = 1;
  const auto term = [&](const Index& index, Index position) {
    position[axis] = index[1];
    return x(position);
  };
  return node->reduce(DType::Int64, {counts ? 1 + tally::kBins : 1, x.size(axis)},
                      counts ? Op::Histogram : Op::Extremes, window, term, [](const Expr&, const Index&) { return 0; });
}

}  // namespace

void add_quantization(Operators& operators) {
  operators[kTallyOperator] = {tally_channels};
  operators["QuantizeLinear"] = {quantize_linear};
  operators["DequantizeLinear"] = {dequantize_linear};
}

}  // namespace octavo::lower
