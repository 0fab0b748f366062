// MatMul, MatMulInteger and Gemm.
#include "lower/convolve.h"

namespace octavo::lower {
namespace {

void check_depths(const Node& node, const Dim& left, const Dim& right) {
  if (node->guards().equal(left, right)) return;
  fail("it cannot multiply {} by {}", format_shape(samples(node[0].shape())), format_shape(samples(node[1].shape())));
}

Ref linear_layer(const Node& node, const Factors& factors, int filter_axis) {
  check_depths(node, factors.input.shape().back(), factors.weights.size(1 - filter_axis));
  node.record_layer(factors.is_integer(), product(factors.input.shape()) * factors.weights.size(filter_axis));
  return times_matrix(node.builder(), factors, filter_axis);
}

Ref matmul(const Node& node, const Factors& factors) {
  const Ref left = factors.input, right = factors.weights;
  if (right.rank() == 2) return linear_layer(node, factors, 1);
  const Ref a = left.rank() == 1 ? node->permute(left, {-1, 0}) : left;
  const Ref b = right.rank() == 1 ? node->permute(right, {0, -1}) : right;
  check_depths(node, a.shape().back(), b.size(b.rank() - 2));
  const Ref y = times_matrices(node.builder(), a, b);
  Dims shape = y.shape();
  node.record_layer(false, product(shape) * a.shape().back());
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
  const Ref y = linear_layer(node, factors, filter_axis);
  return node->map(y.dtype(), y.shape(), [&](const Index& index) {
    const Expr scaled = y(index) * node.number("alpha", 1);
    return node.has(2) && node.number("beta", 1) != 0
               ? scaled + node->broadcast_load(node[2], y.shape(), index) * node.number("beta", 1)
               : scaled;
  });
}

}  // namespace

void add_products(Operators& operators) {
  operators["MatMul"] = {[](const Node& node) {
    const Ref left = node.with_rank(0, 1), right = node.with_rank(1, 1);
    return matmul(node, right.rank() == 2 ? Factors::of(node.builder(), left, right, 1) : Factors{left, right});
  }};
  operators["MatMulInteger"] = {[](const Node& node) { return matmul(node, Factors::of_integers(node, 1)); }};
  operators["Gemm"] = {gemm};
}

}  // namespace octavo::lower
