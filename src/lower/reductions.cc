// Operators that reduce whole axes, and the normalisations built on them.
#include "lower/node.h"

namespace octavo::lower {
namespace {

using Unary = std::function<Expr(const Expr&)>;

// Some axes of a shape, to be reduced. Results keep them with size 1.
class Axes {
 public:
  Axes(const Node& node, Dims shape, std::vector<int> axes)
      : node_(node), shape_(std::move(shape)), axes_(std::move(axes)) {
    std::ranges::sort(axes_);
    for (const int axis : axes_) window_.push_back(std::exchange(shape_[axis], 1));
  }

  Dim count() const { return product(window_); }

  Ref reduce(DType dtype, Op combine, const Builder::Element& element, const Builder::Epilogue& epilogue = {}) const {
    const std::optional<Dim> parts = parts_of_last_axis();
    Dims shape = shape_, window = window_;
    if (parts) window.back() = window.back() / (shape[axes_.back()] = *parts);
    const auto term = [&](Index index, Index position) {
      if (parts) position.back() = position.back() * *parts + index[axes_.back()];
      for (int i = 0; i < count_of(axes_); ++i) index[axes_[i]] = position[i];
      return element(index);
    };
    if (!parts) return node_->reduce(dtype, shape, combine, window, term, epilogue);
    const Ref partial = node_->reduce(element(loop_index(count_of(shape)))->type, shape, combine, window, term);
    const auto part = [&](Index index, const Index& position) {
      index[axes_.back()] = position[0];
      return partial(index);
    };
    return node_->reduce(dtype, shape_, combine, {*parts}, part, epilogue);
  }

  Ref mean(DType dtype, const Builder::Element& element) const {
    return reduce(dtype, Op::Add, element, [&](const Expr& sum, const Index&) { return sum / count(); });
  }

  /// The sum of exp(x - largest).
  Ref exponential_sum(const Ref& x, const Ref& largest) const {
    return reduce(x.dtype(), Op::Add, [&](const Index& index) { return apply(Op::Exp, {x(index) - largest(index)}); });
  }

  Ref keep_or_drop(const Ref& reduced) const {
    if (node_.flag("keepdims", true)) return reduced;
    std::vector<int> kept;
    for (int axis = 0; axis < reduced.rank(); ++axis) {
      if (!std::ranges::binary_search(axes_, axis)) kept.push_back(axis);
    }
    return node_->permute(reduced, kept);
  }

 private:
  // A large window has too few results to keep a device busy, so parts of it are reduced side by side first.
  std::optional<Dim> parts_of_last_axis() const {
    constexpr int64_t kLargestImage = 1024, kMostParts = 256;
    Guards& guards = node_->guards();
    if (window_.empty() || window_.back() == 1) return std::nullopt;
    const Dim& last = window_.back();
    if (count() != last) return guards.less(kLargestImage, count()) ? std::optional(last) : std::nullopt;
    for (int64_t parts = kMostParts; parts >= 16 && guards.less(kLongestRow, last); parts /= 4) {
      if (guards.equal(last / parts * parts, last)) return parts;
    }
    return std::nullopt;
  }

