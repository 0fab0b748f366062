#include "quantize/observer.h"

#include <bit>

#include "engine/state.h"
#include "model/normalise.h"
#include "quantize/graph_writer.h"
#include "quantize/scheme.h"

namespace octavo::quantize {
namespace {

Engine engine_for(onnx::ModelProto model, const std::shared_ptr<plan::Backend>& backend) {
  engine::EngineFile file;
  file.model = std::move(model);
  return Engine(std::make_shared<EngineState>(std::move(file), backend));
}

}  // namespace

Observer::Observer(const onnx::ModelProto& model, const std::vector<Shape>& sample_shapes, bool counts,
                   const std::shared_ptr<plan::Backend>& backend)
    : engine_(engine_for(with_probes(model, sample_shapes, counts), backend)), context_(engine_.context()) {}

onnx::ModelProto Observer::with_probes(onnx::ModelProto model, const std::vector<Shape>& sample_shapes, bool counts) {
  const Scheme scheme = find_scheme(model, sample_shapes);
  onnx::GraphProto& graph = *model.mutable_graph();
  // In the model's order, so that each tensor is freed early and an error names the first one at fault.
  std::unordered_map<std::string, int> position;
  for (int i = 0; i < graph.node_size(); ++i) {
    for (const std::string& output : graph.node(i).output()) position[output] = i + 1;
  }
  std::vector<Site> sites = scheme.rounded_sites();
  std::ranges::stable_sort(sites, {}, [&](const Site& site) { return position[site.tensor]; });

  graph.clear_output();
  GraphWriter writer(graph);
  for (const Site& site : sites) {
    onnx::NodeProto& node = writer.add_node(lower::kTallyOperator, site.tensor + "/tally", {site.tensor});
    set_attribute(node, "axis", site.axis);
    set_attribute(node, "counts", counts ? 1 : 0);
    onnx::ValueInfoProto& output = *graph.add_output();
    output.set_name(node.name());
    output.mutable_type()->mutable_tensor_type()->set_elem_type(onnx::TensorProto::INT64);
    probes_.push_back({site, node.name()});
  }
  model::remove_unused(graph);
  return model;
}

void Observer::observe(const Tensors& inputs, int64_t copies) {
  Tensors& state = states_[copies];
  if (state.empty()) {
    Shapes shapes;
    for (const auto& [name, tensor] : inputs) shapes[name] = tensor.shape();
    for (const auto& [name, shape] : context_.output_shapes(shapes))
      state[name] = engine_.to_device(zeros(DType::Int64, shape));
  }
  context_.run(inputs, state);
  for (const Probe& probe : probes_) {
    for (const tally::Extremes extremes : download(state.at(probe.output), false).extremes) {
      check_finite(std::bit_cast<float>(std::max(extremes.below, extremes.above)), probe.site.tensor);
    }
  }
}

Statistics Observer::download(const Tensor& state, bool with_counts) const {
  const int64_t channels = state.shape()[1];
  const Tensor words =
      engine_.to_host({DType::Int64, {with_counts ? state.elements() : channels}, state.data(), state.device()});
  const auto* extremes = words.data<tally::Extremes>();
  return {{extremes, extremes + channels},
          {words.data<tally::Count>() + channels, words.data<tally::Count>() + words.elements()}};
}

std::map<Site, Ranges> Observer::ranges(const RangeMethod& method) const {
  std::map<Site, Ranges> ranges;
  for (const Probe& probe : probes_) {
    Statistics all;
    for (const auto& [copies, state] : states_) all.merge(download(state.at(probe.output), true), copies);
    ranges[probe.site] = choose_ranges(all, method);
  }
  return ranges;
}

}  // namespace octavo::quantize
