#include "lower/window.h"

namespace octavo::lower {
namespace {

// Where in the whole input each maximum first occurs.
Ref positions_of(const Node& node, const Window& window, const Ref& largest) {
  const Ref x = node[0];
  const Dims image = part_of(x.shape(), 2, x.rank());
  const auto term = [&](const Index& index, const Index& tap) {
    Index at = index;
    Expr inside = 1;
    for (int i = 0; i < count_of(image); ++i) {
      const Expr position = window.axes[i].first_position(index[2 + i]) + tap[i] * window.axes[i].dilation;
      inside = inside & equal(at[2 + i] = clamp(position, 0, image[i] - 1), position);
    }
    return select(inside & max(equal(x(at), largest(index)), 1 - equal(x(at), x(at))), flat_position(at, x.shape()),
                  kMaxElements);
  };
  return node->reduce(DType::Int64, largest.shape(), Op::Min, window.taps(), term,
                      [&](const Expr& position, const Index&) {
                        if (!node.flag("storage_order")) return position;
                        Index at = index_at(position, x.shape());
                        Dims shape = x.shape();
                        std::reverse(at.begin() + 2, at.end());
                        std::reverse(shape.begin() + 2, shape.end());
                        return flat_position(at, shape);
                      });
}

Outputs max_pool(const Node& node) {
  const Ref x = node[0];
  const Window window = Window::over(node, x, node.list("kernel_shape"));
  // Repeating the nearest element changes no maximum, as long as that element is in the window too.
  const bool may_repeat = std::ranges::all_of(window.axes, [](const WindowAxis& axis) {
    return axis.dilation == 1 && std::max(axis.pad_before, axis.pad_after) < axis.taps;
  });
  const DType type = compute_type(x.dtype());
  const Expr lowest =
      is_byte(x.dtype()) ? Expr(x.dtype() == DType::Int8 ? -128 : 0) : Expr::literal(type, identity_of(Op::Max, type));
  const auto pooled = [&](const Ref& y, const Window& part) {
    return node->reduce(
        x.dtype(), part.output_shape(x.size(0), x.size(1)), Op::Max, part.taps(),
        [&](const Index& index, const Index& tap) { return part.load(y, index, tap, may_repeat ? Expr() : lowest); });
  };
  // A large window goes along its last axis first, and then along the others.
  constexpr int64_t kMostTapsAtOnce = 25;
  Window across = window, down = window;
  for (WindowAxis& axis : std::span(across.axes).first(window.axes.size() - 1)) axis = {axis.size, axis.size};
  down.axes.back() = {window.axes.back().outputs, window.axes.back().outputs};
  const bool in_two =
      product(window.taps()).sample() > kMostTapsAtOnce && product(down.taps()) != 1 && product(across.taps()) != 1;
  const Ref largest = in_two ? pooled(pooled(x, across), down) : pooled(x, window);
  return node.output_count() > 1 ? Outputs{largest, positions_of(node, window, largest)} : largest;
}

Outputs lp_pool(const Node& node) {
  const Ref x = node[0];
  const Window window = Window::over(node, x, node.list("kernel_shape"));
  const auto order = static_cast<double>(node.integer("p", 2));
  return node->reduce(
      x.dtype(), window.output_shape(x.size(0), x.size(1)), Op::Add, window.taps(),
      [&](const Index& index, const Index& tap) {
        return power(apply(Op::Abs, {window.load(x, index, tap, 0)}), order);
      },
      [&](const Expr& sum, const Index&) { return power(sum, 1 / order); });
}

// How many of an axis's taps fall in [low, high).
Expr taps_between(const WindowAxis& axis, const Expr& output, const Dim& low, const Dim& high) {
  const auto taps_before = [&](const Dim& position) {
    return min((max(position - axis.first_position(output), 0) + (axis.dilation - 1)) / axis.dilation, axis.taps);
  };
  return taps_before(high) - taps_before(low);
}

Outputs average_pool(const Node& node) {
  const Ref x = node[0];
  const Window window = Window::over(node, x, node.list("kernel_shape"));
  const auto term = [&](const Index& index, const Index& tap) { return window.load(x, index, tap, 0); };
  const auto average = [&](const Expr& sum, const Index& index) {
    Expr count = 1;
    for (int i = 0; i < count_of(window.axes); ++i) {
      const WindowAxis& axis = window.axes[i];
      const bool counts_padding = node.flag("count_include_pad") || axis.pad_before + axis.pad_after == 0;
      if (node.flag("count_include_pad") && axis.overhangs && axis.dilation > 1) {
        fail("ONNX and ONNX Runtime disagree on dilations with both ceil_mode and count_include_pad; drop one");
      }
      if (!counts_padding) {
        count = count * taps_between(axis, index[2 + i], 0, axis.size);
      } else {
        count = count * (axis.overhangs ? taps_between(axis, index[2 + i], -axis.pad_before, axis.size + axis.pad_after)
                                        : axis.taps);
      }
    }
    return sum / cast(count, x.dtype());
  };
  return node->reduce(x.dtype(), window.output_shape(x.size(0), x.size(1)), Op::Add, window.taps(), term, average);
}

}  // namespace

void add_pooling(Operators& operators) {
  operators["MaxPool"] = {max_pool, [](const Node& node) { return node.output_count() == 1 ? 1 : 0; }};
  operators["LpPool"] = {lp_pool};
  operators["AveragePool"] = {average_pool};
}

}  // namespace octavo::lower
