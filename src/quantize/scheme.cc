#include "quantize/scheme.h"

#include <cmath>

#include "ir/reference.h"
#include "model/subgraphs.h"

namespace octavo::quantize {
namespace {

using model::is_one_of;
using model::is_product;
using onnx::NodeProto;

class SchemeFinder {
 public:
  SchemeFinder(const onnx::ModelProto& model, const std::vector<Shape>& sample_shapes, const FloatLayers& in_float,
               const Objection& objection)
      : graph_(model.graph()),
        lowered_(lower::lower(model, sample_shapes)),
        in_float_(in_float),
        objection_(objection) {
    for (const auto& input : graph_.input()) depth_[input.name()] = 0;
    for (int i = 0; i < graph_.node_size(); ++i) {
      const NodeProto& node = graph_.node(i);
      int depth = kStatic;
      for (const std::string& name : model::values_read_by(node)) {
        depth = std::max(depth, depth_of(name));
        ++readers_[name];
      }
      for (const std::string& name : node.output()) {
        producer_[name] = i;
        depth_[name] = depth != kStatic && is_product(node) ? depth + 1 : depth;
      }
    }
  }

  Scheme find() {
    const std::vector<bool> feeds_product = reaching([&](int i) { return is_product(graph_.node(i)); });
    for (const lower::Layer& layer : lowered_.layers)
      scheme_.multiply_adds += work_[layer.output] = layer.multiply_adds.sample();
    for (int i = 0; i < lowered_.end; ++i) {
      if (graph_.node(i).op_type() == "Sigmoid" && !feeds_product[i]) find_small_head(graph_.node(i));
    }
    for (int i = 0; i < lowered_.end; ++i) {
      if (!is_product(graph_.node(i))) continue;
      if (std::string reason = add_layer(i, !feeds_product[i]); !reason.empty())
        scheme_.float_reasons[graph_.node(i).output(0)] = std::move(reason);
    }
    scheme_.feeds_int8 = reaching([&](int i) { return in_int8_.contains(i); });
    for (int i = 0; i < graph_.node_size(); ++i) {
      if (scheme_.feeds_int8[i] && graph_.node(i).op_type() == "Add") add_shortcut(graph_.node(i));
      if (scheme_.feeds_int8[i] && graph_.node(i).op_type() == "GlobalAveragePool") add_pooled(graph_.node(i).input(0));
    }
    mark_decisive();
    return std::move(scheme_);
  }

 private:
  // The depth of a tensor is the most products on a path to it from an input.
  static constexpr int kStatic = -1;
  // No pattern is traced further back than this many nodes, so that time and stack stay in line with the model.
  static constexpr int kLongestWalk = 256;

  int depth_of(const std::string& name) const { return depth_.contains(name) ? depth_.at(name) : kStatic; }
  const ir::Value& value(const std::string& name) const { return lowered_.graph[lowered_.tensors.at(name)]; }
  const NodeProto* producer(const std::string& name) const {
    return producer_.contains(name) ? &graph_.node(producer_.at(name)) : nullptr;
  }

  // For each node, whether its results reach another node that passes `is_goal`.
  std::vector<bool> reaching(const std::function<bool(int)>& is_goal) const {
    std::vector<bool> reaches(graph_.node_size());
    for (int i = graph_.node_size() - 1; i >= 0; --i) {
      if (!reaches[i] && !is_goal(i)) continue;
      for (const std::string& name : model::values_read_by(graph_.node(i))) {
        if (!name.empty() && producer_.contains(name)) reaches[producer_.at(name)] = true;
      }
    }
    return reaches;
  }

