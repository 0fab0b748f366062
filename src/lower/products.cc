// Conv, ConvTranspose, MatMul and Gemm.
#include "lower/convolve.h"

namespace octavo::lower {
namespace {

Shape window_taps(const Node& node, const Ref& weights) {
  Shape taps;
  for (int axis = 2; axis < weights.rank(); ++axis) taps.push_back(node->guards().pin(weights.size(axis)));
  return taps;
}

// `channels` of the input must equal `expected`, and the groups must divide the weights' first axis.
int64_t checked_groups(const Node& node, const Ref& weights, const std::function<Dim(int64_t groups)>& expected) {
  const int64_t groups = node.integer("group", 1);
  if (groups < 1 || node->guards().pin(weights.size(0)) % groups != 0 ||
      !node->guards().equal(node[0].size(1), expected(groups))) {
    fail("weights {} in {} group(s) do not fit an input of shape {}", format_shape(samples(weights.shape())), groups,
         format_shape(samples(node[0].shape())));
  }
  return groups;
}

Ref with_bias(const Node& node, const Ref& y) {
  if (!node.has(2)) return y;
  const Ref bias = node[2];
  if (bias.rank() != 1 || !node->guards().equal(bias.size(0), y.size(1))) {
    fail("its bias has shape {} for {} filters; export the model again", format_shape(samples(bias.shape())),
         y.size(1).sample());
  }
  return node->map(y.dtype(), y.shape(), [&](const Index& index) { return y(index) + bias({index[1]}); });
}

Outputs conv(const Node& node) {
  const Ref weights = node.with_rank(1, 3);
  const Window window = Window::over(node, node[0], window_taps(node, weights));
  const int64_t groups = checked_groups(node, weights, [&](int64_t groups) { return weights.size(1) * groups; });
  const Factors factors = Factors::of(node.builder(), node[0], weights, 0);
  node.record_layer(factors.is_integer(), product(window.output_shape(node[0].size(0), product(weights.shape()))));
  return with_bias(node, convolve(node.builder(), factors, window, groups));
}

// Sets each axis's outputs, and its pad_before: how much of the full result is cut from the front.
Window transposed_window(const Node& node, const Ref& weights) {
  Window window = Window::read(node, node[0], window_taps(node, weights));
  const std::size_t count = window.axes.size();
  const Shape extra = node.list("output_padding", Shape(count)), wanted = node.list("output_shape");
  if (extra.size() != count || (!wanted.empty() && wanted.size() < count))
    fail("its output_padding or output_shape has the wrong length");
  const std::string auto_pad = node.text("auto_pad", "NOTSET");
  for (std::size_t i = 0; i < count; ++i) {
    WindowAxis& axis = window.axes[i];
    const Dim full = (axis.size - 1) * axis.stride + axis.extent() + extra[i];
    axis.outputs = full - axis.pad_before - axis.pad_after;
    if (!wanted.empty() || auto_pad.starts_with("SAME")) {
      axis.outputs = wanted.empty() ? axis.size * axis.stride : Dim(wanted[wanted.size() - count + i]);
      const int64_t cut = std::max<int64_t>(node->guards().pin(full - axis.outputs), 0);
      axis.pad_before = auto_pad == "SAME_UPPER" ? cut / 2 : cut - cut / 2;
    }
    if (node->guards().less(axis.outputs, 1) || node->guards().less(axis.size, 1))
      fail("its input is too small for its padding");
  }
  return window;
}

// A plain convolution, with mirrored filters, of the input spread out by the stride.
Outputs conv_transpose(const Node& node) {
  const Ref weights = node.with_rank(1, 3);
  const Window window = transposed_window(node, weights);
  const int64_t groups = checked_groups(node, weights, [&](int64_t) { return weights.size(0); });
  Factors factors = groups == 1 ? Factors::of(node.builder(), node[0], weights, 1) : Factors{node[0], weights};
  const Ref x = factors.input, w = factors.weights;
  const Dim channels = w.size(0) / groups, filters = w.size(1);

  Window plain;
  Dims spread_shape = {x.size(0), x.size(1)}, mirrored_shape = {filters * groups, channels};
  for (const WindowAxis& axis : window.axes) {
    plain.axes.push_back({axis.outputs + axis.extent() - 1, axis.outputs, axis.taps, 1, axis.dilation});
    spread_shape.push_back(plain.axes.back().size);
    mirrored_shape.emplace_back(axis.taps);
  }
  factors.input = node->map(x.dtype(), spread_shape, [&](Index index) {
    Expr hit = 1;
    for (int i = 0; i < count_of(window.axes); ++i) {
      const WindowAxis& axis = window.axes[i];
      const Expr position = index[2 + i] - (axis.extent() - 1 - axis.pad_before);
      index[2 + i] = clamp(position / axis.stride, 0, axis.size - 1);
      hit = hit * equal(index[2 + i] * axis.stride, position);
    }
    return select(hit, x(index), factors.zero_point);
  });
  factors.weights = node->map(w.dtype(), mirrored_shape, [&](Index index) {
    const Expr filter = index[0];
    index[0] = filter / filters * channels + index[1];
    index[1] = filter % filters;
    for (int i = 0; i < count_of(window.axes); ++i) index[2 + i] = window.axes[i].taps - 1 - index[2 + i];
    return w(index);
  });
  node.record_layer(factors.is_integer(), product(x.shape()) / x.size(1) * product(w.shape()));
  return with_bias(node, convolve(node.builder(), factors, plain, groups));
}

void check_depths(const Node& node, const Dim& left, const Dim& right) {
  if (node->guards().equal(left, right)) return;
  fail("it cannot multiply {} by {}", format_shape(samples(node[0].shape())), format_shape(samples(node[1].shape())));
}

// [..., depth] times a matrix, as a 1x1 convolution whose pixels are the rows.
Ref times_matrix(const Node& node, Factors factors, int filter_axis) {
  const Ref x = factors.input;
  check_depths(node, x.shape().back(), factors.weights.size(1 - filter_axis));
  Dims shape = x.shape(), rows = {shape.begin(), shape.end() - 1};
  shape.back() = factors.weights.size(filter_axis);
  if (rows.size() > 3) rows = {product(rows)};
  rows.resize(3, 1);
  factors.input = node->permute(node->reshape(x, {rows[0], rows[1], rows[2], x.shape().back()}), {0, 3, 1, 2});
  if (const std::optional<Tensor> fixed = node->constant(factors.weights)) {
    // Far quicker than folding the permutation below.
    const Tensor filters = transposed(*fixed, {filter_axis, 1 - filter_axis});
    factors.weights = node->add_constant(filters.reshaped({filters.shape()[0], filters.shape()[1], 1, 1}));
  } else {
    factors.weights = node->permute(factors.weights, {filter_axis, 1 - filter_axis, -1, -1});
  }
  node.record_layer(factors.is_integer(), product(x.shape()) * shape.back());
  const Ref y = convolve(node.builder(), factors, {{{rows[1], rows[1]}, {rows[2], rows[2]}}}, 1);
  return node->reshape(node->permute(y, {0, 2, 3, 1}), shape);
}

Outputs matmul(const Node& node) {
  const Ref left = node.with_rank(0, 1), right = node.with_rank(1, 1);
  if (right.rank() == 2) return times_matrix(node, Factors::of(node.builder(), left, right, 1), 1);

  const Ref a = left.rank() == 1 ? node->permute(left, {-1, 0}) : left;
  const Ref b = right.rank() == 1 ? node->permute(right, {0, -1}) : right;
  const Dim depth = a.shape().back();
  check_depths(node, depth, b.size(b.rank() - 2));
  const Dims batch =
      node->broadcast({a.shape().begin(), a.shape().end() - 2}, {b.shape().begin(), b.shape().end() - 2});
  const auto joined = []<class T>(std::vector<T> front, const T& row, const T& column) {
    front.insert(front.end(), {row, column});
    return front;
  };
  const Dim rows = a.size(a.rank() - 2), columns = b.shape().back();
  Dims shape = joined(batch, rows, columns);
  node.record_layer(false, product(shape) * depth);
  const Ref y = node->reduce(a.dtype(), shape, Op::Add, {depth}, [&](const Index& index, const Index& k) {
    const Index outer(index.begin(), index.end() - 2);
    return node->broadcast_load(a, joined(batch, rows, depth), joined(outer, index[outer.size()], k[0])) *
           node->broadcast_load(b, joined(batch, depth, columns), joined(outer, k[0], index.back()));
  });
  if (left.rank() == 1) shape.erase(shape.end() - 2);
  if (right.rank() == 1) shape.pop_back();
  return node->reshape(y, shape);
}

Outputs gemm(const Node& node) {
  const int rank = node.with_rank(0, 1).rank();
  if (node[1].rank() != 2) fail("its second input must be a matrix");
  const int filter_axis = node.flag("transB") ? 0 : 1;
  Factors factors = Factors::of(node.builder(), node[0], node[1], filter_axis);
  if (node.flag("transA") && rank > 1) {
    std::vector<int> order = first_axes(rank);
    std::swap(order[rank - 2], order[rank - 1]);
    factors.input = node->permute(factors.input, order);
  }
  const Ref y = times_matrix(node, factors, filter_axis);
  return node->map(y.dtype(), y.shape(), [&](const Index& index) {
    const Expr scaled = y(index) * node.number("alpha", 1);
    return node.has(2) && node.number("beta", 1) != 0
               ? scaled + node->broadcast_load(node[2], y.shape(), index) * node.number("beta", 1)
               : scaled;
  });
}

}  // namespace

void add_products(Operators& operators) {
  operators["Conv"] = {conv};
  operators["ConvTranspose"] = {conv_transpose};
  operators["MatMul"] = {matmul};
  operators["Gemm"] = {gemm};
}

}  // namespace octavo::lower
