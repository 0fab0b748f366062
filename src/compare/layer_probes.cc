#include "compare/layer_probes.h"

#include <cmath>

#include "engine/report.h"
#include "model/graph_writer.h"

namespace octavo::comparing {
namespace {

constexpr int64_t kDrawn = 1 << 14, kPrimeStride = 1'000'003, kBins = 48;

std::string drawn_name(const std::string& output, std::string_view side) {
  return fmt::format("{}/octavo_{}", output, side);
}

Json histogram_of(std::vector<float> values, const std::vector<float>& range) {
  std::erase_if(values, [](float value) { return !std::isfinite(value); });
  if (values.empty()) return {};
  double low = std::ranges::min(values), high = std::ranges::max(values);
  for (const double end : range) std::tie(low, high) = std::pair(std::min(low, end), std::max(high, end));
  std::vector<int64_t> counts(kBins);
  for (const float value : values)
    ++counts[high > low ? std::min(static_cast<int64_t>((value - low) / (high - low) * kBins), kBins - 1) : 0];
  return {{"from", low}, {"to", high}, {"counts", counts}};
}

}  // namespace

LayerProbes::LayerProbes(const onnx::ModelProto& reference, const engine::EngineFile& candidate,
                         const std::vector<Shape>& shapes) {
  std::map<std::string, std::string> input_of;
  for (const onnx::NodeProto& node : reference.graph().node()) {
    if (model::is_product(node)) input_of[node.output(0)] = node.input(0);
  }
  const lower::Options options{candidate.half == engine::HalfUse::Products, candidate.fp32_tensors};
  const std::vector<lower::Layer> layers = lower::lower(candidate.model, shapes, options).layers;
  Json report = Json::object();
  engine::describe_layers(report, layers);
  layers_ = candidate.report.value("layers", Json()).size() == layers.size()
                ? candidate.report.value("layers", Json::array())
                : report.at("layers");
  auto ranges = candidate.report.value("ranges", std::map<std::string, std::vector<float>>());
  for (const lower::Layer& layer : layers) {
    outputs_.push_back(layer.output);
    if (!input_of.contains(layer.output) || layer.multiply_adds.sample() == 0) continue;
    Probe& probe = probes_[layer.output] = {input_of.at(layer.output), {}};
    if (layer.precision == DType::Int8) probe.range = ranges[probe.input];
  }
}

onnx::ModelProto LayerProbes::added_to(onnx::ModelProto model, bool is_reference) const {
  if (probes_.empty()) return model;
  model::GraphWriter writer(*model.mutable_graph());
  Shape steps(kDrawn);
  for (int64_t i = 0; i < kDrawn; ++i) steps[i] = i * kPrimeStride;
  const std::string walk = writer.add_constant("walk", make_tensor(DType::Int64, {kDrawn}, steps)),
                    flat = writer.add_constant("flat", make_tensor(DType::Int64, {1}, std::array{-1}));
  const auto draw = [&](const std::string& tensor, const std::string& name) {
    const auto node = [&](const std::string& op, const std::vector<std::string>& inputs) {
      return writer.add_node(op, name + "/" + op, inputs).name();
    };
    const std::string row = node("Reshape", {tensor, flat}), places = node("Mod", {walk, node("Size", {tensor})});
    model::set_attribute(writer.add_node("Cast", name, {node("Gather", {row, places})}), "to",
                         onnx::TensorProto::FLOAT);
    writer.add_output(name, DType::Float32);
  };
  std::set<std::string> present;
  for (const onnx::NodeProto& node : model.graph().node()) present.insert(node.output(0));
  for (const auto& [output, probe] : probes_) {
    if (!present.contains(output)) continue;
    draw(output, drawn_name(output, "out"));
    if (is_reference) draw(probe.input, drawn_name(output, "in"));
  }
  return model;
}

void LayerProbes::add(const Tensors& exact, const Tensors& actual) {
  for (auto& [output, probe] : probes_) {
    const std::string name = drawn_name(output, "out");
    if (!exact.contains(name) || !actual.contains(name)) continue;
    probe.meter.add(exact.at(name), actual.at(name));
    std::ranges::copy(elements_of<float>(exact.at(drawn_name(output, "in"))), std::back_inserter(probe.inputs));
  }
}

Json LayerProbes::describe(const std::vector<StepTime>& times) const {
  std::map<std::string, double> milliseconds;
  for (const StepTime& step : times) milliseconds[step.name] += step.milliseconds;
  Json layers = layers_;
  for (std::size_t i = 0; i < outputs_.size(); ++i) {
    layers[i]["ms"] = milliseconds[layers[i].at("name")];
    const auto found = probes_.find(outputs_[i]);
    if (found == probes_.end() || found->second.inputs.empty()) continue;
    const Probe& probe = found->second;
    layers[i].update({{"error", probe.meter.error()},
                      {"input", probe.input},
                      {"histogram", histogram_of(probe.inputs, probe.range)}});
    if (!probe.range.empty()) layers[i]["range"] = probe.range;
  }
  return layers;
}

}  // namespace octavo::comparing
