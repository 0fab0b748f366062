#include <random>

#include "harness.h"
#include "model/subgraphs.h"

namespace octavo::fuzz {
namespace {

class Mutator {
 public:
  explicit Mutator(unsigned seed) : random_(seed) {}

  int below(int count) { return static_cast<int>(random_() % count); }

  void change(onnx::GraphProto& graph) {
    const int part = below(10);
    if (part < 5 && !graph.node().empty()) {
      change(one_of(*graph.mutable_node()), graph);
    } else if (part < 7 && !graph.initializer().empty()) {
      change(one_of(*graph.mutable_initializer()));
    } else if (!graph.input().empty()) {
      auto& type = *one_of(*graph.mutable_input()).mutable_type()->mutable_tensor_type();
      if (below(4) == 0) return type.set_elem_type(1 + below(11));
      change_list(*type.mutable_shape()->mutable_dim(), [&](auto& dim) { dim.set_dim_value(number()); });
    }
  }

 private:
  int64_t number() {
    constexpr std::array<int64_t, 8> kEdges = {17,        64,       32768, INT32_MAX, INT32_MIN, int64_t{1} << 32,
                                               INT64_MAX, INT64_MIN};
    return below(6) == 0 ? kEdges.at(below(kEdges.size())) : below(9) - 2;
  }

  template <class List>
  List::value_type& one_of(List& list) {
    return list[below(static_cast<int>(list.size()))];
  }

  template <class List, class Set>
  void change_list(List& list, const Set& set) {
    const int how = list.empty() ? 0 : below(4);
    if (how == 1) return list.RemoveLast();
    set(how == 0 ? *list.Add() : one_of(list));
  }

  void change(onnx::TensorProto& tensor) {
    unless_refused([&] {
      const Tensor old = model::to_tensor(tensor);
      std::vector<int64_t> values = to_vector<int64_t>(old);
      onnx::TensorProto sizes = tensor;
      const int how = below(4);
      if (how == 0) change_list(*sizes.mutable_dims(), [&](int64_t& size) { size = below(5); });
      const Shape shape(sizes.dims().begin(), sizes.dims().end());
      values.resize(element_count(shape), 1);
      if (how > 1 && !values.empty()) one_of(values) = number();
      tensor = model::to_proto(tensor.name(),
                               make_tensor(how == 1 ? static_cast<DType>(below(10)) : old.dtype(), shape, values));
    });
  }

  void change(onnx::NodeProto& node, onnx::GraphProto& graph) {
    static std::vector<std::string> known = operators();
    const int how = below(8);
    if (how == 0) return node.set_op_type(one_of(known));
    if (how == 1)
      return change_list(*node.mutable_output(), [&](std::string& name) { name = below(2) == 0 ? "" : "more"; });
    if (how > 3 && !node.attribute().empty()) return change(one_of(*node.mutable_attribute()));
    std::vector<std::string> names = {""};
    model::for_each_name(graph, [&](const std::string& name) { names.push_back(name); });
    change_list(*node.mutable_input(), [&](std::string& name) { name = one_of(names); });
  }

  void change(onnx::AttributeProto& attribute) {
    if (attribute.has_g()) change(*attribute.mutable_g());
    if (attribute.has_t()) change(*attribute.mutable_t());
    if (attribute.has_i()) attribute.set_i(number());
    if (attribute.has_f()) attribute.set_f(static_cast<float>(number()) / static_cast<float>(below(3)));
    if (attribute.type() == onnx::AttributeProto::INTS)
      change_list(*attribute.mutable_ints(), [&](int64_t& value) { value = number(); });
  }

  std::mt19937 random_;
};

}  // namespace

void mutate(onnx::ModelProto& model, unsigned seed) {
  Mutator mutator(seed);
  if (mutator.below(20) == 0 && !model.opset_import().empty())
    return model.mutable_opset_import(0)->set_version(6 + mutator.below(24));
  mutator.change(*model.mutable_graph());
}

}  // namespace octavo::fuzz
