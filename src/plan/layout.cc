// Layout is one choice per stored tensor: which axis is innermost. Readers wish for one, wishes travel backwards, and
// producers write with whatever strides result, straight into the Concat or the output that wants them.
#include <unordered_map>

#include "plan/passes.h"

namespace octavo::plan {
namespace {

using ir::Value;
using ir::ValueId;

struct Wish {
  enum Strength : std::uint8_t { None, OfReduce, OfMap, OfConv };
  int axis = -1;
  Strength strength = None;
};

class Layout {
 public:
  Layout(Plan& plan, bool reads_planes)
      : plan_(plan), graph_(plan.graph), placed_(plan.placements), reads_planes_(reads_planes) {}

  std::vector<ValueId> run() {
    const std::vector<ValueId> order = graph_.schedule(graph_.outputs);
    for (const ValueId id : graph_.outputs) wish_for(id, {last_moving_axis(graph_[id].shape), Wish::OfMap});
    std::for_each(order.rbegin(), order.rend(), [&](ValueId id) { pass_on_wish(id); });

    for (int i = 0; i < count_of(graph_.inputs); ++i) {
      placed_[graph_.inputs[i]] = given_buffer(graph_.inputs[i], Buffer::Kind::Input, i);
    }
    for (int i = 0; i < count_of(graph_.outputs); ++i) {
      graph_.outputs[i] = embed_or_copy(graph_.outputs[i], given_buffer(graph_.outputs[i], Buffer::Kind::Output, i));
    }
    std::for_each(order.rbegin(), order.rend(), [&](ValueId id) {
      embed_parts(id);
      embed_heads(id);
    });
    for (const ValueId id : order) place(id);

    std::vector<ValueId> steps = graph_.schedule(graph_.outputs);
    std::erase_if(steps, [&](ValueId id) {
      return (!graph_[id].body && !graph_[id].is<ir::Routine>()) || aliases_.contains(id);
    });
    return steps;
  }

 private:
  static int last_moving_axis(const Dims& shape) {
    int axis = count_of(shape) - 1;
    while (axis >= 0 && shape[axis] == 1) --axis;
    return axis;
  }

  bool takes_planes(const ir::Conv& conv) const {
    return reads_planes_ && conv.all_channels() <= 4 && !conv.is_depthwise;
  }

  void wish_for(ValueId id, Wish wish) {
    if (wish.axis < 0 || (graph_[id].shape[wish.axis] == 1 && wish.strength != Wish::OfConv)) return;
    if (wish.strength > wishes_[id].strength) wishes_[id] = wish;
  }

  void pass_on_wish(ValueId id) {
    const Value& value = graph_[id];
    if (const auto* conv = value.as<ir::Conv>()) {
      if (!takes_planes(*conv)) wish_for(conv->input, {1, Wish::OfConv});
      // Floats fill a memory sector with a few pixels of one channel; bytes do not.
      if (piece_elements(value.dtype) > 1 || wishes_[id].strength < Wish::OfMap) wish_for(id, {1, Wish::OfConv});
    }
    if (const auto* routine = value.as<ir::Routine>()) {
      for (const ValueId input : routine->inputs) wish_for(input, {last_moving_axis(graph_[input].shape), Wish::OfMap});
    }
    if (value.is_product()) {
      for (const ValueId factor : attention_factors(value)) wish_for(factor, {value.rank() - 1, Wish::OfConv});
      return;
    }
    const int row_axis = value.row_axis();
    wish_for(id, {row_axis, Wish::OfMap});
    Wish wish = row_axis >= 0 ? Wish{row_axis, Wish::OfConv} : wishes_[id];
    if (const auto* concat = value.as<ir::Concat>()) {
      for (const ValueId part : concat->parts) wish_for(part, wish);
    }
    if (const auto* reshape = value.as<ir::Reshape>()) {
      const Dims& source = graph_[reshape->input].shape;
      wish_for(reshape->input, {last_moving_axis(source), Wish::OfReduce});
      for (const Group& group : matching_groups(graph_.guards, value.shape, source).value_or(std::vector<Group>())) {
        const bool stays_dense =
            group.other_last - group.other_first == 1 || group.other_last > last_moving_axis(source);
        if (wish.axis == group.last - 1 && stays_dense) wish_for(reshape->input, {group.other_last - 1, wish.strength});
      }
    }
    if (value.is<ir::Conv>()) wish = {1, Wish::OfConv};
    if (value.is<ir::Reduce>() && wish.strength == Wish::OfMap) wish.strength = Wish::OfReduce;
    for (const ir::Expr& load : value.loads()) {
      for (int axis = 0; axis < count_of(load.arguments()); ++axis) {
        const ir::Affine index = to_affine(load[axis]);
        if (index.steps.contains(wish.axis)) wish_for(load->slot, {axis, wish.strength});
      }
    }
  }

