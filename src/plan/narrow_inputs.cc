#include "plan/passes.h"

namespace octavo::plan {
namespace {

using ir::Expr;

constexpr int kFoldedChannels = 16;

// Channel (dy * stride_x + dx) * channels + c of a folded pixel is channel c at (dy, dx) of its block.
ir::Value folded_input(const ir::Graph& graph, const ir::Value& value, const ir::Conv& conv, const Shape& taps) {
  const ir::Value& input = graph[conv.input];
  const ir::Index index = ir::loop_index(4);
  const Expr cell = index[1] / conv.channels();
  const std::array<Expr, 2> within_block = {cell / conv.stride[1], cell % conv.stride[1]};
  ir::Index source = {index[0], index[1] % conv.channels()};
  Dims shape = {input.shape[0], kFoldedChannels};
  Expr inside = cell < conv.stride[0] * conv.stride[1];
  for (const int axis : {0, 1}) {
    const Expr position = index[2 + axis] * conv.stride[axis] + within_block[axis] - conv.pad_before[axis];
    source.push_back(clamp(position, 0, input.shape[2 + axis] - 1));
    inside = inside & equal(source.back(), position);
    shape.push_back(value.shape[2 + axis] + taps[axis] - 1);
  }
  return {value.name, input.dtype, shape, ir::Map{}, select(inside, graph.load(conv.input, source), conv.zero_point)};
}

Tensor folded_weights(const ir::Conv& conv, const Shape& taps) {
  Tensor folded = zeros(DType::Int8, {conv.filters(), taps[0], taps[1], kFoldedChannels});
  const auto [down, across] = conv.stride;
  Shape at(4);
  for (const std::int8_t weight : elements_of<std::int8_t>(conv.weights)) {
    const int64_t pixel = (at[0] * taps[0] + at[1] / down) * taps[1] + at[2] / across;
    const int64_t channel = (at[1] % down * across + at[2] % across) * conv.channels() + at[3];
    folded.data<std::int8_t>()[pixel * kFoldedChannels + channel] = weight;
    next_index(at, conv.weights.shape());
  }
  return folded;
}

}  // namespace

void fold_narrow_inputs(ir::Graph& graph) {
  for (const ir::ValueId id : graph.schedule(graph.outputs)) {
    const auto* conv = graph[id].as<ir::Conv>();
    if (conv == nullptr || !conv->is_integer() || conv->dilation != std::array{1, 1}) continue;
    const int64_t block = int64_t{conv->stride[0]} * conv->stride[1];
    if (block == 1 || block * conv->channels() > kFoldedChannels) continue;
    const Shape taps = {ceil_div(conv->taps(0), conv->stride[0]), ceil_div(conv->taps(1), conv->stride[1])};
    graph[id].primitive = ir::Conv{.input = graph.add(folded_input(graph, graph[id], *conv, taps)),
                                   .weights = folded_weights(*conv, taps),
                                   .model_weights = conv->model_weights,
                                   .zero_point = conv->zero_point};
  }
}

}  // namespace octavo::plan
