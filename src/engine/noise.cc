#include "engine/noise.h"

#include <bit>

namespace octavo::engine {

Tensor Noise::draw(const onnx::NodeProto& node, const Tensor* like) {
  const auto number = [&](std::string_view name, double otherwise) {
    return model::float_attribute(node, name, otherwise);
  };
  if (!generators_.contains(&node))
    generators_[&node].seed(std::bit_cast<std::uint64_t>(number("seed", std::random_device()())));
  const onnx::AttributeProto* shape = model::find_attribute(node, "shape");
  const Tensor values(DType::Float64, like != nullptr    ? like->shape()
                                      : shape != nullptr ? Shape(shape->ints().begin(), shape->ints().end())
                                                         : Shape());
  const auto fill = [&](auto distribution, double offset, double scale) {
    std::ranges::generate(elements_of<double>(values),
                          [&, &generator = generators_.at(&node)] { return offset + scale * distribution(generator); });
  };
  if (node.op_type().starts_with("RandomNormal")) {
    fill(std::normal_distribution(), number("mean", 0), number("scale", 1));
  } else {
    fill(std::uniform_real_distribution(), number("low", 0), number("high", 1) - number("low", 0));
  }
  const auto type = static_cast<int>(model::int_attribute(node, "dtype", 0));
  return converted(values, type != 0 ? model::to_dtype(type) : like != nullptr ? like->dtype() : DType::Float32);
}

}  // namespace octavo::engine
