// From a placed value to a loop: indices become strides, and axes that every access walks alike become one.
#include <bit>
#include <numeric>

#include "plan/passes.h"

namespace octavo::plan {
namespace {

using ir::Expr;
using ir::Op;

// Fewer lanes than this waste most of a vector.
constexpr int64_t kFewLanes = 8, kShortWindow = 128;

struct Axis {
  int logical;  // the innermost of the value's axes that it stands for; -1 for none
  Dim size;
};
using Axes = std::vector<Axis>;

// A coordinate is never negative, so a power of two divides it by a shift.
Expr without_division(const Expr& node) {
  if ((node->op != Op::Div && node->op != Op::Rem) || node[0]->op != Op::Index || !(node[1].number() > 0)) return {};
  const auto divisor = static_cast<unsigned>(node[1].number().value_or(0));
  if (!std::has_single_bit(divisor)) return {};
  return node->op == Op::Div ? apply(Op::ShiftRight, {node[0], std::countr_zero(divisor)})
                             : node[0] & static_cast<int>(divisor - 1);
}

class StepBuilder {
 public:
  StepBuilder(Plan& plan, ir::ValueId id) : plan_(plan), value_(plan.graph[id]), sizes_(value_.shape) {
    step_.value = id;
    step_.name = value_.name;
    if (const auto* reduce = value_.as<ir::Reduce>())
      sizes_.insert(sizes_.end(), reduce->window.begin(), reduce->window.end());
    if (const auto* reduce = value_.as<ir::Reduce>(); reduce != nullptr && is_tally(reduce->combine)) sizes_[0] = 1;
    step_.store = {plan.placements.at(id), value_.dtype};
    step_.store.strides.resize(sizes_.size(), 0);
  }

  Step build() {
    const bool is_conv = value_.is<ir::Conv>();
    const int fixed_lane = is_conv ? 1 : value_.is_product() ? value_.rank() - 1 : value_.row_axis();
    std::vector<int> row_axes = is_conv || value_.is_product() ? first_axes(value_.rank()) : output_axes_by_stride();
    std::erase(row_axes, fixed_lane);
    Axes rows = moving(row_axes);
    innermost_ = fixed_lane >= 0 || rows.empty() ? fixed_lane : rows.back().logical;
    value_.transform([&](const Expr& root) { return with_addresses(root); });

    rows = merged(rows);
    const Axis lane = fixed_lane >= 0 ? Axis{fixed_lane, sizes_[fixed_lane]} : take_lane(rows);
    std::vector<int> window_axes(sizes_.size() - value_.shape.size());
    std::iota(window_axes.begin(), window_axes.end(), value_.rank());
    Axes window;
    for (const int axis : window_axes) window.push_back({axis, sizes_[axis]});
    if (!value_.is_product()) window = merged(moving(window_axes));

    for (const Axis& axis : rows) step_.rows.push_back(axis.size);
    step_.lanes = lane.size;
    for (const Axis& axis : window) step_.window.push_back(axis.size);
    rows.push_back(lane);
    rows.insert(rows.end(), window.begin(), window.end());
    renumber(rows);

    step_.body = ir::Program(value_.body);
    if (const auto* reduce = value_.as<ir::Reduce>()) {
      step_.term = ir::Program(reduce->term);
      step_.combine = reduce->combine;
      step_.ways = value_.is_product() ? 1 : reduction_ways(reduce->window);
      // The order of an integer sum is free, and fewer ways leave more of a warp to read adjacent lanes.
      if (reduce->combine == Op::Add && reduce->term->type == DType::Int32 && lane.size.sample() >= kFewLanes)
        step_.ways = std::min(step_.ways, product(reduce->window).sample() <= kShortWindow ? 4 : 16);
    }
    if (is_conv) step_.conv = convolution(*value_.as<ir::Conv>());
    return std::move(step_);
  }

 private:
  std::vector<int> output_axes_by_stride() const {
    std::vector<int> axes = first_axes(value_.rank());
    std::ranges::stable_sort(axes, std::greater{}, [&](int axis) { return step_.store.strides[axis].sample(); });
    return axes;
  }

  Axes moving(const std::vector<int>& logical) const {
    Axes axes;
    for (const int axis : logical) {
      if (sizes_[axis] != 1) axes.push_back({axis, sizes_[axis]});
    }
    return axes;
  }

  static Axis take_lane(Axes& rows) {
    if (rows.empty()) return {-1, 1};
    auto lane = rows.end() - 1;
    const auto is_few = [](const Dim& size) { return size.is_constant() && size.sample() < kFewLanes; };
    if (rows.size() > 1 && is_few(lane->size) && !is_few((lane - 1)->size)) --lane;
    const Axis taken = *lane;
    rows.erase(lane);
    return taken;
  }

