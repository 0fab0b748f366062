#include "quantize/observer.h"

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

Observer::Observer(const onnx::ModelProto& model, const std::vector<Shape>& sample_shapes,
                   const std::shared_ptr<plan::Backend>& backend)
    : engine_(engine_for(with_probes(model, sample_shapes), backend)) {}

onnx::ModelProto Observer::with_probes(onnx::ModelProto model, const std::vector<Shape>& sample_shapes) {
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
  const auto watch = [&](const Site& site, const std::string& op) {
    Shape axes;
    for (int axis = 0; axis < scheme.carried.at(site).rank; ++axis) {
      if (axis != site.axis) axes.push_back(axis);
    }
    onnx::NodeProto& node = writer.add_node(axes.empty() ? "Identity" : op, site.tensor + "/" + op, {site.tensor});
    set_attribute(node, "axes", axes);  // lowering takes the attribute at any opset
    onnx::ValueInfoProto& output = *graph.add_output();
    output.set_name(node.name());
    output.mutable_type()->mutable_tensor_type()->set_elem_type(onnx::TensorProto::FLOAT);
    return node.name();
  };
  for (const Site& site : sites) probes_.push_back({site, watch(site, "ReduceMin"), watch(site, "ReduceMax")});
  model::remove_unused(graph);
  return model;
}

void Observer::observe(const Tensors& inputs, std::map<Site, Ranges>& ranges) const {
  const Tensors results = engine_.run(inputs);
  for (const Probe& probe : probes_) {
    const auto lowest = elements_of<float>(results.at(probe.lowest)),
               highest = elements_of<float>(results.at(probe.highest));
    Ranges& known = ranges[probe.site];
    known.lowest.resize(lowest.size());
    known.highest.resize(lowest.size());
    for (std::size_t i = 0; i < lowest.size(); ++i) {
      if (lowest[i] > highest[i]) continue;  // the tensor was empty
      check_finite(lowest[i], probe.site.tensor);
      check_finite(highest[i], probe.site.tensor);
      known.lowest[i] = std::min(known.lowest[i], lowest[i]);
      known.highest[i] = std::max(known.highest[i], highest[i]);
    }
  }
}

}  // namespace octavo::quantize
