// QuantizeLinear, DequantizeLinear, and the statistics that calibration gathers for them.
#include "ir/tally.h"
#include "lower/node.h"

namespace octavo::lower {
namespace {

// The node's scales and zero points, with `source` set to its first input, if they are constants that kernels can use.
std::optional<Quantization> fixed_steps(const Node& node) {
  const std::optional<Tensor> scales = node->constant(node[1]);
  const std::optional<Tensor> zero_points = node.has(2) ? node->constant(node[2]) : std::nullopt;
  if (!scales || (node.has(2) && !zero_points) || node.integer("block_size", 0) != 0) return std::nullopt;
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

// The scale (input 1) or zero point (input 2) of an element.
Expr step_at(const Node& node, int input, Index index) {
  if (!node.has(input)) return 0;
  if (product(node[input].shape()) == 1) return node.scalar(input);
  const int axis = to_axis(node.integer("axis", 1), node[0].rank());
  const int64_t block = node.integer("block_size", 0);
  if (block <= 0) return node->broadcast_load(node[input], {node[0].size(axis)}, {index[axis]});
  Dims shape = node[0].shape();
  shape[axis] = shape[axis].parts_of(block);
  index[axis] = index[axis] / block;
  return node->broadcast_load(node[input], shape, index);
}

Outputs quantize_linear(const Node& node) {
  std::optional<Quantization> steps = fixed_steps(node);
  const Ref x = node[0];
  const int64_t declared = node.integer("output_dtype", 0);
  const DType dtype = node.has(2)     ? node[2].dtype()
                      : declared != 0 ? model::to_dtype(static_cast<int>(declared))
                                      : DType::UInt8;
  if (is_float(dtype) || size_of(dtype) > 2) fail("it quantizes to {}; use 8 or 16 bits", name_of(dtype));

  if (const Quantization* earlier = node->quantization_of(x);
      steps && earlier != nullptr && earlier->source.dtype() == dtype) {
    steps->source = earlier->source;
    if (steps->same_steps(*earlier)) return earlier->source;
  }
  return node->map(dtype, x.shape(), [&](const Index& index) {
    const Expr scaled =
        cast(x(index), DType::Float32) / (steps ? along_axis(node.builder(), steps->scales, index, steps->axis)
                                                : cast(step_at(node, 1, index), DType::Float32));
    const Expr zero =
        cast(steps ? along_axis(node.builder(), steps->zero_points, index, steps->axis) : step_at(node, 2, index),
             DType::Float32);
    const Expr shifted = apply(Op::Round, {scaled}) + zero;
    if (!is_byte(dtype)) return dtype == DType::Int16 ? clamp(shifted, -32768, 32767) : clamp(shifted, 0, 65535);
    return apply(dtype == DType::Int8 ? Op::ToInt8 : Op::ToUInt8, {zero.number() == 0 ? scaled : shifted});
  });
}

Outputs dequantize_linear(const Node& node) {
  if (compute_type(node[0].dtype()) != DType::Int32) fail("it cannot dequantize {}", name_of(node[0].dtype()));
  if (const std::optional<Quantization> steps = fixed_steps(node)) return node->dequantize(*steps);
  return node->map(DType::Float32, node[0].shape(), [&](const Index& index) {
    return cast(node[0](index) - step_at(node, 2, index), DType::Float32) * step_at(node, 1, index);
  });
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