  Placement add_buffer(const Buffer& buffer, Dims strides) {
    plan_.buffers.push_back(buffer);
    return {count_of(plan_.buffers) - 1, 0, std::move(strides)};
  }

  Placement given_buffer(ValueId id, Buffer::Kind kind, int index = 0) {
    const Value& value = graph_[id];
    const Tensor constant = kind == Buffer::Kind::Constant ? value.as<ir::Constant>()->tensor : Tensor();
    return add_buffer({kind, value.dtype, product(value.shape), index, constant}, row_major(value.shape));
  }

  Placement scratch_buffer(const Value& value, Wish wish) {
    Dims extents = value.shape;
    if (const int piece = piece_elements(value.dtype); wish.strength == Wish::OfConv)
      extents[wish.axis] = (extents[wish.axis] + piece - 1) / piece * piece;
    return add_buffer({Buffer::Kind::Scratch, value.dtype, product(extents)},
                      dense_strides(extents, wish.axis, wish.axis < 0 ? 1 : extents[wish.axis]));
  }

  ValueId add_copy(ValueId id, const Dims& shape, const Placement& placement) {
    const Value& value = graph_[id];
    const ValueId copy =
        graph_.add({value.name, value.dtype, shape, ir::Map{}, graph_.load(id, ir::loop_index(value.rank()))});
    placed_[copy] = placement;
    return copy;
  }

  // Where the source of a view must lie for the view to lie at `placement`, if the view is all of it.
  std::optional<Placement> source_placement(const Value& view, const Placement& placement) {
    const std::optional<ir::Index> inverse = inverse_index(graph_, view, view.body);
    if (!inverse) return std::nullopt;
    Placement result{placement.buffer, placement.offset, Dims(graph_[view.body->slot].rank(), 0)};
    for (int axis = 0; axis < view.rank(); ++axis) {
      if (const ir::Expr& index = (*inverse)[axis]; index->op == ir::Op::Index)
        result.strides[index->slot] = placement.strides[axis];
    }
    return result;
  }

  // Has `id` computed at `placement`, if it is computed at all and has no place yet.
  bool embed(ValueId id, const Placement& placement, int depth = 0) {
    const Value& value = graph_[id];
    if (placed_.contains(id) || value.is<ir::Constant>() || value.is<ir::Routine>() || depth > kLongestMoves)
      return false;
    if (const auto* reshape = value.as<ir::Reshape>()) {
      const auto source = reshaped(graph_.guards, placement, value.shape, graph_[reshape->input].shape);
      if (!source || !embed(reshape->input, *source, depth + 1)) return false;
    } else if (graph_.is_view(id)) {
      const auto source = source_placement(value, placement);
      if (source && embed(value.body->slot, *source, depth + 1)) aliases_.insert(id);
    }
    placed_[id] = placement;
    return true;
  }

  ValueId embed_or_copy(ValueId id, const Placement& placement) {
    return embed(id, placement) ? id : add_copy(id, graph_[id].shape, placement);
  }

  void embed_parts(ValueId id) {
    auto* concat = std::get_if<ir::Concat>(&graph_[id].primitive);
    if (concat == nullptr) return;
    if (!placed_.contains(id)) placed_[id] = scratch_buffer(graph_[id], wishes_[id]);
    Placement next = placed_[id];
    for (ValueId& part : concat->parts) {
      part = embed_or_copy(part, next);
      next.offset = next.offset + graph_[part].shape[concat->axis] * next.strides[concat->axis];
    }
  }

