#include "engine/control_flow.h"

#include "model/subgraphs.h"

namespace octavo::engine {
namespace {

struct Held {
  std::string name;
  Tensor tensor;
  std::vector<bool> is_fixed;  // by axis: whether later stages may bake the size in
};

// The tensors that the rest of a graph needs.
using Frame = std::vector<Held>;

template <class T>
Held scalar_of(DType dtype, T value) {
  return {{}, make_tensor(dtype, {}, std::array{value}), {}};
}

class Walker {
 public:
  Walker(Session& session, void* stream) : session_(session), outline_(session.engine().outline()), stream_(stream) {}

  Frame run_graph(const onnx::GraphProto& graph, Frame frame, const Allocate& allocate) {
    for (int next = 0;;) {
      std::vector<lower::Given> given;
      for (const Held& held : frame)
        given.push_back({held.name, held.tensor.dtype(), held.tensor.shape(), held.is_fixed});
      std::map<int, Tensor> on_host;
      Session::Bound& bound = session_.bind({&graph, next}, given, [&](int input) {
        return on_host.contains(input) ? on_host[input]
                                       : on_host[input] = session_.on_host(frame[input].tensor, stream_);
      });
      const CompiledPlan& stage = *bound.plan;
      const auto is_new = [&](const std::string& name) { return std::ranges::count(stage.inputs, name) == 0; };
      Frame results;
      if (stage.is_last || stage.end > next || std::ranges::any_of(stage.outputs, is_new)) {
        results = run_stage(bound, frame, stage.is_last ? allocate : Allocate());
        if (stage.is_last) return results;
        next = stage.end;
      } else {
        const onnx::NodeProto& node = graph.node(next++);
        results = within(model::describe(node), [&] { return run_node(node, frame); });
      }
      std::erase_if(frame, [&](const Held& held) { return !outline_.is_needed(graph, next, held.name); });
      std::ranges::move(results, std::back_inserter(frame));
    }
  }

 private:
  Frame run_stage(Session::Bound& bound, const Frame& frame, const Allocate& allocate) {
    const ir::Graph& graph = bound.plan->plan.graph;
    std::vector<Tensor> inputs, outputs;
    std::ranges::transform(frame, std::back_inserter(inputs), &Held::tensor);
    Frame results;
    for (int i = 0; i < count_of(graph.outputs); ++i) {
      const ir::Value& value = graph[graph.outputs[i]];
      const Shape& shape = bound.output_shapes[i];
      results.push_back(
          {bound.plan->outputs[i],
           outputs.emplace_back(allocate ? allocate(i, value.dtype, shape) : session_.borrow(value.dtype, shape)),
           {}});
      std::ranges::transform(value.shape, std::back_inserter(results.back().is_fixed), &ir::Dim::is_constant);
    }
    session_.run(bound, inputs, outputs, stream_);
    return results;
  }

  Frame run_node(const onnx::NodeProto& node, const Frame& frame) {
    if (lower::is_random(node)) {
      const Held like = node.input().empty() ? Held() : find(node.input(0), frame);
      const Tensor values = session_.noise.draw(node, node.input().empty() ? nullptr : &like.tensor);
      return {
          {node.output(0), values, node.input().empty() ? std::vector(values.shape().size(), true) : like.is_fixed}};
    }
    if (!model::has_subgraph(node)) fail("it takes sizes from a tensor that is too large to hold them");
    Frame results =
        node.op_type() == "If"
            ? run_nested(model::subgraph_of(node, holds(find(node.input(0), frame)) ? "then_branch" : "else_branch"),
                         {}, frame)
            : run_loop(node, frame);
    if (count_of(results) < node.output_size()) fail("its graph has too few outputs");
    results.resize(node.output_size());
    for (int i = 0; i < node.output_size(); ++i) results[i].name = node.output(i);
    return results;
  }

  Frame run_nested(const onnx::GraphProto& graph, Frame inputs, const Frame& outer) {
    if (graph.input_size() != count_of(inputs))
      fail("its graph takes {} inputs, not {}", graph.input_size(), inputs.size());
    for (int i = 0; i < graph.input_size(); ++i) inputs[i].name = graph.input(i).name();
    std::ranges::copy(outer, std::back_inserter(inputs));
    std::erase_if(inputs, [&](const Held& held) { return !outline_.is_needed(graph, 0, held.name); });
    return run_graph(graph, std::move(inputs), {});
  }

