// One ONNX node as its lowering sees it, and the table of lowerings.
#pragma once

#include "lower/builder.h"

namespace octavo::lower {

/// What the nodes of one stage share.
class Stage {
 public:
  Stage(const Outline& outline, Read read, bool half) : outline(outline), builder(std::move(read), half) {}
  virtual ~Stage() = default;

  virtual Ref find(const std::string& name) = 0;
  /// Lowers a nested graph in place, and gives its outputs.
  virtual std::vector<Ref> lower_graph(const onnx::GraphProto& graph, const std::vector<Ref>& inputs) = 0;

  const Outline& outline;
  Builder builder;
  std::unordered_map<std::string, ValueId> tensors;
  std::vector<Layer> layers;
  /// How often the node at hand is repeated by the unrolled loops around it.
  int64_t repeats = 1;
};

std::string checkpoint_name(const onnx::NodeProto& node, int number);

class Node {
 public:
  Node(const onnx::NodeProto& proto, Stage& stage, std::vector<std::optional<Ref>> inputs)
      : proto_(proto), stage_(stage), builder_(stage.builder), inputs_(std::move(inputs)) {}

  Builder* operator->() const { return &builder_; }
  Builder& builder() const { return builder_; }
  Stage& stage() const { return stage_; }
  const onnx::NodeProto& proto() const { return proto_; }

  int input_count() const { return count_of(inputs_); }
  int output_count() const { return proto_.output_size(); }
  bool has(int input) const { return input < input_count() && inputs_[input]; }
  Ref operator[](int input) const;
  /// The same, if it has at least `rank` axes.
  Ref with_rank(int input, int rank) const;
  std::vector<Ref> inputs() const;

  /// The values of a small input: as sizes, or pinned to numbers. If it is computed from data, the stage ends first.
  Dims sizes(int input) const;
  Shape integers(int input) const;
  std::vector<double> numbers(int input) const;
  /// The same for an input with one element.
  Dim size(int input) const { return only(sizes(input), input); }
  double only_number(int input) const { return only(numbers(input), input); }
  /// The element of an input that has one, whether it is known or not.
  Expr scalar(int input) const { return builder_.reshape((*this)[input], {})({}); }

  /// Hands a value that the lowering computed on to the next stage, should this one end at the node. The node is then
  /// lowered again, and gets the stored value.
  Ref checkpoint(const Ref& value) const;
  /// A size that the lowering computed from data.
  Dim measured(const Ref& size) const;

  /// A computed index into an axis, counted from the end if it is negative. One outside it fails the run.
  Expr position(const Expr& index, const Dim& size) const;

  const onnx::AttributeProto* attribute(std::string_view name) const { return model::find_attribute(proto_, name); }
  int64_t integer(std::string_view name, int64_t otherwise) const {
    return model::int_attribute(proto_, name, otherwise);
  }
  bool flag(std::string_view name, bool otherwise = false) const { return integer(name, otherwise ? 1 : 0) != 0; }
  double number(std::string_view name, double otherwise) const;
  std::string text(std::string_view name, const std::string& otherwise) const;
  Shape list(std::string_view name, Shape otherwise = {}) const;
  /// From the input of that number or else the attribute "axes", counted from the front.
  std::vector<int> axes(int input, int rank) const;

  void record_layer(bool int8, const Dim& multiply_adds) const;

 private:
  template <class T>
  static T only(const std::vector<T>& values, int input) {
    if (values.size() != 1) fail("its input {} must have one element", input);
    return values[0];
  }

  const onnx::NodeProto& proto_;
  Stage& stage_;
  Builder& builder_;
  std::vector<std::optional<Ref>> inputs_;
  mutable int checkpoints_ = 0;
};

/// Counts a negative axis from the end, and refuses one out of range.
int to_axis(int64_t axis, int rank);

/// What a lowering returns: one value, or one per output.
struct Outputs : std::vector<Ref> {
  Outputs() = default;
  Outputs(const Ref& only) : std::vector<Ref>{only} {}
  Outputs(std::initializer_list<Ref> all) : std::vector<Ref>(all) {}
  explicit Outputs(std::vector<Ref> all) : std::vector<Ref>(std::move(all)) {}
};

/// Cuts the first input into parts of these sizes.
Outputs split_along(const Node& node, int axis, const Dims& sizes);

struct Operator {
  std::function<Outputs(const Node&)> lower;
  /// How many leading inputs it only moves or picks from. If those are dequantized alike, it runs on their integers.
  std::function<int(const Node&)> moved_inputs = {};
};

inline int first_input(const Node& /*node*/) { return 1; }

using Operators = std::map<std::string, Operator>;
void add_elementwise(Operators& operators);
void add_shapes(Operators& operators);
void add_movement(Operators& operators);
void add_resize(Operators& operators);
void add_reductions(Operators& operators);
void add_pooling(Operators& operators);
void add_products(Operators& operators);
void add_convolutions(Operators& operators);
void add_einsum(Operators& operators);
void add_gathers(Operators& operators);
void add_scatters(Operators& operators);
void add_selection(Operators& operators);
void add_sampling(Operators& operators);
void add_signals(Operators& operators);
void add_sequences(Operators& operators);
void add_control_flow(Operators& operators);
void add_quantization(Operators& operators);

}  // namespace octavo::lower