  void mark_decisive() {
    std::set<std::string> decisive, self_gates;
    for (const auto& output : graph_.output()) decisive.insert(output.name());
    for (int i = graph_.node_size() - 1; i >= 0; --i) {
      const NodeProto& node = graph_.node(i);
      // SiLU's Sigmoid is only an activation.
      for (int side = 0; side < 2 && node.op_type() == "Mul"; ++side) {
        const NodeProto* gate = producer(node.input(side));
        if (gate != nullptr && gate->op_type() == "Sigmoid" && gate->input(0) == node.input(1 - side))
          self_gates.insert(gate->output(0));
      }
      const bool decides =
          is_one_of(node, {"Softmax", "LogSoftmax", "Sigmoid"}) && !self_gates.contains(node.output(0));
      if (!decides && std::ranges::none_of(node.output(), [&](const auto& name) { return decisive.contains(name); }))
        continue;
      if (in_int8_.contains(i)) {
        const Site& input = std::ranges::lower_bound(scheme_.layers, i, {}, &WeightedLayer::node)->input;
        for (const Source& source : scheme_.carried.at(input).channels)
          scheme_.carried.at(source.site).is_decisive = true;
      } else {
        std::ranges::move(model::values_read_by(node), std::inserter(decisive, decisive.end()));
      }
    }
    for (auto& [site, tensor] : scheme_.carried) tensor.is_decisive |= decisive.contains(site.tensor);
  }

  // Linear layers that serve only a final Sigmoid, as DETR's boxes have. It spans a whole image, so they need more
  // than 8 bits, and they cost next to nothing.
  void find_small_head(const NodeProto& sigmoid) {
    constexpr int64_t kMostOneIn = 200;
    std::set<std::string> layers;
    int64_t work = 0, walked = 0;
    for (std::vector<std::string> waiting = {sigmoid.input(0)}; !waiting.empty();) {
      const std::string name = std::move(waiting.back());
      waiting.pop_back();
      const NodeProto* node = producer(name);
      if (node == nullptr || readers_[name] > 1 || is_one_of(*node, {"Conv", "ConvTranspose"}) ||
          ++walked > kLongestWalk)
        continue;
      if (is_product(*node) && layers.insert(name).second) work += work_[name];
      std::ranges::move(model::values_read_by(*node), std::back_inserter(waiting));
    }
    if (work * kMostOneIn <= scheme_.multiply_adds) in_small_heads_.merge(layers);
  }

  bool comes_from_softmax(const std::string& name) const {
    const NodeProto* node = producer(name);
    while (node != nullptr && is_one_of(*node, {"Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity"}))
      node = producer(node->input(0));
    return node != nullptr && node->op_type() == "Softmax";
  }

  // Returns why not, if the node stays in float.
  std::string add_layer(int number, bool is_last) {
    const NodeProto& node = graph_.node(number);
    if (depth_of(node.input(0)) == kStatic) return "it does not depend on the inputs";
    const ir::Value& input = value(node.input(0));
    const std::optional<Tensor> weights = depth_of(node.input(1)) == kStatic
                                              ? ir::constant_value(lowered_.graph, lowered_.tensors.at(node.input(1)))
                                              : std::nullopt;
    if (!weights) return "it multiplies two computed tensors";
    if (weights->dtype() != DType::Float32) return "it is not float32";
    if (const NodeProto* source = producer(node.input(1));
        source != nullptr && source->op_type() == "DequantizeLinear") {
      return "the model already quantizes it, in a way that has no INT8 kernel";
    }
    if (input.rank() > 1 && product(std::span(input.shape).subspan(1)) == 1)
      return "its input is one number per sample, such as a setting";
    if ((is_last && comes_from_softmax(node.input(0))) || in_small_heads_.contains(node.output(0)))
      return "it is part of the decoding tail";
    if (!std::ranges::all_of(elements_of<float>(*weights), [](float weight) { return std::isfinite(weight); }))
      return "its weights are not finite";

    WeightedLayer layer{
        number, node.output(0), {node.input(0), 1}, *weights, 0, 1, model::int_attribute(node, "group", 1)};
    if (is_one_of(node, {"MatMul", "Gemm"}))
      layer.input.axis = std::max(input.rank() - (model::int_attribute(node, "transA", 0) != 0 ? 2 : 1), 0);
    if (node.op_type() != "Conv" && model::int_attribute(node, "transB", 0) == 0)
      std::swap(layer.filter_axis, layer.channel_axis);
    if (weights->elements() == 0 || (node.op_type() == "MatMul" && weights->shape().size() != 2) ||
        (node.op_type() == "ConvTranspose" && layer.groups > 1) || !input.shape[layer.input.axis].is_constant()) {
      return "its form has no INT8 kernel";
    }
    layer.multiply_adds = work_[layer.output];
    if (in_float_.contains(layer.output)) return in_float_.at(layer.output);
    if (std::string reason = carry(layer.input); !reason.empty()) return reason;
    in_int8_.insert(number);
    scheme_.layers.push_back(std::move(layer));
    return {};
  }

