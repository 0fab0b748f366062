#include "ir/reference.h"

#include <cmath>
#include <unordered_map>

namespace octavo::ir {
namespace {

class Interpreter {
 public:
  Interpreter(const Expr& root, const Sizes& sizes, const Operands& operands) : program_(root) {
    for (const Program::Line& line : program_.lines) {
      values_.push_back(line.op == Op::Size ? Scalar::of(line.type, line.size.evaluate(sizes)) : line.literal);
      tensors_.push_back(line.op == Op::Load ? operands(line.slot) : Tensor());
      functions_.push_back(is_arithmetic(line.op) ? scalar_function(line.op, line.type, program_.operand_type(line))
                                                  : nullptr);
    }
  }

  Scalar at(const Shape& index, Scalar accumulator = {}) {
    for (int i = 0; i < count_of(values_); ++i) {
      const Program::Line& line = program_.lines[i];
      if (is_arithmetic(line.op)) {
        std::array<Scalar, 3> arguments;
        std::ranges::transform(line.arguments, arguments.begin(), [&](int argument) { return values_[argument]; });
        values_[i] = functions_[i](arguments.data());
      } else if (line.op == Op::Load) {
        values_[i] = load(tensors_[i], line.arguments);
      } else if (line.op == Op::Index) {
        values_[i] = Scalar::of(static_cast<int>(index[line.slot]));
      } else if (line.op == Op::Accumulator) {
        values_[i] = accumulator;
      }
    }
    return values_.back();
  }

 private:
  Scalar load(const Tensor& tensor, const std::vector<int>& coordinates) const {
    int64_t offset = 0;
    for (int axis = 0; axis < count_of(coordinates); ++axis) {
      const int coordinate = values_[coordinates[axis]].as<int>();
      const int64_t size = tensor.shape()[axis];
      if (coordinate < 0 || coordinate >= size) fail("index {} is outside an axis of size {}", coordinate, size);
      offset = offset * size + coordinate;
    }
    return read_element(tensor, offset);
  }

