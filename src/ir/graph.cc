#include "ir/graph.h"

#include <limits>

namespace octavo::ir {

std::vector<Expr> Value::loads() const {
  std::vector<Expr> found;
  const auto collect = [&](const Expr& node) {
    if (node->op == Op::Load) found.push_back(node);
  };
  if (const auto* reduce = as<Reduce>()) for_each_node(reduce->term, collect);
  for_each_node(body, collect);
  return found;
}

int Value::row_axis() const {
  int axis = -1;
  for_each_node(body, [&](const Expr& node) { axis = is_row_reduction(node->op) ? node->slot : axis; });
  return axis;
}

void Value::redirect(ValueId from, ValueId to) {
  if (auto* conv = std::get_if<Conv>(&primitive); conv != nullptr && conv->input == from) conv->input = to;
  if (auto* reshape = std::get_if<Reshape>(&primitive); reshape != nullptr && reshape->input == from)
    reshape->input = to;
  if (auto* concat = std::get_if<Concat>(&primitive)) std::ranges::replace(concat->parts, from, to);
  if (auto* routine = std::get_if<Routine>(&primitive)) std::ranges::replace(routine->inputs, from, to);
  transform([&](const Expr& root) {
    return rewrite(root, [&](const Expr& node) {
      return node->op == Op::Load && node->slot == from ? Expr::make({Op::Load, node->type, to}, node.arguments())
                                                        : Expr();
    });
  });
}

std::vector<ValueId> Value::operands() const {
  std::vector<ValueId> ids;
  if (const auto* conv = as<Conv>()) ids = {conv->input};
  if (const auto* reshape = as<Reshape>()) ids = {reshape->input};
  if (const auto* concat = as<Concat>()) ids = concat->parts;
  if (const auto* routine = as<Routine>()) ids = routine->inputs;
  for (const Expr& load : loads()) ids.push_back(load->slot);
  if (ids.size() < 2) return ids;
  std::unordered_set<ValueId> seen;
  std::erase_if(ids, [&](ValueId id) { return !seen.insert(id).second; });
  return ids;
}

void Value::transform(const std::function<Expr(const Expr&)>& change) {
  if (auto* reduce = std::get_if<Reduce>(&primitive)) reduce->term = change(reduce->term);
  if (body) body = change(body);
}

ValueId Graph::add(Value value) {
  values.push_back(std::move(value));
  return count_of(values) - 1;
}

ValueId Graph::add_constant(const Tensor& tensor) {
  return add({"constant", tensor.dtype(), to_dims(tensor.shape()), Constant{tensor}});
}

bool Graph::is_view(ValueId id) const {
  const Value& value = values[id];
  if (!value.is<Map>() || value.body->op != Op::Load || values[value.body->slot].dtype != value.dtype) return false;
  return std::ranges::none_of(value.body.arguments(), [](const Expr& x) { return bool(to_affine(x).rest); });
}

Expr Graph::load(ValueId id, Index index) const {
  const Value& value = values[id];
  if (count_of(index) != value.rank()) fail("it is given {} axes where it needs {}", value.rank(), index.size());
  const DType type = compute_type(value.dtype);
  if (const auto* constant = value.as<Constant>(); constant != nullptr && constant->tensor.elements() == 1) {
    return Expr::literal(type, read_element(constant->tensor, 0));
  }
  for (int axis = 0; axis < value.rank(); ++axis) {
    index[axis] = cast(value.shape[axis] == 1 ? Expr(0) : index[axis], DType::Int32);
  }
  return Expr::make({Op::Load, type, id}, std::move(index));
}

std::vector<ValueId> Graph::schedule(const std::vector<ValueId>& roots,
                                     const std::function<bool(ValueId)>& known) const {
  struct Visit {
    ValueId id;
    bool operands_done;
  };
  std::vector<Visit> stack;
  const auto push = [&](const std::vector<ValueId>& ids) {
    std::for_each(ids.rbegin(), ids.rend(), [&](ValueId id) { stack.push_back({id, false}); });
  };
  std::vector<ValueId> order;
  std::unordered_set<ValueId> seen;
  for (push(roots); !stack.empty();) {
    const Visit visit = stack.back();
    stack.pop_back();
    if (visit.operands_done) {
      order.push_back(visit.id);
    } else if (!(known && known(visit.id)) && seen.insert(visit.id).second) {
      stack.push_back({visit.id, true});
      push(values[visit.id].operands());
    }
  }
  return order;
}

std::unordered_map<ValueId, std::set<ValueId>> Graph::readers() const {
  std::unordered_map<ValueId, std::set<ValueId>> all;
  for (const ValueId id : schedule(outputs)) {
    for (const ValueId operand : values[id].operands()) all[operand].insert(id);
  }
  for (const ValueId id : outputs) all[id].insert(kCaller);
  return all;
}

std::optional<Sizes> Graph::match(const std::vector<Shape>& input_shapes,
                                  const std::function<Tensor(int input)>& read) const {
  Sizes sizes;  // symbols are numbered in the order of the inputs' axes
  for (int i = 0; i < count_of(inputs); ++i) {
    const Dims& dims = values[inputs[i]].shape;
    if (dims.size() != input_shapes[i].size()) return std::nullopt;
    for (int axis = 0; axis < count_of(dims); ++axis) {
      if (!dims[axis].is_constant()) {
        sizes.push_back(input_shapes[i][axis]);
      } else if (dims[axis].sample() != input_shapes[i][axis]) {
        return std::nullopt;
      }
    }
  }
  for (const auto& [input, sample] : read_inputs) {
    if (!read || input_shapes[input] != sample.shape()) return std::nullopt;
    const Tensor given = read(input);
    for (int64_t i = 0; i < given.elements(); ++i) {
      const Scalar value = read_element(given, i);
      if (ReadInput::can_vary(sample, i) ? !ReadInput::can_vary(given, i) : value.bits != read_element(sample, i).bits)
        return std::nullopt;
      sizes.push_back(value.to<int64_t>(compute_type(given.dtype())));
    }
  }
  return guards.hold(sizes) ? std::optional(sizes) : std::nullopt;
}

bool ReadInput::can_vary(const Tensor& tensor, int64_t element) {
  const auto value = read_element(tensor, element).to<int64_t>(compute_type(tensor.dtype()));
  return !is_float(tensor.dtype()) && value >= 0 && value < kMaxElements;
}

int reduction_ways(const Dims& window) {
  const Dim size = product(window);
  if (!size.is_constant() || size.sample() > 512) return 32;
  return size.sample() > 32 ? 8 : size.sample() >= 16 ? 4 : 1;
}

Scalar identity_of(Op combine, DType type) {
  return visit_compute_type(type, [&]<class T>(T) {
    using Limits = std::numeric_limits<T>;
    const T highest = Limits::has_infinity ? Limits::infinity() : Limits::max();
    const T lowest = Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
    return Scalar::of(combine == Op::Min ? highest : combine == Op::Max ? lowest : T(combine == Op::Mul ? 1 : 0));
  });
}

}  // namespace octavo::ir