  // Of two branches that meet, one ends in the other's epilogue and so passes through memory: the shorter, in 8 bits.
  void add_shortcut(const NodeProto& add) {
    const std::string &a = add.input(0), &b = add.input(1);
    const Site shorter{depth_of(b) < depth_of(a) ? b : a, 1};
    if (depth_of(shorter.tensor) <= 0) return;
    const ir::Value& tensor = value(shorter.tensor);
    const bool is_residual = a != b && tensor.dtype == DType::Float32 && tensor.rank() == 4 &&
                             tensor.shape[1].is_constant() && samples(value(a).shape) == samples(value(b).shape);
    const NodeProto* source = producer(shorter.tensor);
    if (source != nullptr && source->op_type() == "BatchNormalization") source = producer(source->input(0));
    if (is_residual && source != nullptr && source->op_type() == "Conv" &&
        in_int8_.contains(producer_.at(source->output(0))) && !scheme_.carried.contains({a, 1}) &&
        !scheme_.carried.contains({b, 1})) {
      carry(shorter);
    }
  }

  // What an INT8 layer hands to a global pool would otherwise pass through memory as floats.
  void add_pooled(const std::string& name) {
    const NodeProto* source = producer(name);
    for (int walked = 0; walked < kLongestWalk && source != nullptr &&
                         is_one_of(*source, {"Relu", "Clip", "Add", "Mul", "HardSwish", "BatchNormalization"});
         ++walked) {
      const bool takes_second = source->op_type() == "Add" && depth_of(source->input(1)) > depth_of(source->input(0));
      source = producer(source->input(takes_second ? 1 : 0));
    }
    const Site site{name, 1};
    if (source == nullptr || source->op_type() != "Conv" || !in_int8_.contains(producer_.at(source->output(0))) ||
        !value(name).shape[1].is_constant() || scheme_.carried.contains(site))
      return;
    // Clipping would shift the mean.
    if (carry(site).empty()) scheme_.carried.at(site).is_decisive = true;
  }

  // The channels of its source that a slice keeps, read off the views that it was lowered to.
  std::optional<std::vector<int64_t>> sliced_channels(const std::string& output, const std::string& source,
                                                      int axis) const {
    int64_t first = 0, step = 1;
    for (ir::ValueId id = lowered_.tensors.at(output); id != lowered_.tensors.at(source);
         id = lowered_.graph[id].body->slot) {
      if (!lowered_.graph.is_view(id)) return std::nullopt;
      ir::Affine index = to_affine(lowered_.graph[id].body[axis]);
      if (!index.constant.is_constant()) return std::nullopt;
      first = first * index.steps[axis].sample() + index.constant.sample();
      step *= index.steps[axis].sample();
    }
    std::vector<int64_t> channels;
    for (int64_t i = 0; i < value(output).shape[axis].sample(); ++i) channels.push_back(first + i * step);
    return channels;
  }

