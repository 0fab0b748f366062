// If and Loop, where the way through them is known while lowering. Otherwise the engine walks them: see
// engine/control_flow.cc.
#include "lower/node.h"
#include "lower/size_arithmetic.h"
#include "model/subgraphs.h"

namespace octavo::lower {
namespace {

// Each trip that is unrolled holds its own copy of the weights. Sequences exist only while lowering, so they get more.
constexpr int64_t kMostUnrolled = 4, kMostUnrolledForSequences = 1024;

bool holds(Builder& builder, const Ref& condition) {
  return pinned(builder.guards(), builder.elements(builder.reshape(condition, {}))[0]).number() != 0;
}

Outputs branch(const Node& node) {
  const bool taken = holds(node.builder(), node[0]);
  return Outputs(node.stage().lower_graph(model::subgraph_of(node.proto(), taken ? "then_branch" : "else_branch"), {}));
}

Outputs loop(const Node& node) {
  const onnx::GraphProto& body = loop_body(node.proto());
  std::vector<Ref> state = {node.has(1) ? node[1] : node->add_constant(make_tensor(DType::Bool, {}, std::array{1}))};
  for (int i = 2; i < node.input_count(); ++i) state.push_back(node[i]);
  const bool has_sequence = std::ranges::any_of(state, [&](const Ref& x) { return node->sequence_of(x) != nullptr; });
  // Nested loops multiply.
  const int64_t outer = node.stage().repeats, most = std::min(has_sequence ? kMostUnrolledForSequences : kMostUnrolled,
                                                              kMostUnrolledForSequences / outer);
  if (!node.has(0) || node->guards().less(most, node.size(0))) throw NeedsValue();
  node.stage().repeats *= std::max<int64_t>(node.size(0).sample(), 1);

  const int carried = count_of(state);
  std::vector<std::vector<Ref>> scans(body.output_size() - carried);
  for (int64_t trip = 0; node->guards().less(trip, node.size(0)) && holds(node.builder(), state[0]); ++trip) {
    state = node.stage().lower_graph(
        body, joined({node->add_constant(make_tensor(DType::Int64, {}, std::array{trip}))}, state));
    for (int i = carried; i < count_of(state); ++i)
      scans[i - carried].push_back(node->reshape(state[i], joined({1}, state[i].shape())));
    state = part_of(state, 0, carried);
  }
  node.stage().repeats = outer;
  Outputs outputs(part_of(state, 1, carried));
  for (const std::vector<Ref>& scan : scans) {
    if (scan.empty()) throw NeedsValue();
    outputs.push_back(node->concat(scan, 0));
  }
  return outputs;
}

}  // namespace

const onnx::GraphProto& loop_body(const onnx::NodeProto& loop) {
  const onnx::GraphProto& body = model::subgraph_of(loop, "body");
  if (loop.input_size() < 2 || body.input_size() != loop.input_size() ||
      body.output_size() < std::max(loop.output_size() + 1, loop.input_size() - 1))
    fail("its body does not fit its inputs and outputs");
  return body;
}

void add_control_flow(Operators& operators) {
  operators["If"] = {branch};
  operators["Loop"] = {loop};
  // The engine draws these itself.
  for (const char* op : {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"})
    operators[op] = {[](const Node&) -> Outputs { throw NeedsValue(); }};
}

}  // namespace octavo::lower
