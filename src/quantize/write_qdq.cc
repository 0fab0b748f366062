// A rounded tensor T with a scale per channel becomes Mul(T, 1 / scales), then Q and DQ with a scale of 1: "T in
// steps". Layers with weights read that, and their weights absorb the scales. Other readers multiply them back.
#include "quantize/write_qdq.h"

#include <climits>
#include <cmath>

#include "model/graph_writer.h"
#include "model/order.h"

namespace octavo::quantize {
namespace {

class Rewriter {
 public:
  Rewriter(onnx::GraphProto& graph, const Scheme& scheme, std::map<Site, Steps> steps)
      : graph_(graph), scheme_(scheme), steps_(std::move(steps)), writer_(graph) {}

  void run() {
    google::protobuf::RepeatedPtrField<onnx::NodeProto> original;
    original.Swap(graph_.mutable_node());
    unit_scale_ = writer_.add_constant("unit_scale", make_tensor(DType::Float32, {}, std::array{1}));
    for (const auto& input : graph_.input()) round_sites_of(input.name(), /*restore=*/false);
    for (const Site& site : scheme_.rounded_sites()) {
      if (std::ranges::count(graph_.initializer(), site.tensor, &onnx::TensorProto::name) > 0) round(site);
    }

    auto layer = scheme_.layers.begin();
    for (int i = 0; i < original.size(); ++i) {
      onnx::NodeProto node = original[i];
      const bool moves = add_movers(node, i);
      for (std::string& input : *node.mutable_input()) {
        if (scheme_.feeds_int8[i] && !moves && restored_.contains(input)) input = restored_.at(input);
      }
      if (layer != scheme_.layers.end() && layer->node == i) {
        node.set_input(0, in_steps_.at(layer->input));
        node.set_input(1, add_weights(*layer++, node.input(1)));
      }
      *graph_.add_node() = node;
      for (const std::string& output : node.output()) round_sites_of(output, /*restore=*/true);
    }
    model::remove_unused(graph_);
  }

 private:
  auto sites_of(const std::string& tensor) const {
    return std::ranges::subrange(scheme_.carried.lower_bound({tensor, 0}),
                                 scheme_.carried.upper_bound({tensor, INT_MAX}));
  }

  std::string add_per_channel(const Site& site, const std::string& name, const std::vector<float>& values) {
    Shape shape(scheme_.carried.at(site).rank - site.axis, 1);
    shape[0] = std::ssize(values);
    return writer_.add_constant(site.tensor + name, make_tensor(DType::Float32, shape, values));
  }

  void add_pair(const Site& site, const std::string& unrounded) {
    const Steps& steps = steps_.at(site);
    const std::string zero =
        writer_.add_constant(site.tensor + "/zero_point", make_tensor(steps.dtype, {}, std::array{steps.zero_point}));
    const std::string bytes =
        writer_.add_node("QuantizeLinear", site.tensor + "/quantized", {unrounded, unit_scale_, zero}).name();
    in_steps_[site] = writer_.add_node("DequantizeLinear", site.tensor + "/steps", {bytes, unit_scale_, zero}).name();
  }

  void round(const Site& site) {
    std::vector<float> inverses = steps_.at(site).scales;
    for (float& scale : inverses) scale = 1 / scale;
    add_pair(site, writer_
                       .add_node("Mul", site.tensor + "/scaled",
                                 {site.tensor, add_per_channel(site, "/inverse_scales", inverses)})
                       .name());
  }

  void round_sites_of(const std::string& tensor, bool restore) {
    for (const auto& [site, carried] : sites_of(tensor)) {
      if (carried.mover < 0) round(site);
      if (!restore || restored_.contains(tensor)) continue;
      restored_[tensor] = writer_
                              .add_node("Mul", tensor + "/restored",
                                        {in_steps_.at(site), add_per_channel(site, "/scales", steps_.at(site).scales)})
                              .name();
    }
  }

  // A mover gets a twin that works in steps. The original stays only if the float part of the model needs it.
  bool add_movers(const onnx::NodeProto& node, int number) {
    bool added = false;
    for (const auto& [site, carried] : sites_of(node.output(0))) {
      if (carried.mover != number) continue;
      onnx::NodeProto twin = node;
      twin.set_name(writer_.fresh_name(model::label_of(node) + "/int8"));
      for (int i = 0; i < model::moved_inputs(node); ++i) twin.set_input(i, in_steps_.at({node.input(i), site.axis}));
      for (std::string& output : *twin.mutable_output()) output = writer_.fresh_name(fmt::format("{}/moved", output));
      *graph_.add_node() = twin;
      for (int i = 0; i < node.output_size(); ++i) {
        if (scheme_.carried.contains({node.output(i), site.axis}))
          add_pair({node.output(i), site.axis}, twin.output(i));
      }
      added = true;
    }
    return added;
  }

  std::string add_weights(const WeightedLayer& layer, const std::string& name) {
    const std::vector<float>& input_scales = steps_.at(layer.input).scales;
    std::vector<float> scales(layer.filters());
    layer.for_each_weight([&](float weight, int64_t filter, int64_t channel) {
      scales[filter] = std::max(scales[filter], std::abs(weight * input_scales[channel]));
    });
    for (float& scale : scales) scale = std::isnormal(scale / 127) ? scale / 127 : 1;
    const Tensor bytes(DType::Int8, layer.weights.shape());
    layer.for_each_weight([&, next = bytes.data<std::int8_t>()](float weight, int64_t filter, int64_t channel) mutable {
      *next++ = static_cast<std::int8_t>(scalar::to_int8(weight * input_scales[channel] / scales[filter]));
    });

    onnx::NodeProto& node = writer_.add_node(
        "DequantizeLinear", name + "/dequantized",
        {writer_.add_constant(name + "/quantized", bytes),
         writer_.add_constant(name + "/scales", make_tensor(DType::Float32, {layer.filters()}, scales)),
         writer_.add_constant(name + "/zero_points", zeros(DType::Int8, {layer.filters()}))});
    model::set_attribute(node, "axis", layer.filter_axis);
    return node.name();
  }

  onnx::GraphProto& graph_;
  const Scheme& scheme_;
  std::map<Site, Steps> steps_;
  model::GraphWriter writer_;
  std::string unit_scale_;
  std::map<Site, std::string> in_steps_;
  std::map<std::string, std::string> restored_;
};

}  // namespace

void write_qdq(onnx::GraphProto& graph, const Scheme& scheme, std::map<Site, Steps> steps) {
  Rewriter(graph, scheme, std::move(steps)).run();
}

}  // namespace octavo::quantize
