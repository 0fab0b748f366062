#include "quantize/judge.h"

#include <unordered_map>

#include "lower/outline.h"
#include "model/order.h"
#include "model/subgraphs.h"

namespace octavo::quantize {
namespace {

using model::is_one_of;
using onnx::NodeProto;
using Squashing = ErrorMeter::Squashing;

std::string judged_name(const std::string& tensor) { return tensor + "/octavo_judged"; }
std::string choice_name(const std::string& tensor) { return tensor + "/octavo_choice"; }

bool selects(const NodeProto& node) {
  return is_one_of(node, {"TopK", "NonMaxSuppression", "ArgMax", "ArgMin", "NonZero"});
}

bool is_float_type(int onnx_type) {
  return onnx_type == onnx::TensorProto::FLOAT || onnx_type == onnx::TensorProto::FLOAT16 ||
         onnx_type == onnx::TensorProto::DOUBLE;
}

// The indices that a node chooses: a selection's, or those of an If or Loop that only wraps one.
std::vector<std::string> choices_of(const NodeProto& node) {
  if (selects(node)) return {*node.output().rbegin()};
  bool holds_selection = false, gives_indices = true;
  for (const onnx::AttributeProto& attribute : node.attribute()) {
    model::for_each_graph(attribute.g(), [&](const onnx::GraphProto& graph) {
      holds_selection |= std::ranges::any_of(graph.node(), selects);
    });
    for (const onnx::ValueInfoProto& output : attribute.g().output())
      gives_indices &= output.type().tensor_type().elem_type() == onnx::TensorProto::INT64;
  }
  return holds_selection && gives_indices ? model::outputs_named(node) : std::vector<std::string>();
}

// What is known of a tensor that depends on the values of the inputs.
struct Traits {
  const NodeProto* producer = nullptr;
  bool is_discrete = false;
  Squashing squashing = Squashing::None;  ///< since the last layer
};

}  // namespace

Judge::Judge(const onnx::ModelProto& model) {
  std::unordered_map<std::string, Traits> live;
  for (const TensorInfo& info : model::inputs_of(model)) live[info.name].is_discrete = !is_float(info.dtype);
  const lower::Outline outline(model);
  std::vector<std::string> wanted;
  for (const NodeProto& node : model.graph().node()) {
    std::vector<std::string> reads = model::values_read_by(node);
    if (std::ranges::any_of(model::reads_of(node), [&](const std::string& name) { return reordered_.contains(name); }))
      reordered_.insert(node.output().begin(), node.output().end());
    std::erase_if(reads, [&](const std::string& name) { return !live.contains(name); });
    if (reads.empty()) continue;

    Traits traits{&node, false,
                  node.op_type() == "Sigmoid"   ? Squashing::Sigmoid
                  : node.op_type() == "Softmax" ? Squashing::Softmax
                                                : Squashing::None};
    if (traits.squashing == Squashing::None && !model::is_product(node)) {
      for (const std::string& name : reads) traits.squashing = std::max(traits.squashing, live.at(name).squashing);
    }
    if (node.op_type() == "Cast") {
      traits.is_discrete = !is_float_type(static_cast<int>(model::int_attribute(node, "to", 0)));
    } else {
      const bool passes_on = reads[0] == node.input(0) && live.at(reads[0]).is_discrete && !model::has_subgraph(node) &&
                             !is_one_of(node, {"Where", "DequantizeLinear", "OneHot"});
      traits.is_discrete = passes_on || is_one_of(node, {"Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal"});
    }
    for (const std::string& name : model::outputs_named(node)) live[name] = traits;
    for (const std::string& name : choices_of(node)) {
      // TopK's values alone change smoothly.
      if (node.op_type() == "TopK" && !outline.is_needed(model.graph(), 0, name)) continue;
      for (const std::string& output : node.output()) live.erase(output);
      choices_.insert(name);
      if (!is_one_of(node, {"ArgMax", "ArgMin"})) reordered_.insert(node.output().begin(), node.output().end());
      wanted.insert(wanted.end(), reads.begin(), reads.end());
    }
  }

  for (const TensorInfo& info : model::outputs_of(model)) {
    if (live.contains(info.name) && is_float(info.dtype)) live.at(info.name).is_discrete = false;
    wanted.push_back(info.name);
  }
  // A mask or a rounded value is judged by the floats that it came from.
  for (std::set<std::string> seen; !wanted.empty();) {
    const std::string name = std::move(wanted.back());
    wanted.pop_back();
    if (!live.contains(name) || live.at(name).producer == nullptr || !seen.insert(name).second) continue;
    if (const Traits& traits = live.at(name); traits.is_discrete) {
      std::ranges::move(model::values_read_by(*traits.producer), std::back_inserter(wanted));
    } else {
      judged_[name] = traits.squashing;
    }
  }
}

onnx::ModelProto Judge::with_judged_outputs(onnx::ModelProto model) const {
  model.mutable_graph()->clear_output();
  model::GraphWriter writer(*model.mutable_graph());
  for (const auto& entry : judged_) {
    NodeProto& cast = writer.add_node("Cast", judged_name(entry.first), {entry.first});
    model::set_attribute(cast, "to", onnx::TensorProto::FLOAT);
    writer.add_output(cast.name(), DType::Float32);
  }
  return model;
}

onnx::ModelProto Judge::exact_form(onnx::ModelProto model) const {
  model = with_judged_outputs(std::move(model));
  model::GraphWriter writer(*model.mutable_graph());
  for (const std::string& name : choices_)
    writer.add_output(writer.add_node("Identity", choice_name(name), {name}).name(), DType::Int64);
  return model;
}

onnx::ModelProto Judge::judged_form(onnx::ModelProto model) const {
  model = with_judged_outputs(std::move(model));
  onnx::GraphProto& graph = *model.mutable_graph();
  for (const std::string& name : choices_) {
    onnx::ValueInfoProto& input = *graph.add_input();
    input.set_name(name);
    input.mutable_type()->mutable_tensor_type()->set_elem_type(onnx::TensorProto::INT64);
  }
  for (NodeProto& node : *graph.mutable_node()) {
    if (node.op_type() != "TopK" || !choices_.contains(node.output(1))) continue;
    const int64_t axis = model::int_attribute(node, "axis", -1);
    node.set_op_type("GatherElements");
    node.set_input(1, node.output(1));
    node.mutable_output()->RemoveLast();
    node.clear_attribute();
    model::set_attribute(node, "axis", axis);
  }
  model::erase_where(*graph.mutable_node(), [&](const NodeProto& node) { return choices_.contains(node.output(0)); });
  model::remove_unused(graph);
  return model;
}

Tensors Judge::with_choices(Tensors inputs, const Tensors& exact) const {
  for (const std::string& name : choices_) inputs[name] = exact.at(choice_name(name));
  return inputs;
}

bool Judge::applies_to(const onnx::ModelProto& other) const {
  std::set<std::string> names;
  for (const NodeProto& node : other.graph().node()) names.insert(node.output().begin(), node.output().end());
  return Judge(other).choices_ == choices_ &&
         std::ranges::all_of(judged_, [&](const auto& entry) { return names.contains(entry.first); });
}

Judge::Meters Judge::meters() const {
  Meters meters;
  for (const auto& [name, squashing] : judged_) meters.emplace(name, squashing);
  return meters;
}

void Judge::add(Meters& meters, const Tensors& exact, const Tensors& actual) {
  for (auto& [name, meter] : meters) meter.add(exact.at(judged_name(name)), actual.at(judged_name(name)));
}

double worst_error(const Judge::Meters& meters) {
  double worst = 0;
  for (const auto& [name, meter] : meters) worst = std::max(worst, meter.error());
  return worst;
}

Json describe(const Judge::Meters& meters) {
  Json list = Json::array();
  for (const auto& [name, meter] : meters) {
    list.push_back({{"name", name}, {"error", meter.error()}});
    for (const auto& [axis, channels, error] : meter.parts()) {
      if (channels.empty()) continue;
      list.back()["parts"].push_back({{"axis", axis},
                                      {"channels", channels.size()},
                                      {"first", channels.front()},
                                      {"last", channels.back()},
                                      {"error", error}});
    }
  }
  return list;
}

}  // namespace octavo::quantize
