#include "quantize/probes.h"

#include <bit>

#include "engine/state.h"
#include "model/graph_writer.h"
#include "model/order.h"
#include "quantize/scheme.h"

namespace octavo::quantize {
namespace {

std::vector<Probe> rounded_tensors(const onnx::ModelProto& model, const std::vector<Shape>& sample_shapes) {
  const Scheme scheme = find_scheme(model, sample_shapes);
  std::vector<Probe> probes;
  for (const Site& site : scheme.rounded_sites())
    probes.push_back({site, {}, std::ssize(scheme.carried.at(site).channels), scheme.carried.at(site).is_decisive});
  return probes;
}

// Any axis of a fixed size will do as the channels; the longest gives the most to work on side by side.
std::vector<Probe> float_tensors(const onnx::ModelProto& model, const std::vector<Shape>& sample_shapes) {
  constexpr int64_t kMostChannels = 1 << 16;
  const lower::Outline outline(model);
  const lower::Lowered lowered = lower::lower(model, sample_shapes);
  std::vector<Probe> probes;
  for (const auto& [name, id] : lowered.tensors) {
    const ir::Value& value = lowered.graph[id];
    if (value.dtype != DType::Float32 || value.rank() == 0 || outline.is_constant(name) ||
        !outline.is_needed(model.graph(), 0, name))
      continue;
    const auto usable = [&](const ir::Dim& size) {
      return size.is_constant() && size.sample() <= kMostChannels ? size.sample() : 0;
    };
    const auto channels = std::ranges::max_element(value.shape, {}, usable);
    if (usable(*channels) > 0)
      probes.push_back({{name, static_cast<int>(channels - value.shape.begin())}, {}, channels->sample()});
  }
  return probes;
}

}  // namespace

ProbedModel::ProbedModel(const onnx::ModelProto& model, const std::vector<Shape>& sample_shapes, Statistic statistic,
                         const std::shared_ptr<plan::Backend>& backend)
    : statistic_(statistic),
      engine_(engine::for_brief_use(with_probes(model, sample_shapes), backend)),
      context_(engine_.context()) {}

onnx::ModelProto ProbedModel::with_probes(onnx::ModelProto model, const std::vector<Shape>& sample_shapes) {
  probes_ =
      statistic_ == Statistic::Magnitudes ? float_tensors(model, sample_shapes) : rounded_tensors(model, sample_shapes);
  onnx::GraphProto& graph = *model.mutable_graph();
  // In the model's order, so that each tensor is freed early and an error names the first one at fault.
  std::unordered_map<std::string, int> position;
  for (int i = 0; i < graph.node_size(); ++i) {
    for (const std::string& output : graph.node(i).output()) position[output] = i + 1;
  }
  std::ranges::stable_sort(probes_, {}, [&](const Probe& probe) { return position[probe.site.tensor]; });

  graph.clear_output();
  model::GraphWriter writer(graph);
  for (auto& [site, name, channels, is_decisive] : probes_) {
    onnx::NodeProto& node = writer.add_node(lower::kTallyOperator, site.tensor + "/tally", {site.tensor});
    model::set_attribute(node, "axis", site.axis);
    model::set_attribute(node, "counts", statistic_ == Statistic::Histograms ? 1 : 0);
    writer.add_output(node.name(), DType::Int64);
    name = node.name();
  }
  model::remove_unused(graph);
  return model;
}

void ProbedModel::observe(const Tensors& inputs, int64_t copies) {
  Tensors& state = states_[copies];
  for (const Probe& probe : std::span(probes_).subspan(state.size()))
    state[probe.output] = engine_.to_device(
        zeros(DType::Int64, {statistic_ == Statistic::Histograms ? 1 + tally::kBins : 1, probe.channels}));
  context_.run(inputs, state);
  if (statistic_ == Statistic::Magnitudes) return;
  for (const Probe& probe : probes_) {
    for (const tally::Extremes extremes : download(state.at(probe.output), false).extremes) {
      check_finite(std::bit_cast<float>(std::max(extremes.below, extremes.above)), probe.site.tensor);
    }
  }
}

Statistics ProbedModel::download(const Tensor& state, bool with_counts) const {
  const int64_t channels = state.shape()[1];
  const Tensor words =
      engine_.to_host({DType::Int64, {with_counts ? state.elements() : channels}, state.data(), state.device()});
  const auto* extremes = words.data<tally::Extremes>();
  return {{extremes, extremes + channels},
          {words.data<tally::Count>() + channels, words.data<tally::Count>() + words.elements()}};
}

std::map<Site, Observations::OfSite> ProbedModel::take() {
  std::map<Site, Observations::OfSite> sites;
  for (const Probe& probe : probes_) {
    Observations::OfSite& site = sites[probe.site] = {{}, probe.is_decisive};
    for (auto& [copies, state] : states_)
      site.statistics.merge(download(state.extract(probe.output).mapped(), true), copies);
  }
  forget();
  return sites;
}

}  // namespace octavo::quantize