  // Attention's heads are transposed and then merged, so the product writes them in that order.
  void embed_heads(ValueId id) {
    const auto* reshape = graph_[id].as<ir::Reshape>();
    if (reshape == nullptr || placed_.contains(reshape->input) || !graph_.is_view(reshape->input)) return;
    const Value& view = graph_[reshape->input];
    if (!graph_[view.body->slot].is_product() || placed_.contains(view.body->slot)) return;
    for (const Wish wish : {wishes_[id], Wish{}}) {
      const auto merged = reshaped(graph_.guards, scratch_buffer(graph_[id], wish), graph_[id].shape, view.shape);
      const auto written = merged ? source_placement(view, *merged) : std::nullopt;
      if (merged && written && written->strides.back() == 1 && embed(reshape->input, *merged)) return;
    }
  }

  bool has_rows_in_pieces(ValueId id) const {
    const Placement& placement = placed_.at(id);
    const auto is_aligned = [&](const Dim& size) {
      return size.known_divisor() % piece_elements(graph_[id].dtype) == 0;
    };
    return placement.strides.back() == 1 && is_aligned(placement.offset) &&
           std::all_of(placement.strides.begin(), placement.strides.end() - 1, is_aligned);
  }

  bool is_dense(ValueId id) const {
    const Dims &shape = graph_[id].shape, dense = row_major(shape);
    return std::ranges::all_of(first_axes(count_of(shape)), [&](int axis) {
      return shape[axis] == 1 || placed_.at(id).strides[axis] == dense[axis];
    });
  }

  void read_dense_copy(Value& reader, ValueId operand) {
    reader.redirect(operand, add_copy(operand, graph_[operand].shape, scratch_buffer(graph_[operand], {})));
  }

  void place(ValueId id) {
    Value& value = graph_[id];
    for (const ValueId factor : attention_factors(value)) {
      if (!has_rows_in_pieces(factor)) read_dense_copy(value, factor);
    }
    if (value.is<ir::Routine>()) {
      for (const ValueId input : value.operands()) {
        if (!is_dense(input)) read_dense_copy(value, input);
      }
      placed_[id] = scratch_buffer(value, {});
    }
    if (auto* conv = std::get_if<ir::Conv>(&value.primitive)) {
      Value input{{}, graph_[conv->input].dtype, graph_[conv->input].shape, ir::Input{}};
      if (!pixel_pitch(plan_, input, placed_.at(conv->input)) && !(takes_planes(*conv) && is_dense(conv->input))) {
        input.shape[1] = round_up(conv->all_channels(), conv->is_half() ? 8 : 1);
        conv->input = add_copy(conv->input, input.shape, scratch_buffer(input, {1, Wish::OfConv}));
      }
    }
    if (placed_.contains(id)) return;
    if (value.is<ir::Constant>()) {
      placed_[id] = given_buffer(id, Buffer::Kind::Constant);
    } else if (graph_.is_view(id)) {
      ir::Expr none;
      placed_[id] = Placement(locate(value.body, placed_.at(value.body->slot), value.rank(), none));
      aliases_.insert(id);
    } else if (auto* reshape = std::get_if<ir::Reshape>(&value.primitive)) {
      const Value& source = graph_[reshape->input];
      if (const auto alias = reshaped(graph_.guards, placed_.at(reshape->input), source.shape, value.shape)) {
        placed_[id] = *alias;
        return;
      }
      std::optional<Placement> copy;
      for (Wish wish = wishes_[id]; !copy; wish = {}) {
        placed_[id] = scratch_buffer(value, wish);
        copy = reshaped(graph_.guards, placed_[id], value.shape, source.shape);
      }
      reshape->input = add_copy(reshape->input, source.shape, *copy);
    } else {
      placed_[id] = scratch_buffer(value, wishes_[id]);
    }
  }

  Plan& plan_;
  ir::Graph& graph_;
  std::map<ValueId, Placement>& placed_;
  bool reads_planes_;
  std::unordered_map<ValueId, Wish> wishes_;
  std::unordered_set<ValueId> aliases_;  // views that need no step
};

}  // namespace

std::vector<ValueId> lay_out(Plan& plan, bool reads_planes) { return Layout(plan, reads_planes).run(); }

}  // namespace octavo::plan