  Program program_;
  std::vector<Scalar> values_;
  std::vector<Tensor> tensors_;
  std::vector<ScalarFunction> functions_;
};

using Accumulate = std::function<Scalar(const Shape& index)>;

Accumulate reduction(const Reduce& reduce, const Sizes& sizes, const Operands& operands) {
  const DType type = reduce.term->type;
  const ScalarFunction function = scalar_function(reduce.combine, type, type);
  const auto combine = [=](Scalar a, Scalar b) { return function(std::array{a, b}.data()); };
  return [=, term = Interpreter(reduce.term, sizes, operands), window = evaluate(reduce.window, sizes),
          ways = reduction_ways(reduce.window), start = identity_of(reduce.combine, type)](Shape index) mutable {
    std::vector<Scalar> partial(ways, start);
    index.resize(index.size() + window.size());
    for (int64_t k = 0, count = element_count(window); k < count; ++k) {
      partial[k % ways] = combine(partial[k % ways], term.at(index));
      next_index(std::span(index).last(window.size()), window);
    }
    for (int half = ways / 2; half > 0; half /= 2) {
      for (int way = 0; way < half; ++way) partial[way] = combine(partial[way], partial[way + half]);
    }
    return partial[0];
  };
}

template <class Pixel, class Weight>
Accumulate convolution(const Conv& conv, const Tensor& input) {
  return [&conv, image = transposed(input, {0, 2, 3, 1})](const Shape& index) {
    const int64_t height = image.shape()[1], width = image.shape()[2], channels = conv.channels();
    decltype(+Weight{}) sum = 0;
    for (int64_t r = 0; r < conv.taps(0); ++r) {
      for (int64_t s = 0; s < conv.taps(1); ++s) {
        const int64_t y = index[2] * conv.stride[0] + r * conv.dilation[0] - conv.pad_before[0];
        const int64_t x = index[3] * conv.stride[1] + s * conv.dilation[1] - conv.pad_before[1];
        if (y < 0 || y >= height || x < 0 || x >= width) continue;
        const Pixel* pixel = image.data<Pixel>() + ((index[0] * height + y) * width + x) * image.shape()[3] +
                             index[1] / conv.group_filters() * channels;
        const Weight* filter =
            conv.weights.data<Weight>() + ((index[1] * conv.taps(0) + r) * conv.taps(1) + s) * channels;
        for (int64_t c = 0; c < channels; ++c) {
          if constexpr (std::is_same_v<Weight, float>) {
            sum = std::fma(pixel[c], filter[c], sum);
          } else {
            sum += (pixel[c] - conv.zero_point) * filter[c];
          }
        }
      }
    }
    return Scalar::of(sum);
  };
}

Accumulate accumulation(const Value& value, const Sizes& sizes, const Operands& operands) {
  if (const auto* reduce = value.as<Reduce>()) return reduction(*reduce, sizes, operands);
  const auto* conv = value.as<Conv>();
  if (conv == nullptr) return [](const Shape&) { return Scalar{}; };
  const Tensor input = operands(conv->input);
  if (input.dtype() == DType::UInt8) return convolution<std::uint8_t, std::int8_t>(*conv, input);
  if (input.dtype() == DType::Int8) return convolution<std::int8_t, std::int8_t>(*conv, input);
  return convolution<float, float>(*conv, input);
}

void concatenate(const Concat& concat, const Operands& operands, const Tensor& result) {
  const int64_t rows = element_count({result.shape().begin(), result.shape().begin() + concat.axis});
  char* to = result.data<char>();
  for (int64_t row = 0; row < rows; ++row) {
    for (const ValueId part : concat.parts) {
      const Tensor from = operands(part);
      const std::size_t row_bytes = from.bytes() / rows;
      to = std::copy_n(from.data<char>() + row * row_bytes, row_bytes, to);
    }
  }
}

bool depends_on_sizes(const Value& value) {
  const auto is_size = [](const Expr& node) { return node->op == Op::Size; };
  const auto* reduce = value.as<Reduce>();
  return !all_constant(value.shape) || any_node(value.body, is_size) ||
         (reduce != nullptr && (!all_constant(reduce->window) || any_node(reduce->term, is_size)));
}

}  // namespace

Tensor evaluate(const Value& value, const Sizes& sizes, const Operands& operands) {
  const Shape shape = evaluate(value.shape, sizes);
  if (const auto* constant = value.as<Constant>()) return constant->tensor;
  if (const auto* reshape = value.as<Reshape>()) return operands(reshape->input).reshaped(shape);
  Tensor result(value.dtype, shape);
  if (const auto* concat = value.as<Concat>()) {
    concatenate(*concat, operands, result);
    return result;
  }
  const Accumulate accumulate = accumulation(value, sizes, operands);
  Interpreter body(value.body, sizes, operands);
  Shape index(shape.size());
  for (int64_t i = 0; i < result.elements(); ++i, next_index(index, shape)) {
    write_element(result, i, body.at(index, accumulate(index)));
  }
  return result;
}

std::vector<Tensor> evaluate(const Graph& graph, const Sizes& sizes, const std::vector<Tensor>& inputs) {
  std::unordered_map<ValueId, Tensor> tensors;
  for (int i = 0; i < count_of(inputs); ++i) tensors[graph.inputs[i]] = inputs[i];
  for (const ValueId id : graph.schedule(graph.outputs, [&](ValueId id) { return tensors.contains(id); })) {
    tensors[id] = evaluate(graph[id], sizes, [&](ValueId operand) { return tensors.at(operand); });
  }
  std::vector<Tensor> outputs;
  for (const ValueId id : graph.outputs) outputs.push_back(tensors.at(id));
  return outputs;
}

bool fold(Graph& graph, ValueId id) {
  Value& value = graph[id];
  if (value.is<Constant>()) return true;
  const auto* reduce = value.as<Reduce>();
  if (value.is<Input>() || depends_on_sizes(value) || (reduce != nullptr && is_tally(reduce->combine))) return false;
  if (!std::ranges::all_of(value.operands(), [&](ValueId operand) { return graph[operand].is<Constant>(); }))
    return false;
  value.primitive =
      Constant{evaluate(value, {}, [&](ValueId operand) { return graph[operand].as<Constant>()->tensor; })};
  value.body = {};
  return true;
}

std::optional<Tensor> constant_value(Graph& graph, ValueId id) {
  for (const ValueId needed : graph.schedule({id})) {
    if (!fold(graph, needed)) return std::nullopt;
  }
  return graph[id].as<Constant>()->tensor;
}

}  // namespace octavo::ir