  Held find(const std::string& name, const Frame& frame) const {
    if (const auto found = std::ranges::find(frame, name, &Held::name); found != frame.end()) return *found;
    const Tensor constant = lower::constant_value(outline_, name);
    return {name, constant, std::vector(constant.shape().size(), true)};
  }

  int64_t number_in(const Held& held) {
    if (held.tensor.elements() != 1) fail("'{}' must have one element", held.name);
    return to_vector<int64_t>(session_.on_host(held.tensor, stream_))[0];
  }
  bool holds(const Held& condition) { return number_in(condition) != 0; }

  Frame run_loop(const onnx::NodeProto& node, const Frame& frame) {
    const onnx::GraphProto& body = lower::loop_body(node);
    const int64_t trips = node.input(0).empty() ? INT64_MAX : number_in(find(node.input(0), frame));
    Frame state = {node.input(1).empty() ? scalar_of(DType::Bool, 1) : find(node.input(1), frame)};
    for (int i = 2; i < node.input_size(); ++i) state.push_back(find(node.input(i), frame));
    const bool may_break = !outline_.never_breaks(body);

    std::vector<Frame> scans(body.output_size() - state.size());
    for (int64_t trip = 0; trip < trips && ((trip > 0 && !may_break) || holds(state[0])); ++trip) {
      if ((may_break ? trip + 1 : trips) > kMaxTrips)
        fail("it is past the limit of {} trips; check its count and its condition", kMaxTrips);
      Frame inputs = {scalar_of(DType::Int64, trip)};
      std::ranges::copy(state, std::back_inserter(inputs));
      Frame results = run_nested(body, std::move(inputs), frame);
      for (std::size_t i = 0; i < state.size(); ++i) carry(state[i], std::move(results[i]));
      for (std::size_t i = 0; i < scans.size(); ++i) scans[i].push_back(std::move(results[state.size() + i]));
    }
    for (const Frame& scan : scans)
      state.push_back(scan.empty() ? nothing_like(body.output(count_of(state))) : stacked(scan));
    state.erase(state.begin());
    return state;
  }

  // A size that has changed once is left open, or each trip would need a plan of its own.
  static void carry(Held& state, Held next) {
    const Shape &before = state.tensor.shape(), &after = next.tensor.shape();
    for (std::size_t axis = 0; axis < std::min(before.size(), after.size()); ++axis) {
      if (before[axis] != after[axis]) next.is_fixed[axis] = false;
    }
    state = std::move(next);
  }

  Held nothing_like(const onnx::ValueInfoProto& declared) {
    Shape shape = {0};
    for (const auto& size : declared.type().tensor_type().shape().dim()) shape.push_back(size.dim_value());
    return {{},
            session_.borrow(model::to_dtype(declared.type().tensor_type().elem_type()), shape),
            std::vector<bool>(shape.size())};
  }

  Held stacked(const Frame& scan) {
    const Tensor& first = scan[0].tensor;
    Shape shape = first.shape();
    shape.insert(shape.begin(), count_of(scan));
    Held all{{}, session_.borrow(first.dtype(), shape), scan[0].is_fixed};
    all.is_fixed.insert(all.is_fixed.begin(), false);
    char* next = all.tensor.data<char>();
    for (const Held& held : scan) {
      if (held.tensor.shape() != first.shape() || held.tensor.dtype() != first.dtype())
        fail("'{}' changes from trip to trip, so it cannot be stacked", held.name);
      session_.engine().backend->copy(
          {first.dtype(), first.shape(), std::exchange(next, next + first.bytes()), first.device()}, held.tensor,
          stream_);
    }
    return all;
  }

  Session& session_;
  const lower::Outline& outline_;
  void* stream_;
};

}  // namespace

std::vector<Tensor> run_model(Session& session, const std::vector<Tensor>& inputs, const Allocate& allocate,
                              void* stream) {
  Frame frame;
  for (lower::Given& given : lower::as_given(session.engine().inputs, shapes_of(inputs)))
    frame.push_back({std::move(given.name), inputs[frame.size()], std::move(given.is_fixed)});
  std::vector<Tensor> outputs;
  for (Held& held :
       Walker(session, stream).run_graph(session.engine().outline().outermost(), std::move(frame), allocate))
    outputs.push_back(std::move(held.tensor));
  return outputs;
}

}  // namespace octavo::engine
