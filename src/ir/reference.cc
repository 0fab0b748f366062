#include "ir/reference.h"

#include <cmath>
#include <unordered_map>

#include "ir/faults.h"
#include "ir/lone_team.h"

namespace octavo::ir {
namespace {

// Combines `count` terms in `ways` interleaved partial results, and joins those by halving.
Scalar combine_in_order(Op combine, DType type, int ways, int64_t count, const std::function<Scalar()>& next_term) {
  const ScalarFunction function = scalar_function(combine, type, type);
  const auto both = [=](Scalar a, Scalar b) { return function(std::array{a, b}.data()); };
  std::vector<Scalar> partial(ways, identity_of(combine, type));
  for (int64_t k = 0; k < count; ++k) partial[k % ways] = both(partial[k % ways], next_term());
  for (int half = ways / 2; half > 0; half /= 2) {
    for (int way = 0; way < half; ++way) partial[way] = both(partial[way], partial[way + half]);
  }
  return partial[0];
}

class Interpreter {
 public:
  /// Row reductions need the `shape` of their Map.
  Interpreter(const Expr& root, const Sizes& sizes, const Operands& operands, Shape shape = {})
      : program_(root), shape_(std::move(shape)) {
    for (const Program::Line& line : program_.lines) {
      values_.push_back(line.op == Op::Size ? Scalar::of(line.type, line.size.evaluate(sizes)) : line.literal);
      tensors_.push_back(line.op == Op::Load ? operands(line.slot) : Tensor());
      functions_.push_back(is_arithmetic(line.op) ? scalar_function(line.op, line.type, program_.operand_type(line))
                                                  : nullptr);
    }
  }

  Scalar at(const Shape& index, Scalar accumulator = {}) { return run(count_of(values_) - 1, index, accumulator); }
  float number_at(const Shape& index, float accumulator = 0) { return at(index, Scalar::of(accumulator)).as<float>(); }

 private:
  Scalar run(int last_line, const Shape& index, Scalar accumulator) {
    for (int i = 0; i <= last_line; ++i) {
      const Program::Line& line = program_.lines[i];
      if (is_arithmetic(line.op)) {
        std::array<Scalar, 3> arguments;
        std::ranges::transform(line.arguments, arguments.begin(), [&](int argument) { return values_[argument]; });
        if (line.op == Op::Require && arguments[0].as<int>() == 0) raise_fault(line.slot);
        values_[i] = functions_[i](arguments.data());
      } else if (is_row_reduction(line.op)) {
        values_[i] = reduce_row(i, index);
      } else if (line.op == Op::Load) {
        values_[i] = load(tensors_[i], line.arguments);
      } else if (line.op == Op::Index) {
        values_[i] = Scalar::of(static_cast<int>(index[line.slot]));
      } else if (line.op == Op::Accumulator) {
        values_[i] = accumulator;
      }
    }
    return values_[last_line];
  }

