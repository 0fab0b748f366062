// A rounded tensor T with a scale per channel becomes Mul(T, 1 / scales), then Q and DQ with a scale of 1: "T in
// steps". Layers with weights read that, and their weights absorb the scales. Other readers multiply them back.
#include "quantize/write_qdq.h"

#include <climits>

#include "model/graph_writer.h"
#include "model/order.h"
#include "quantize/weights.h"

namespace octavo::quantize {
namespace {

class Rewriter {
 public:
  Rewriter(onnx::GraphProto& graph, const Scheme& scheme, std::map<Site, Steps> steps)
      : graph_(graph), scheme_(scheme), steps_(std::move(steps)), writer_(graph) {}

  void run() {
    google::protobuf::RepeatedPtrField<onnx::NodeProto> original;
    original.Swap(graph_.mutable_node());
    for (const onnx::TensorProto& tensor : graph_.initializer()) initializers_[tensor.name()] = &tensor;
    unit_scale_ = writer_.add_constant("unit_scale", make_tensor(DType::Float32, {}, std::array{1}));
    for (const auto& input : graph_.input()) round_sites_of(input.name(), /*restore=*/false);
    for (const Site& site : scheme_.rounded_sites()) {
      if (initializers_.contains(site.tensor)) round(site);
    }

    for (onnx::NodeProto& node : original) {
      for (const std::string& input : node.input()) readers_.emplace(input, &node);
    }

    auto layer = scheme_.layers.begin();
    for (int i = 0; i < original.size(); ++i) {
      onnx::NodeProto& node = original[i];
      const bool reads_exact = add_movers(node, i) || model::is_product(node);
      for (std::string& input : *node.mutable_input()) {
        if (scheme_.feeds_int8[i] && !reads_exact && restored_.contains(input)) input = restored_.at(input);
      }
      if (layer != scheme_.layers.end() && layer->node == i) {
        const Steps& steps = steps_.at(layer->input);
        const RoundedWeights weights = round_weights(*layer, steps.scales, steps.means);
        node.set_input(0, in_steps_.at(layer->input));
        node.set_input(1, add_weights(weights, layer->filter_axis, node.input(1)));
        if (!steps.means.empty()) correct_bias(node, weights.corrections);
        ++layer;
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

  std::string add_weights(const RoundedWeights& weights, int filter_axis, const std::string& name) {
    const Shape filters = {std::ssize(weights.scales)};
    onnx::NodeProto& node =
        writer_.add_node("DequantizeLinear", name + "/dequantized",
                         {writer_.add_constant(name + "/quantized", weights.bytes),
                          writer_.add_constant(name + "/scales", make_tensor(DType::Float32, filters, weights.scales)),
                          writer_.add_constant(name + "/zero_points", zeros(DType::Int8, filters))});
    model::set_attribute(node, "axis", filter_axis);
    return node.name();
  }

  // The input that holds a layer's bias, which for a MatMul is in the Add that reads it. Null if there is no such
  // place.
  std::string* bias_of(onnx::NodeProto& layer) const {
    if (layer.op_type() == "MatMul") {
      if (readers_.count(layer.output(0)) != 1) return nullptr;
      onnx::NodeProto& add = *readers_.find(layer.output(0))->second;
      return add.op_type() == "Add" ? add.mutable_input(add.input(0) == layer.output(0) ? 1 : 0) : nullptr;
    }
    const auto scales_a_term = [](const onnx::AttributeProto& attribute) {
      return attribute.has_f() && attribute.f() != 1;
    };
    // Each output of a ConvTranspose sees only some of the weights.
    if (layer.op_type() == "ConvTranspose" || std::ranges::any_of(layer.attribute(), scales_a_term)) return nullptr;
    return layer.input_size() > 2 ? layer.mutable_input(2) : layer.add_input();
  }

  void correct_bias(onnx::NodeProto& layer, std::vector<float> corrections) {
    std::string* const bias = bias_of(layer);
    if (bias == nullptr) return;
    Shape shape = {std::ssize(corrections)};
    if (!bias->empty()) {
      if (!initializers_.contains(*bias)) return;
      const Tensor stored = model::to_tensor(*initializers_.at(*bias));
      if (stored.shape().empty() || stored.shape().back() != shape[0] || stored.elements() != shape[0]) return;
      shape = stored.shape();
      std::ranges::transform(corrections, to_vector<float>(stored), corrections.begin(), std::plus{});
    }
    *bias = writer_.add_constant(layer.output(0) + "/corrected_bias", make_tensor(DType::Float32, shape, corrections));
  }

  onnx::GraphProto& graph_;
  const Scheme& scheme_;
  std::map<Site, Steps> steps_;
  model::GraphWriter writer_;
  std::unordered_multimap<std::string, onnx::NodeProto*> readers_;
  std::unordered_map<std::string, const onnx::TensorProto*> initializers_;
  std::string unit_scale_;
  std::map<Site, std::string> in_steps_;
  std::map<std::string, std::string> restored_;
};

}  // namespace

void write_qdq(onnx::GraphProto& graph, const Scheme& scheme, std::map<Site, Steps> steps) {
  Rewriter(graph, scheme, std::move(steps)).run();
}

}  // namespace octavo::quantize
