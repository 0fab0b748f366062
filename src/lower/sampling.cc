// Operators that read an image at coordinates which the model computes.
#include "lower/convolve.h"
#include "lower/indices.h"
#include "lower/taps.h"

namespace octavo::lower {
namespace {

Ref image_of(const Node& node) {
  const Ref x = node.with_rank(0, 3);
  if (!is_float(x.dtype()) || node->guards().equal(product(part_of(x.shape(), 2, x.rank())), 0))
    fail("it needs an image of floats that is not empty");
  return x;
}

// Folds a coordinate back and forth between the image's edges, or between the centres of its outer pixels.
Expr reflected(const Expr& x, const Dim& size, bool at_centres) {
  const Expr low = to_float(at_centres ? 0 : -0.5), span = to_float(at_centres ? size - 1 : size);
  const Expr distance = apply(Op::Abs, {x - low}),
             phase = distance - apply(Op::Floor, {distance / (span * 2)}) * span * 2;
  return select(0 < span, min(phase, span * 2 - phase) + low, 0);
}

Taps grid_taps(const Node& node, const Expr& unit, const Dim& size) {
  const bool aligned = node.flag("align_corners");
  const std::string mode = node.text("mode", "linear"), padding = node.text("padding_mode", "zeros");
  const auto padded = [&](const Expr& x) { return padding == "reflection" ? reflected(x, size, aligned) : x; };
  const Expr x = aligned ? (unit + 1) / 2 * (size - 1) : ((unit + 1) * size - 1) / 2;
  Taps taps = mode == "nearest"         ? Taps{{apply(Op::Round, {padded(x)}), to_float(1)}}
              : mode.ends_with("cubic") ? cubic_taps(x, -0.75)
                                        : linear_taps(padded(x));
  for (Tap& tap : taps) {
    if (mode.ends_with("cubic")) tap.position = padded(tap.position);
  }
  return inside(taps, size, padding == "zeros");
}

Outputs grid_sample(const Node& node) {
  const Ref x = image_of(node), grid = node[1];
  const int axes = x.rank() - 2;
  if (axes > 3 || grid.rank() != x.rank() || !node->guards().equal(grid.shape().back(), axes) ||
      !node->guards().equal(grid.size(0), x.size(0)))
    fail("a grid of shape {} does not fit an input of shape {}", format_shape(samples(grid.shape())),
         format_shape(samples(x.shape())));
  return node->map(x.dtype(), joined(part_of(x.shape(), 0, 2), part_of(grid.shape(), 1, axes + 1)),
                   [&](const Index& index) {
                     std::map<int, Taps> taps;
                     for (int i = 0; i < axes; ++i) {
                       const Expr unit = grid(joined(joined({index[0]}, part_of(index, 2, x.rank())), {axes - 1 - i}));
                       taps[2 + i] = grid_taps(node, to_float(unit), x.size(2 + i));
                     }
                     return interpolate(x, index, taps);
                   });
}

// One axis of the regions: 0 is down and 1 across.
struct RegionAxis {
  const Node& node;
  int axis;