  Scalar reduce_row(int number, Shape index) {
    const Program::Line& line = program_.lines[number];
    index[line.slot] = -1;
    const auto [known, fresh] = rows_.try_emplace({number, index});
    if (!fresh) return known->second;
    const std::vector<Scalar> saved = values_;
    known->second =
        combine_in_order(line.op == Op::RowSum ? Op::Add : Op::Max, line.type, kRowWays, shape_[line.slot], [&] {
          ++index[line.slot];
          return run(line.arguments[0], index, {});
        });
    values_ = saved;
    return known->second;
  }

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
  Shape shape_;
  std::map<std::pair<int, Shape>, Scalar> rows_;
  std::vector<Scalar> values_;
  std::vector<Tensor> tensors_;
  std::vector<ScalarFunction> functions_;
};

using Accumulate = std::function<Scalar(const Shape& index)>;

Accumulate reduction(const Reduce& reduce, const Sizes& sizes, const Operands& operands) {
  return [&reduce, term = Interpreter(reduce.term, sizes, operands), window = evaluate(reduce.window, sizes),
          ways = reduction_ways(reduce.window)](Shape index) mutable {
    index.resize(index.size() + window.size());
    return combine_in_order(reduce.combine, reduce.term->type, ways, element_count(window), [&] {
      const Scalar result = term.at(index);
      next_index(std::span(index).last(window.size()), window);
      return result;
    });
  };
}

// Along the last axis of `index`.
float dot(Interpreter& left, Interpreter& right, Shape index, int64_t depth) {
  float sum = 0;
  for (index.back() = 0; index.back() < depth; ++index.back())
    sum = std::fma(left.number_at(index), right.number_at(index), sum);
  return sum;
}

Accumulate dot_product(const Reduce& reduce, const Sizes& sizes, const Operands& operands) {
  return [left = Interpreter(reduce.term[0], sizes, operands), right = Interpreter(reduce.term[1], sizes, operands),
          depth = reduce.window[0].evaluate(sizes)](Shape index) mutable {
    index.push_back(0);
    return Scalar::of(dot(left, right, index, depth));
  };
}

Accumulate attention(const Reduce& reduce, const Sizes& sizes, const Operands& operands) {
  std::vector<Interpreter> parts;
  for (const Expr& part : reduce.term.arguments()) parts.emplace_back(part, sizes, operands);
  return [parts, window = evaluate(reduce.window, sizes), scores = std::vector<float>(),
          zeroes_masked_rows = reduce.term->slot != 0](Shape index) mutable {
    const bool starts_row = index.back() == 0;
    index.insert(index.end(), {0, 0});
    int64_t& key = index[index.size() - 2];
    if (starts_row) scores.clear();
    for (; starts_row && key < window[0]; ++key)
      scores.push_back(parts[0].number_at(index, dot(parts[1], parts[2], index, window[1])));
    const double largest = std::ranges::max(scores);
    if (zeroes_masked_rows && largest == -INFINITY) return Scalar::of(0.0F);
    double sum = 0, total = 0;
    for (key = 0; key < window[0]; ++key) {
      sum += std::exp(scores[key] - largest) * parts[3].number_at(index);
      total += std::exp(scores[key] - largest);
    }
    return Scalar::of(static_cast<float>(sum / total));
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
        for (int64_t c = 0; c < std::min(channels, image.shape()[3] - index[1] / conv.group_filters() * channels);
             ++c) {
          if constexpr (std::is_same_v<decltype(sum), float>) {
            sum = std::fma(+pixel[c], +filter[c], sum);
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
  if (value.reduces_by(Op::Dot)) return dot_product(*value.as<Reduce>(), sizes, operands);
  if (value.reduces_by(Op::Attend)) return attention(*value.as<Reduce>(), sizes, operands);
  if (const auto* reduce = value.as<Reduce>()) return reduction(*reduce, sizes, operands);
  const auto* conv = value.as<Conv>();
  if (conv == nullptr) return [](const Shape&) { return Scalar{}; };
  const Tensor input = operands(conv->input);
  if (input.dtype() == DType::UInt8) return convolution<std::uint8_t, std::int8_t>(*conv, input);
  if (input.dtype() == DType::Int8) return convolution<std::int8_t, std::int8_t>(*conv, input);
  return conv->is_half() ? convolution<Half, Half>(*conv, input) : convolution<float, float>(*conv, input);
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

void run_routine(const Routine& routine, const Sizes& sizes, const Operands& operands, const Tensor& result) {
  routines::Job job = job_for(routine, sizes);
  job.output = result.data();
  std::vector<Tensor> inputs;
  std::ranges::transform(routine.inputs, job.inputs,
                         [&](ValueId id) { return inputs.emplace_back(operands(id)).data(); });
  for (int task = 0; task < routine.tasks.evaluate(sizes); ++task) run_task(routine, job, task);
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
  if (const auto* routine = value.as<Routine>()) {
    run_routine(*routine, sizes, operands, result);
    return result;
  }
  const Accumulate accumulate = accumulation(value, sizes, operands);
  Interpreter body(value.body, sizes, operands, shape);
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

bool depends_on_sizes(const Value& value) {
  const auto is_size = [](const Expr& node) { return node->op == Op::Size; };
  const auto* reduce = value.as<Reduce>();
  if (const auto* routine = value.as<Routine>(); routine != nullptr && !all_constant(routine->sizes)) return true;
  return !all_constant(value.shape) || any_node(value.body, is_size) ||
         (reduce != nullptr && (!all_constant(reduce->window) || any_node(reduce->term, is_size)));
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