  const Node& node_;
  Dims shape_, window_;
  std::vector<int> axes_;
};

Axes axes_from(const Node& node, const Ref& x, int first) {
  std::vector<int> axes;
  for (int axis = first; axis < x.rank(); ++axis) axes.push_back(axis);
  return {node, x.shape(), axes};
}

Axes named_axes(const Node& node) {
  const std::vector<int> axes = node.axes(1, node[0].rank());
  return axes.empty() && !node.flag("noop_with_empty_axes") ? axes_from(node, node[0], 0)
                                                            : Axes(node, node[0].shape(), axes);
}

Axes single_axis(const Node& node, int otherwise) {
  return {node, node[0].shape(), {to_axis(node.integer("axis", otherwise), node[0].rank())}};
}

Operator reduction(Op combine, const Unary& before = std::identity{}, const Unary& after = std::identity{}) {
  return {[=](const Node& node) {
    const Axes axes = named_axes(node);
    const Ref x = node[0];
    const auto epilogue = [&](const Expr& sum, const Index&) {
      if (x.dtype() == DType::Bool) return clamp(sum, 0, 1);
      return convert(after(sum), x.dtype());
    };
    return axes.keep_or_drop(
        axes.reduce(x.dtype(), combine, [&](const Index& index) { return before(x(index)); }, epilogue));
  }};
}

Unary in_float(Op op) {
  return [op](const Expr& x) { return apply(op, {is_float(x->type) ? x : cast(x, DType::Float64)}); };
}

Outputs log_sum_exp(const Node& node) {
  const Axes axes = named_axes(node);
  const Ref x = node[0];
  // An infinite largest value would turn the differences into NaN.
  const Ref largest = axes.reduce(x.dtype(), Op::Max, x,
                                  [](const Expr& top, const Index&) { return select(equal(top - top, 0), top, 0); });
  const Ref sum = axes.exponential_sum(x, largest);
  return axes.keep_or_drop(
      node->map(x.dtype(), sum.shape(), [&](const Index& i) { return apply(Op::Log, {sum(i)}) + largest(i); }));
}

Operator softmax(bool logarithmic) {
  return {[=](const Node& node) {
    const Axes axis = single_axis(node, -1);
    const Ref x = node[0], largest = axis.reduce(x.dtype(), Op::Max, x), sum = axis.exponential_sum(x, largest);
    return node->map(x.dtype(), x.shape(), [&](const Index& index) {
      const Expr shifted = x(index) - largest(index);
      return logarithmic ? shifted - apply(Op::Log, {sum(index)}) : apply(Op::Exp, {shifted}) / sum(index);
    });
  }};
}

Ref position_of(const Node& node, Op extreme, int usual_axis) {
  const Ref x = node[0];
  const int along = to_axis(node.integer("axis", usual_axis), x.rank());
  const Axes axis = single_axis(node, usual_axis);
  const Ref best = axis.reduce(x.dtype(), extreme, x);
  const bool last = node.flag("select_last_index");
  return axis.keep_or_drop(axis.reduce(DType::Int64, last ? Op::Max : Op::Min, [&](const Index& index) {
    const Expr found = max(equal(x(index), best(index)), 1 - equal(x(index), x(index)));
    return select(found, index[along], last ? Dim(0) : x.size(along));
  }));
}

Outputs hardmax(const Node& node) {
  const Ref best = position_of(node, Op::Max, -1);
  const int axis = to_axis(node.integer("axis", -1), best.rank());
  return node->map(node[0].dtype(), node[0].shape(),
                   [&](const Index& index) { return equal(cast(best(index), DType::Int32), index[axis]); });
}

Ref norm_over(const Node& node, const Axes& axes) {
  const int64_t order = node.integer("p", 2);
  return axes.reduce(
      node[0].dtype(), Op::Add,
      [&](const Index& index) { return power(apply(Op::Abs, {node[0](index)}), static_cast<double>(order)); },
      [&](const Expr& sum, const Index&) { return power(sum, 1.0 / static_cast<double>(order)); });
}

Outputs lp_normalization(const Node& node) {
  const Ref x = node[0], norm = norm_over(node, single_axis(node, -1));
  return node->map(x.dtype(), x.shape(),
                   [&](const Index& index) { return select(equal(norm(index), 0), 0, x(index) / norm(index)); });
}

Outputs local_response_normalization(const Node& node) {
  const Ref x = node.with_rank(0, 2);
  const int64_t size = node.integer("size", 1);
  const auto square = [&](Index index, const Index& neighbour) {
    const Expr channel = index[1] + neighbour[0] - (size - 1) / 2;
    index[1] = clamp(channel, 0, x.size(1) - 1);
    return select(equal(index[1], channel), x(index) * x(index), 0);
  };
  return node->reduce(x.dtype(), x.shape(), Op::Add, {size}, square, [&](const Expr& sum, const Index& index) {
    return x(index) / power(sum * (node.number("alpha", 1e-4) / static_cast<double>(size)) + node.number("bias", 1),
                            node.number("beta", 0.75));
  });
}

// (x - mean) / deviation over the axes from `first` on. Returns it with the mean and the inverse deviation.
Outputs standardise(const Node& node, const Ref& x, int first) {
  const Axes axes = axes_from(node, x, first);
  const Ref mean = axes.mean(x.dtype(), x);
  const auto centred = [&](const Index& index) { return x(index) - mean(index); };
  const Ref inverse = axes.reduce(
      x.dtype(), Op::Add, [&](const Index& index) { return centred(index) * centred(index); },
      [&](const Expr& sum, const Index&) {
        return 1 / apply(Op::Sqrt, {sum / axes.count() + node.number("epsilon", 1e-5)});
      });
  Outputs outputs =
      node->map(x.dtype(), x.shape(), [&](const Index& index) { return centred(index) * inverse(index); });
  outputs.insert(outputs.end(), {mean, inverse});
  return outputs;
}

Outputs layer_normalization(const Node& node) {
  Outputs outputs = standardise(node, node[0], to_axis(node.integer("axis", -1), node[0].rank()));
  const Ref y = outputs[0];
  outputs[0] = node->map(y.dtype(), y.shape(), [&](const Index& index) {
    return y(index) * node->broadcast_load(node[1], y.shape(), index) +
           (node.has(2) ? node->broadcast_load(node[2], y.shape(), index) : 0);
  });
  return outputs;
}

Outputs instance_normalization(const Node& node) {
  const Ref y = standardise(node, node.with_rank(0, 2), 2)[0];
  return node->map(y.dtype(), y.shape(), [&](const Index& index) {
    const auto parameter = [&](int input) { return node->broadcast_load(node[input], {y.size(1)}, {index[1]}); };
    return y(index) * parameter(1) + parameter(2);
  });
}

}  // namespace

void add_reductions(Operators& operators) {
  const Unary square = [](const Expr& x) { return x * x; };
  operators["ReduceSum"] = reduction(Op::Add);
  operators["ReduceProd"] = reduction(Op::Mul);
  operators["ReduceMin"] = reduction(Op::Min);
  operators["ReduceMax"] = reduction(Op::Max);
  operators["ReduceSumSquare"] = reduction(Op::Add, square);
  operators["ReduceL1"] = reduction(Op::Add, [](const Expr& x) { return apply(Op::Abs, {x}); });
  operators["ReduceL2"] = reduction(Op::Add, square, in_float(Op::Sqrt));
  operators["ReduceLogSum"] = reduction(Op::Add, std::identity{}, in_float(Op::Log));
  operators["ReduceLogSumExp"] = {log_sum_exp};
  operators["ReduceMean"] = {[](const Node& node) {
    const Axes axes = named_axes(node);
    return axes.keep_or_drop(axes.mean(node[0].dtype(), node[0]));
  }};
  operators["GlobalAveragePool"] = {
      [](const Node& node) { return axes_from(node, node[0], 2).mean(node[0].dtype(), node[0]); }};
  operators["GlobalMaxPool"] = {
      [](const Node& node) { return axes_from(node, node[0], 2).reduce(node[0].dtype(), Op::Max, node[0]); },
      first_input};
  operators["GlobalLpPool"] = {[](const Node& node) { return norm_over(node, axes_from(node, node[0], 2)); }};
  operators["ArgMax"] = {[](const Node& node) { return position_of(node, Op::Max, 0); }};
  operators["ArgMin"] = {[](const Node& node) { return position_of(node, Op::Min, 0); }};
  operators["Hardmax"] = {hardmax};
  operators["LpNormalization"] = {lp_normalization};
  operators["LRN"] = {local_response_normalization};
  operators["Softmax"] = softmax(false);
  operators["LogSoftmax"] = softmax(true);
  operators["LayerNormalization"] = {layer_normalization};
  operators["InstanceNormalization"] = {instance_normalization};
}

}  // namespace octavo::lower
