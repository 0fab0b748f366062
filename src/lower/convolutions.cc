// Conv, ConvInteger and ConvTranspose.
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

Ref conv(const Node& node, const Factors& factors) {
  const Ref weights = node.with_rank(1, 3);
  const Window window = Window::over(node, node[0], window_taps(node, weights));
  const int64_t groups = checked_groups(node, weights, [&](int64_t groups) { return weights.size(1) * groups; });
  node.record_layer(factors.is_integer(), product(window.output_shape(node[0].size(0), product(weights.shape()))));
  return convolve(node.builder(), factors, window, groups);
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

// Outputs that are a stride apart use the same taps. So it is a plain convolution with a filter for each such phase,
// whose results are then interleaved.
class Transposition {
 public:
  Transposition(const Node& node, const Ref& weights)
      : node_(node),
        window_(transposed_window(node, weights)),
        groups_(checked_groups(node, weights, [&](int64_t) { return weights.size(0); })),
        filters_(node->guards().pin(weights.size(1))) {
    for (const WindowAxis& axis : window_.axes) {
      const int64_t taps = ceil_div(axis.extent(), axis.stride);
      const int64_t past =
          node->guards().pin(node->guards().max((axis.outputs + axis.pad_before - 1) / axis.stride + 1 - axis.size, 0));
      plain_.axes.push_back({axis.size, axis.size + past, taps, 1, 1, taps - 1, past});
      phases_.emplace_back(axis.stride);
    }
    if (constexpr int64_t kMostPhases = 1 << 16; product(phases_).sample() > kMostPhases)
      fail("the product of its strides is past the limit of {}", kMostPhases);
  }

  Ref result() const {
    Factors factors = Factors::of(node_.builder(), node_[0], node_[1], 1);
    if (groups_ > 1 || !factors.weight_zeros.empty()) factors = {node_[0], node_[1]};
    node_.record_layer(factors.is_integer(), product(node_[0].shape()) / node_[0].size(1) * product(node_[1].shape()));
    factors.weights = weights_by_phase(factors.weights);
    const std::vector<float> scales = factors.scales;
    for (int64_t phase = 1; scales.size() > 1 && phase < product(phases_).sample(); ++phase)
      factors.scales = joined(std::move(factors.scales), scales);
    return interleaved(convolve(node_.builder(), factors, plain_, groups_));
  }

 private:
  // Filters come as [group][phase][filter].
  Ref weights_by_phase(const Ref& weights) const {
    const Dim channels = weights.size(0) / groups_;
    const Dims order = joined(joined({groups_}, phases_), {filters_});
    return node_->map(weights.dtype(), joined({product(order), channels}, plain_.taps()), [&](Index index) {
      const Index which = index_at(index[0], order);
      index[0] = which[0] * channels + index[1];
      index[1] = which.back();
      Expr exists = 1;
      for (int i = 0; i < count_of(phases_); ++i) {
        const WindowAxis& axis = window_.axes[i];
        const Expr offset = (plain_.axes[i].taps - 1 - index[2 + i]) * axis.stride + which[1 + i];
        index[2 + i] = min(offset / axis.dilation, axis.taps - 1);
        exists = exists & equal(index[2 + i] * axis.dilation, offset);
      }
      return select(exists, weights(index), 0);
    });
  }

  Ref interleaved(const Ref& by_phase) const {
    return node_->map(by_phase.dtype(), window_.output_shape(by_phase.size(0), filters_ * groups_), [&](Index index) {
      Index phase;
      for (int i = 0; i < count_of(phases_); ++i) {
        const Expr position = index[2 + i] + window_.axes[i].pad_before;
        phase.push_back(position % phases_[i]);
        index[2 + i] = position / phases_[i];
      }
      const Expr earlier_groups = groups_ == 1 ? Expr(0) : index[1] / filters_ * ((product(phases_) - 1) * filters_);
      index[1] = index[1] + flat_position(phase, phases_) * filters_ + earlier_groups;
      return by_phase(index);
    });
  }

  const Node& node_;
  Window window_, plain_;
  int64_t groups_, filters_;
  Dims phases_;
};

}  // namespace

void add_convolutions(Operators& operators) {
  operators["Conv"] = {[](const Node& node) {
    const Ref weights = node.with_rank(1, 3);
    const bool is_depthwise = weights.size(1) == 1 && weights.size(0) == node.integer("group", 1);
    return with_bias(node, conv(node, Factors::of(node.builder(), node[0], weights, 0, is_depthwise)));
  }};
  operators["ConvInteger"] = {[](const Node& node) { return conv(node, Factors::of_integers(node, 0)); }};
  operators["ConvTranspose"] = {
      [](const Node& node) { return with_bias(node, Transposition(node, node.with_rank(1, 3)).result()); }};
}

}  // namespace octavo::lower
