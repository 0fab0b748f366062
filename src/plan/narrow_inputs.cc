#include "plan/passes.h"

namespace octavo::plan {
namespace {

using ir::Expr;

constexpr int kPiece = 16;

int64_t folded_channels(const ir::Conv& conv) {
  return round_up(int64_t{conv.stride[0]} * conv.stride[1] * conv.channels(), kPiece);
}

// Channel (dy * stride_x + dx) * channels + c of a folded pixel is channel c at (dy, dx) of its block.
ir::Value folded_input(const ir::Graph& graph, const ir::Value& value, const ir::Conv& conv, const Shape& taps) {
  const ir::Value& input = graph[conv.input];
  const ir::Index index = ir::loop_index(4);
  const Expr cell = index[1] / conv.channels();
  const std::array<Expr, 2> within_block = {cell / conv.stride[1], cell % conv.stride[1]};
  ir::Index source = {index[0], index[1] % conv.channels()};
  Dims shape = {input.shape[0], folded_channels(conv)};
  Expr inside = cell < conv.stride[0] * conv.stride[1];
  for (const int axis : {0, 1}) {
    const Expr position = index[2 + axis] * conv.stride[axis] + within_block[axis] - conv.pad_before[axis];
    source.push_back(clamp(position, 0, input.shape[2 + axis] - 1));
    inside = inside & equal(source.back(), position);
    shape.push_back(value.shape[2 + axis] + taps[axis] - 1);
  }
  return {value.name, input.dtype, shape, ir::Map{}, select(inside, graph.load(conv.input, source), conv.zero_point)};
}

Tensor folded_weights(const ir::Conv& conv, const Shape& taps, std::array<int, 2> block, int64_t channels) {
  Tensor folded = zeros(conv.weights.dtype(), {conv.filters(), taps[0], taps[1], channels});
  const auto [down, across] = block;
  const int64_t bytes = size_of(folded.dtype()), run = bytes * conv.channels();
  Shape at(3);
  for (int64_t from = 0; from < conv.weights.elements() * bytes;
       from += run, next_index(at, std::span(conv.weights.shape()).first(3))) {
    const int64_t pixel = (at[0] * taps[0] + at[1] / down) * taps[1] + at[2] / across;
    const int64_t channel = (at[1] % down * across + at[2] % across) * conv.channels();
    std::copy_n(conv.weights.data<char>() + from, run, folded.data<char>() + (pixel * channels + channel) * bytes);
  }
  return folded;
}

// Bytes past a pixel's channels meet weights of 0, but FP16 ones could be NaN.
void fill_up(ir::Graph& graph, ir::Value& value) {
  auto& conv = std::get<ir::Conv>(value.primitive);
  ir::Index index = ir::loop_index(4);
  const Expr channel = std::exchange(index[1], min(index[1], conv.all_channels() - 1));
  Dims shape = graph[conv.input].shape;
  shape[1] = round_up(conv.all_channels(), 8);
  conv.input = graph.add({value.name, DType::Float32, shape, ir::Map{},
                          select(channel < conv.all_channels(), graph.load(conv.input, index), 0)});
  if (conv.groups == 1) conv.weights = folded_weights(conv, {conv.taps(0), conv.taps(1)}, {1, 1}, shape[1].sample());
}

}  // namespace

void fold_narrow_inputs(ir::Graph& graph) {
  for (const ir::ValueId id : graph.schedule(graph.outputs)) {
    const auto* conv = graph[id].as<ir::Conv>();
    if (conv == nullptr || !(conv->is_integer() || conv->is_half())) continue;
    const int64_t block = int64_t{conv->stride[0]} * conv->stride[1];
    const bool fills_block = conv->stride[0] <= conv->taps(0) && conv->stride[1] <= conv->taps(1);
    const bool is_narrow = block * conv->channels() <= kPiece || (conv->channels() <= kPiece / 4 && fills_block);
    if (block == 1 || !is_narrow || conv->dilation != std::array{1, 1}) {
      if (conv->is_half() && conv->all_channels() % 8 != 0) fill_up(graph, graph[id]);
      continue;
    }
    const Shape taps = {ceil_div(conv->taps(0), conv->stride[0]), ceil_div(conv->taps(1), conv->stride[1])};
    graph[id].primitive = ir::Conv{.input = graph.add(folded_input(graph, graph[id], *conv, taps)),
                                   .weights = folded_weights(*conv, taps, conv->stride, folded_channels(*conv)),
                                   .model_weights = conv->model_weights,
                                   .zero_point = conv->zero_point};
  }
}

}  // namespace octavo::plan