  // A constant is stored again with the axis that the lanes walk innermost.
  Placement source_of(const Expr& load) {
    const ir::Value& source = plan_.graph[load->slot];
    const auto* constant = source.as<ir::Constant>();
    for (int axis = 0; constant != nullptr && axis < source.rank(); ++axis) {
      const Placement& placed = plan_.placements.at(load->slot);
      if (!to_affine(load[axis]).steps.contains(innermost_) || placed.strides[axis] == 1) continue;
      const auto [buffer, is_new] = plan_.turned_constants.try_emplace({load->slot, axis}, count_of(plan_.buffers));
      std::vector<int> order = first_axes(source.rank());
      std::rotate(order.begin() + axis, order.begin() + axis + 1, order.end());
      if (is_new) {
        plan_.buffers.push_back(
            {Buffer::Kind::Constant, source.dtype, product(source.shape), 0, transposed(constant->tensor, order)});
      }
      return {buffer->second, 0, dense_strides(source.shape, axis, source.shape[axis])};
    }
    return plan_.placements.at(load->slot);
  }

  Expr with_addresses(const Expr& root) {
    const Expr result = rewrite(root, [&](const Expr& node) -> Expr {
      if (node->op != Op::Load) return without_division(node);
      Expr rest;
      Access access = locate(node, source_of(node), count_of(sizes_), rest);
      access.dtype = plan_.graph[node->slot].dtype;
      const auto slot = static_cast<int>(std::ranges::find(step_.loads, access) - step_.loads.begin());
      if (slot == count_of(step_.loads)) step_.loads.push_back(access);
      return Expr::make({Op::Load, node->type, slot}, rest ? std::vector{rest} : std::vector<Expr>());
    });
    for_each_node(result, [&](const Expr& node) {
      if (node->op == Op::Index) indexed_.insert(node->slot);
    });
    return result;
  }

  Axes merged(const Axes& axes) {
    Axes result;
    for (const Axis& inner : axes) {
      const auto continues = [&](const Access& access) {
        const Dim &outer = access.strides[result.back().logical], spanned = access.strides[inner.logical] * inner.size;
        return outer.sample() == spanned.sample() && plan_.graph.guards.equal(outer, spanned);
      };
      if (!result.empty() && !indexed_.contains(result.back().logical) && !indexed_.contains(inner.logical) &&
          continues(step_.store) && std::ranges::all_of(step_.loads, continues)) {
        result.back() = {inner.logical, result.back().size * inner.size};
      } else {
        result.push_back(inner);
      }
    }
    return result;
  }

  void renumber(const Axes& axes) {
    ir::Index index(sizes_.size(), 0);
    for (int i = 0; i < count_of(axes); ++i) {
      if (axes[i].logical >= 0) index[axes[i].logical] = Expr::index(i);
    }
    value_.transform([&](const Expr& root) { return substitute(root, index); });

    const auto restride = [&](Access& access) {
      Dims strides;
      access.granule = std::gcd(access.granule, access.offset.known_divisor());
      for (const Axis& axis : axes) {
        const bool is_lane = count_of(strides) == step_.lane_axis();
        strides.push_back(axis.logical < 0 || axis.size == 1 ? 0 : access.strides[axis.logical]);
        if (!is_lane) access.granule = std::gcd(access.granule, strides.back().known_divisor());
      }
      access.strides = std::move(strides);
    };
    restride(step_.store);
    std::ranges::for_each(step_.loads, restride);
  }

  Convolution convolution(const ir::Conv& conv) {
    const ir::Value& input = plan_.graph[conv.input];
    const Placement& pixels = plan_.placements.at(conv.input);
    const int64_t pitch = pixel_pitch(plan_, input, pixels).value_or(1);
    return {conv,
            {pixels, input.dtype, std::gcd(pitch, pixels.offset.known_divisor())},
            pitch,
            input.shape[0],
            {input.shape[2], input.shape[3]},
            {sizes_[2], sizes_[3]}};
  }

  Plan& plan_;
  ir::Value value_;
  Dims sizes_;  // of the output's axes, then the window's
  int innermost_ = -1;
  std::unordered_set<int> indexed_;  // axes whose coordinate a program uses
  Step step_ = {};
};

Step routine_step(const Plan& plan, ir::ValueId id, const ir::Routine& routine) {
  const auto whole = [&](ir::ValueId which) {
    const Placement& placement = plan.placements.at(which);
    return Access{{placement.buffer, placement.offset, {0, 0}}, plan.graph[which].dtype};
  };
  Step step{};
  step.value = id;
  step.name = plan.graph[id].name;
  step.rows = {routine.tasks};
  step.lanes = 1;
  std::ranges::transform(routine.inputs, std::back_inserter(step.loads), whole);
  step.store = whole(id);
  step.routine = routine;
  return step;
}

}  // namespace

Step make_step(Plan& plan, ir::ValueId id) {
  const auto* routine = plan.graph[id].as<ir::Routine>();
  return routine != nullptr ? routine_step(plan, id, *routine) : StepBuilder(plan, id).build();
}

}  // namespace octavo::plan
