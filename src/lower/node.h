// One ONNX node as its lowering sees it, and the table of lowerings.
#pragma once

#include "lower/builder.h"

namespace octavo::lower {

class Node {
 public:
  Node(const onnx::NodeProto& proto, Builder& builder, std::vector<std::optional<Ref>> inputs,
       std::vector<Layer>& layers)
      : proto_(proto), builder_(builder), inputs_(std::move(inputs)), layers_(layers) {}

  Builder* operator->() const { return &builder_; }
  Builder& builder() const { return builder_; }

  int input_count() const { return count_of(inputs_); }
  int output_count() const { return proto_.output_size(); }
  bool has(int input) const { return input < input_count() && inputs_[input]; }
  Ref operator[](int input) const;
  /// The same, if it has at least `rank` axes.
  Ref with_rank(int input, int rank) const;
  std::vector<Ref> inputs() const;

  /// The values of a small static input: as sizes, or pinned to numbers.
  Dims sizes(int input) const;
  Shape integers(int input) const;
  std::vector<double> numbers(int input) const;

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
  const onnx::NodeProto& proto_;
  Builder& builder_;
  std::vector<std::optional<Ref>> inputs_;
  std::vector<Layer>& layers_;
};

/// Counts a negative axis from the end, and refuses one out of range.
int to_axis(int64_t axis, int rank);

/// What a lowering returns: one value, or one per output.
struct Outputs : std::vector<Ref> {
  Outputs() = default;
  Outputs(const Ref& only) : std::vector<Ref>{only} {}
};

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
void add_quantization(Operators& operators);

}  // namespace octavo::lower
