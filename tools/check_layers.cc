// Runs an engine on one runtime, and holds each of its steps to the reference, given that runtime's own inputs to it.
#include <CLI/CLI.hpp>
#include <cmath>
#include <set>

#include "base/thread_pool.h"
#include "cpu/backend.h"
#include "cuda/backend.h"
#include "harness.h"
#include "ir/reference.h"

namespace octavo::tools {
namespace {

struct Options {
  fs::path engine, inputs, outputs;
  std::string runtime, family;
  int first_tile = 0, tiles = 1;
};

Tensor read_value(const Harness& harness, const std::vector<Tensor>& buffers, ir::ValueId id) {
  const ir::Value& value = harness.plan.graph[id];
  if (const auto* constant = value.as<ir::Constant>()) return constant->tensor;
  const plan::Placement& placement = harness.plan.placements.at(id);
  const Shape shape = harness.binding(value.shape), strides = harness.binding(placement.strides);
  const int64_t offset = harness.binding(placement.offset);
  Tensor tensor(value.dtype, shape);
  Shape index(shape.size());
  for (int64_t i = 0; i < tensor.elements(); ++i, next_index(index, shape)) {
    ir::write_element(tensor, i,
                      ir::read_element(buffers[placement.buffer],
                                       std::inner_product(index.begin(), index.end(), strides.begin(), offset)));
  }
  return tensor;
}

bool is_transcendental(const plan::Step& step) {
  const auto in = [](const ir::Program& program) {
    return std::ranges::any_of(program.lines, ir::is_transcendental, &ir::Program::Line::op);
  };
  return in(step.body) || (step.term && in(*step.term));
}

// Exact, but for one step of a byte or a little of a float after a transcendental function. FP16 products are close.
void compare(const plan::Step& step, const Tensor& actual, const Tensor& expected) {
  const std::vector<double> got = to_vector<double>(actual), wanted = to_vector<double>(expected);
  const bool has_half =
      (step.conv && step.conv->is_half()) || step.combine == ir::Op::Attend || actual.dtype() == DType::Float16;
  for (std::size_t i = 0; i < got.size(); ++i) {
    const double allowed = !is_transcendental(step) && !has_half ? 0
                           : is_float(actual.dtype())            ? (has_half ? 2e-3 : 2e-5) * (std::abs(wanted[i]) + 1)
                                                                 : 1;
    if (got[i] == wanted[i] || std::abs(got[i] - wanted[i]) <= allowed || (std::isnan(got[i]) && std::isnan(wanted[i])))
      continue;
    fail("step '{}' has {} for {} at element {} of {}", step.name, got[i], wanted[i], i, format_shape(actual.shape()));
  }
}

void check_steps(const Harness& harness) {
  std::vector<Tensor> buffers;
  for (int i = 0; i < count_of(harness.plan.buffers); ++i) buffers.push_back(harness.buffer(i));
  const auto read = [&](ir::ValueId id) { return read_value(harness, buffers, id); };
  ThreadPool(0).for_each(count_of(harness.plan.steps), [&](int64_t i, int) {
    const plan::Step& step = harness.plan.steps[i];
    compare(step, read(step.value), ir::evaluate(harness.plan.graph[step.value], harness.binding.sizes, read));
  });
}

// The graph as lowered, with nothing fused.
std::vector<Tensor> run_reference(const onnx::ModelProto& model, const Tensors& given) {
  const std::vector<Tensor> inputs = engine::in_order(model::inputs_of(model), given);
  const ir::Graph graph = lower::lower(model, engine::shapes_of(inputs)).graph;
  return ir::evaluate(graph, graph.match(engine::shapes_of(inputs)).value_or(ir::Sizes()), inputs);
}

std::vector<Tensor> run_checked(const engine::EngineFile& file, const Tensors& inputs, const Options& options) {
  int tile = options.first_tile;
  std::set<std::string> used;
  const auto choose = [&](const cuda::Choice& choice) {
    std::vector<cuda::Tile> tiles = choice.ranked;
    const auto is_other = [&](const cuda::Tile& candidate) { return name_of(candidate.family) != options.family; };
    if (!std::ranges::all_of(tiles, is_other)) std::erase_if(tiles, is_other);
    if (choice.step.conv) used.insert(tiles[tile % tiles.size()].text());
    return tiles[tile % tiles.size()];
  };
  const auto backend =
      options.runtime == "cuda" ? cuda::make_backend(0, {}, choose) : cpu::make_backend(2, options.runtime);
  Harness harness(file, inputs, *backend);
  std::vector<Tensor> outputs = harness.run();
  check_steps(harness);
  for (++tile; tile < options.first_tile + options.tiles; ++tile) {
    if (same_bytes(harness.run(), outputs)) continue;
    within(fmt::format("tile {}", tile), [&] { check_steps(harness); });
    const auto attends = [](const plan::Step& step) { return step.combine == ir::Op::Attend; };
    if (file.half != engine::HalfUse::Products && std::ranges::none_of(harness.plan.steps, attends))
      fail("tile {} changes the outputs", tile);
  }
  fmt::print("{} steps match the reference on {}\n{}\n", harness.plan.steps.size(), backend->description(),
             fmt::join(used, ", "));
  return outputs;
}

void run(const Options& options) {
  const engine::EngineFile file = engine::parse(read_file(options.engine));
  const onnx::ModelProto& model = file.model;
  const Tensors inputs = load_tensors(options.inputs);
  const std::vector<Tensor> outputs =
      options.runtime == "reference" ? run_reference(model, inputs) : run_checked(file, inputs, options);
  Tensors named;
  for (int i = 0; i < count_of(outputs); ++i) named[model.graph().output(i).name()] = outputs[i];
  if (!options.outputs.empty()) save_tensors(options.outputs, named);
}

}  // namespace
}  // namespace octavo::tools

int main(int argc, char** argv) try {  // NOLINT(bugprone-exception-escape)
  octavo::tools::Options options;
  CLI::App app("Checks every step of an engine against the reference.");
  app.add_option("engine", options.engine)->required();
  app.add_option("inputs", options.inputs, "A .npz file")->required();
  app.add_option("runtime", options.runtime, "reference, cuda, or a CPU instruction set")->required();
  app.add_option("--save-outputs", options.outputs);
  app.add_option("--family", options.family, "The GPU loop to use wherever it applies, such as conv_wgmma");
  app.add_option("--first-tile", options.first_tile, "The rank of the GPU tile to start with");
  app.add_option("--tiles", options.tiles, "How many ranks to try; all must give the same bytes");
  CLI11_PARSE(app, argc, argv);
  octavo::tools::run(options);
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 1;
}
