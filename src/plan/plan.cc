#include "plan/plan.h"

#include <cstdio>

#include "base/system.h"
#include "ir/reference.h"
#include "plan/order.h"
#include "plan/passes.h"

namespace octavo::plan {
namespace {

void fold_constants(ir::Graph& graph) {
  for (const ir::ValueId id : graph.schedule(graph.outputs)) {
    // A broadcast is cheaper to read in place than to store.
    const bool broadcasts =
        graph.is_view(id) && product(graph[id].shape).sample() > product(graph[graph[id].body->slot].shape).sample();
    if (!broadcasts) within(fmt::format("node '{}'", graph[id].name), [&] { ir::fold(graph, id); });
  }
}

// A scratch buffer is set up once if all that is written to it comes from constants and other such buffers.
void mark_setup(Plan& plan) {
  std::vector<bool> is_live;
  for (const Buffer& buffer : plan.buffers)
    is_live.push_back(buffer.kind == Buffer::Kind::Input || buffer.kind == Buffer::Kind::Output);
  for (bool changed = true; changed;) {
    changed = false;
    for (const Step& step : plan.steps) {
      if (is_live[step.store.buffer] ||
          std::ranges::none_of(step.buffers_read(), [&](int read) { return is_live[read]; }))
        continue;
      is_live[step.store.buffer] = changed = true;
    }
  }
  for (Step& step : plan.steps) step.is_setup = !is_live[step.store.buffer];
  std::ranges::stable_partition(plan.steps, &Step::is_setup);
}

}  // namespace

std::vector<int> Step::buffers_read() const {
  std::vector<int> buffers;
  if (conv) buffers.push_back(conv->pixels.buffer);
  for (const Access& load : loads) buffers.push_back(load.buffer);
  return buffers;
}

Dim Step::multiply_adds() const {
  if (conv) return product(rows) * conv->model_weights;
  if (combine == ir::Op::Attend) return product(rows) * window[0] * (window[1] + lanes);
  return combine == ir::Op::Dot ? product(rows) * lanes * window[0] : 0;
}

const Access& Step::factor(int number) const {
  if (!term) fail("node '{}': internal error: it is not a product", name);
  const std::vector<ir::Program::Line>& lines = term->lines;
  return loads[lines[lines.back().arguments[number]].slot];
}

int Step::matrix_axis() const {
  const int last = lane_axis() - 1;
  const auto is_shared = [&](int number) { return factor(number).strides[last] == 0; };
  return last >= 0 && (combine == ir::Op::Dot ? is_shared(1) : is_shared(2) && is_shared(3)) ? last : -1;
}

std::vector<Variation> variations(const Step& step, const ir::Program& program) {
  std::vector<Variation> all;
  for (const ir::Program::Line& line : program.lines) {
    Variation variation;
    const auto along = [&](int axis) { (axis == step.lane_axis() ? variation.by_lane : variation.by_row) = true; };
    if (line.op == ir::Op::Accumulator) variation = {true, true};
    if (line.op == ir::Op::Index) along(line.slot);
    if (line.op == ir::Op::Load) {
      const Dims& strides = step.loads[line.slot].strides;
      for (int axis = 0; axis < count_of(strides); ++axis) {
        if (strides[axis] != 0) along(axis);
      }
    }
    for (const int argument : line.arguments) {
      variation.by_row |= all[argument].by_row;
      variation.by_lane |= all[argument].by_lane;
    }
    if (is_row_reduction(line.op)) variation = {.by_row = true};
    all.push_back(variation);
  }
  return all;
}

Plan make_plan(ir::Graph graph, const Options& options) {
  fold_constants(graph);
  if (options.fold_narrow_inputs) fold_narrow_inputs(graph);
  share_duplicates(graph);
  fuse(graph);
  if (hoist_maps(graph)) fuse(graph);
  simplify_activations(graph);
  fuse_rows(graph);
  unroll_reductions(graph);
  if (options.has_half) fuse_attention(graph);
  merge_projections(graph);
  store_halves(graph);
  fold_scales(graph);

  Plan plan{std::move(graph), {}, {}, {}};
  for (const ir::ValueId id : lay_out(plan, /*reads_planes=*/!options.fold_narrow_inputs))
    plan.steps.push_back(make_step(plan, id));
  mark_setup(plan);
  for (int i = 0; i < count_of(plan.steps); ++i) {
    for (const int read : plan.steps[i].buffers_read()) plan.buffers[read].last_reader = i;
  }
  if (options.runs_side_by_side) mark_overlaps(plan);

  // Weights that were folded or repacked on the way are not needed again.
  const std::vector<ir::ValueId> order = plan.graph.schedule(plan.graph.outputs);
  std::unordered_set<ir::ValueId> live(order.begin(), order.end());
  live.insert(plan.graph.inputs.begin(), plan.graph.inputs.end());
  for (ir::ValueId id = 0; id < count_of(plan.graph.values); ++id) {
    if (!live.contains(id)) plan.graph[id] = {};
  }
  if (!environment("OCTAVO_PRINT_PLAN").empty()) std::fputs(plan.graph.text().c_str(), stderr);
  return plan;
}

}  // namespace octavo::plan