  // Whether rounding commutes with the node, so that it can work on bytes.
  bool is_mover(const NodeProto& node, const Site& site) const {
    if (depth_of(site.tensor) == kStatic ||
        !is_one_of(node, {"Concat", "Split", "Slice", "MaxPool", "Resize", "Identity"}))
      return false;
    for (int i = 0; i < model::moved_inputs(node); ++i) {
      if (!value(node.input(i)).shape[site.axis].is_constant()) return false;
    }
    if (node.op_type() == "Concat") {
      const int64_t axis = model::int_attribute(node, "axis", 0);
      return (axis < 0 ? axis + value(site.tensor).rank() : axis) == site.axis;
    }
    if (is_one_of(node, {"Split", "Slice"})) {
      return std::ranges::all_of(node.output(), [&](const std::string& output) {
        return value(output).shape[site.axis].is_constant() && sliced_channels(output, node.input(0), site.axis);
      });
    }
    const auto *mode = model::find_attribute(node, "mode"),
               *filler = model::find_attribute(node, "extrapolation_value");
    return value(node.input(0)).shape[site.axis] == value(site.tensor).shape[site.axis] &&
           (mode == nullptr || mode->s() == "nearest") &&
           (node.op_type() != "MaxPool" || (site.axis < 2 && node.output_size() == 1)) &&
           (filler == nullptr || filler->f() == 0);
  }

  // Makes the tensor available in 8 bits, or says why it cannot be.
  std::string carry(const Site& site, int depth = 0) {
    if (scheme_.carried.contains(site)) return {};
    const ir::Value& tensor = value(site.tensor);
    const NodeProto* node = producer(site.tensor);
    Carried carried{tensor.rank(), {}};
    for (int axis = 1; axis < tensor.rank(); ++axis)
      carried.positions *= axis == site.axis ? 1 : tensor.shape[axis].sample();
    if (node == nullptr || depth == kLongestWalk || !is_mover(*node, site)) {
      if (std::string reason = objection_ ? objection_(site) : ""; !reason.empty()) return reason;
      for (int64_t channel = 0; channel < tensor.shape[site.axis].sample(); ++channel)
        carried.channels.push_back({site, channel});
      scheme_.carried[site] = std::move(carried);
      return {};
    }

    std::vector<Source> moved;
    for (int i = 0; i < model::moved_inputs(*node); ++i) {
      if (std::string reason = carry({node->input(i), site.axis}, depth + 1); !reason.empty()) return reason;
      std::ranges::copy(scheme_.carried.at({node->input(i), site.axis}).channels, std::back_inserter(moved));
    }
    carried.mover = producer_.at(site.tensor);
    if (!is_one_of(*node, {"Split", "Slice"})) {
      carried.channels = std::move(moved);
      scheme_.carried[site] = std::move(carried);
      return {};
    }
    for (const std::string& output : node->output()) {
      Carried& part = scheme_.carried[{output, site.axis}] = carried;
      for (const int64_t channel : sliced_channels(output, node->input(0), site.axis).value_or(Shape()))
        part.channels.push_back(moved[channel]);
    }
    return {};
  }

  const onnx::GraphProto& graph_;
  lower::Lowered lowered_;
  const FloatLayers& in_float_;
  const Objection& objection_;
  std::unordered_map<std::string, int> producer_, depth_, readers_;
  std::unordered_map<std::string, int64_t> work_;
  std::set<std::string> in_small_heads_;
  std::set<int> in_int8_;
  Scheme scheme_;
};

}  // namespace

std::vector<Site> Scheme::rounded_sites() const {
  std::vector<Site> sites;
  for (const auto& [site, tensor] : carried) {
    if (tensor.mover < 0) sites.push_back(site);
  }
  return sites;
}

Scheme find_scheme(const onnx::ModelProto& model, const std::vector<Shape>& sample_shapes, const FloatLayers& in_float,
                   const Objection& objection) {
  return SchemeFinder(model, sample_shapes, in_float, objection).find();
}

}  // namespace octavo::quantize