  int64_t bins() const { return node.integer(axis == 0 ? "output_height" : "output_width", 1); }
  // Before opset 16 there is no such attribute, and no half pixel.
  bool is_centred() const {
    return node.text("coordinate_transformation_mode", node.stage().outline.opset() < 16 ? "" : "half_pixel") ==
           "half_pixel";
  }
  Expr edge(const Expr& region, int which) const {
    return to_float(node[1]({region, 2 * which + 1 - axis})) * node.number("spatial_scale", 1) -
           (is_centred() ? 0.5 : 0);
  }
  Expr bin_size(const Expr& region) const {
    const Expr extent = edge(region, 1) - edge(region, 0);
    return (is_centred() ? extent : max(extent, 1)) / bins();
  }
  Expr samples(const Expr& region) const {
    const int64_t given = node.integer("sampling_ratio", 0);
    return given > 0 ? to_float(given) : apply(Op::Ceil, {bin_size(region)});
  }
  Dim most_samples() const {
    if (const int64_t given = node.integer("sampling_ratio", 0); given > 0) return given;
    return node.measured(node->reduce(
        DType::Int32, {}, Op::Max, {node[1].size(0)},
        [&](const Index&, const Index& k) { return cast(samples(k[0]), DType::Int32); },
        [](const Expr& most, const Index&) { return max(most, 1); }));
  }
  Taps taps(const Expr& region, const Expr& bin, const Expr& sample) const {
    const Dim size = node[0].size(2 + axis);
    const Expr x = edge(region, 0) + to_float(bin) * bin_size(region) +
                   (to_float(sample) + 0.5) * bin_size(region) / samples(region);
    Taps taps = inside(linear_taps(clamp(x, 0, size - 1)), size);
    for (Tap& tap : taps) tap.weight = select((-1 <= x) & (x <= size), tap.weight, 0);
    return taps;
  }
};

Outputs roi_align(const Node& node) {
  const Ref x = image_of(node);
  if (x.rank() != 4 || node[1].rank() != 2 || !node->guards().equal(node[1].size(1), 4))
    fail("it needs images and rows of four corners");
  check_not_empty(node, {node[1].size(0), x.size(1)});
  const RegionAxis down{node, 0}, across{node, 1};
  const bool averages = node.text("mode", "avg") == "avg";
  const Expr neutral = Expr::literal(x.dtype(), identity_of(averages ? Op::Add : Op::Max, x.dtype()));
  const auto term = [&](const Index& index, const Index& sample) {
    const Expr image = node.position(node->broadcast_load(node[2], {node[1].size(0)}, {index[0]}), x.size(0));
    Expr result = neutral;
    for (const Tap& row : down.taps(index[0], index[2], sample[0])) {
      for (const Tap& column : across.taps(index[0], index[3], sample[1])) {
        result = apply(averages ? Op::Add : Op::Max, {result, x({image, index[1], row.position, column.position}) *
                                                                  cast(row.weight * column.weight, x.dtype())});
      }
    }
    return select((to_float(sample[0]) < down.samples(index[0])) & (to_float(sample[1]) < across.samples(index[0])),
                  result, neutral);
  };
  const Dims window = {down.most_samples(), across.most_samples()};
  return node->reduce(x.dtype(), {node[1].size(0), x.size(1), down.bins(), across.bins()}, averages ? Op::Add : Op::Max,
                      window, term, [&](const Expr& total, const Index& index) {
                        const Expr count =
                            cast(max(down.samples(index[0]), 0) * max(across.samples(index[0]), 0), x.dtype());
                        return select(0 < count, averages ? total / count : total, 0);
                      });
}

// A 1x1 convolution over the samples that each window takes.
Outputs deform_conv(const Node& node) {
  const Ref x = image_of(node), weights = node.with_rank(1, 3);
  const Dims taps = part_of(weights.shape(), 2, weights.rank());
  const Window window = Window::over(node, x, samples(taps));
  const int64_t groups = node.integer("group", 1), offset_groups = node.integer("offset_group", 1),
                axes = count_of(taps);
  const Dim area = product(taps), channels = x.size(1);
  if (groups < 1 || offset_groups < 1 || axes > 3 || !all_constant(weights.shape()) ||
      weights.size(0).sample() % groups != 0 || !node->guards().equal(channels, weights.size(1) * groups) ||
      channels.sample() % offset_groups != 0)
    fail("weights {} do not fit an input of shape {}", format_shape(samples(weights.shape())),
         format_shape(samples(x.shape())));
  const Ref columns = node->map(x.dtype(), window.output_shape(x.size(0), channels * area), [&](const Index& index) {
    const Expr channel = index[1] / area, point = channel / (channels / offset_groups) * area + index[1] % area;
    const auto setting = [&](int input, int64_t count, const Expr& which) {
      return node->broadcast_load(node[input], window.output_shape(x.size(0), area * offset_groups * count),
                                  joined({index[0], which}, part_of(index, 2, x.rank())));
    };
    const Index tap = index_at(index[1] % area, taps);
    std::map<int, Taps> around;
    for (int i = 0; i < axes; ++i) {
      const Expr usual = window.axes[i].first_position(index[2 + i]) + tap[i] * window.axes[i].dilation;
      around[2 + i] =
          inside(linear_taps(to_float(usual) + to_float(setting(2, axes, point * axes + i))), x.size(2 + i), true);
    }
    return interpolate(x, joined({index[0], channel}, tap), around) * (node.has(4) ? setting(4, 1, point) : 1);
  });
  Window pointwise;
  for (const WindowAxis& axis : window.axes) pointwise.axes.push_back({axis.outputs, axis.outputs});
  node.record_layer(false, product(window.output_shape(x.size(0), product(weights.shape()))));
  const Ref y =
      convolve(node.builder(),
               {columns, node->reshape(weights, joined({weights.size(0), weights.size(1) * area}, pointwise.taps()))},
               pointwise, groups);
  return node->map(y.dtype(), y.shape(), [&](const Index& index) {
    return y(index) + (node.has(3) ? node->broadcast_load(node[3], {y.size(1)}, {index[1]}) : 0);
  });
}

}  // namespace

void add_sampling(Operators& operators) {
  operators["GridSample"] = {grid_sample};
  operators["RoiAlign"] = {roi_align};
  operators["DeformConv"] = {deform_conv};
}

}  // namespace octavo::lower
