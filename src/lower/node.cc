#include "lower/node.h"

#include "lower/size_arithmetic.h"

namespace octavo::lower {

Ref Node::operator[](int input) const {
  const std::optional<Ref> given = input < input_count() ? inputs_[input] : std::nullopt;
  if (!given) fail("its input {} is missing", input);
  return *given;
}

Ref Node::with_rank(int input, int rank) const {
  const Ref x = (*this)[input];
  if (x.rank() < rank)
    fail("its input {} has shape {}, but needs {} axes or more", input, format_shape(samples(x.shape())), rank);
  return x;
}

std::vector<Ref> Node::inputs() const {
  std::vector<Ref> all;
  for (int i = 0; i < input_count(); ++i) all.push_back((*this)[i]);
  return all;
}

Dims Node::sizes(int input) const {
  Dims sizes;
  for (const Expr& element : builder_.elements((*this)[input])) {
    const auto size = whole_number(element);
    if (!size) fail("its input {} must hold whole numbers", input);
    sizes.push_back(*size);
  }
  return sizes;
}

Shape Node::integers(int input) const {
  Shape integers;
  for (const Dim& size : sizes(input)) integers.push_back(builder_.guards().pin(size));
  return integers;
}

std::vector<double> Node::numbers(int input) const {
  std::vector<double> numbers;
  for (const Expr& element : builder_.elements((*this)[input])) {
    numbers.push_back(pinned(builder_.guards(), element)->literal.to<double>(element->type));
  }
  return numbers;
}

double Node::number(std::string_view name, double otherwise) const {
  return model::float_attribute(proto_, name, otherwise);
}

std::string Node::text(std::string_view name, const std::string& otherwise) const {
  const auto* found = attribute(name);
  return found != nullptr ? found->s() : otherwise;
}

Shape Node::list(std::string_view name, Shape otherwise) const {
  const auto* found = attribute(name);
  return found != nullptr ? Shape(found->ints().begin(), found->ints().end()) : std::move(otherwise);
}

std::vector<int> Node::axes(int input, int rank) const {
  std::vector<int> axes;
  for (const int64_t axis : has(input) ? integers(input) : list("axes")) {
    if (std::ranges::count(axes, to_axis(axis, rank)) > 0) fail("it names axis {} twice", axis);
    axes.push_back(to_axis(axis, rank));
  }
  return axes;
}

void Node::record_layer(bool int8, const Dim& multiply_adds) const {
  stage_.layers.push_back({model::label_of(proto_), proto_.op_type(), proto_.output(0),
                           int8 ? DType::Int8 : DType::Float32, multiply_adds});
}

std::string checkpoint_name(const onnx::NodeProto& node, int number) {
  return fmt::format("{}\ncheckpoint {}", node.output(0), number);
}

Ref Node::checkpoint(const Ref& value) const {
  ValueId& kept = stage_.tensors.try_emplace(checkpoint_name(proto_, checkpoints_++), value.id()).first->second;
  // An unrolled loop meets the node again.
  if (!builder_.graph()[kept].is<Input>()) kept = value.id();
  return {builder_.graph(), kept};
}

Dim Node::measured(const Ref& size) const {
  return whole_number(builder_.elements(checkpoint(size)).at(0)).value_or(0);
}

Expr Node::position(const Expr& index, const Dim& size) const {
  const Expr counted = select(index < 0, index + size, index);
  const Expr checked =
      require((0 <= counted) & (counted < size), counted,
              fmt::format("{}: an index is out of range; check the model's inputs", model::describe(proto_)));
  return clamp(cast(checked, DType::Int32), 0, size - 1);
}

int to_axis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) fail("axis {} is outside a tensor of {} axes", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

}  // namespace octavo::lower
