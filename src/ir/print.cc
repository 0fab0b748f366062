#include "ir/graph.h"

namespace octavo::ir {
namespace {

std::string dims_text(const Dims& dims) {
  std::vector<std::string> parts;
  for (const Dim& dim : dims) parts.push_back(dim.text());
  return fmt::format("[{}]", fmt::join(parts, ", "));
}

// Leaves stand in place; every other line is listed and named.
std::string program_text(const Program& program) {
  std::vector<std::string> names;
  std::string text;
  for (const Program::Line& line : program.lines) {
    std::vector<std::string> arguments;
    for (const int argument : line.arguments) arguments.push_back(names[argument]);
    switch (line.op) {
      case Op::Literal: names.push_back(fmt::format("{:g}", line.literal.to<double>(line.type))); break;
      case Op::Size: names.push_back(line.size.text()); break;
      case Op::Index: names.push_back(fmt::format("i{}", line.slot)); break;
      case Op::Accumulator: names.emplace_back("sum"); break;
      case Op::Load: names.push_back(fmt::format("%{}[{}]", line.slot, fmt::join(arguments, ","))); break;
      default:
        names.push_back(fmt::format("t{}", names.size()));
        text += fmt::format("{} = {}({}); ", names.back(), name_of(line.op), fmt::join(arguments, ", "));
    }
  }
  return text + names.back();
}

std::string primitive_text(const Value& value) {
  if (const auto* reduce = value.as<Reduce>()) {
    return fmt::format("reduce {} over {} of {{{}}}", name_of(reduce->combine), dims_text(reduce->window),
                       program_text(Program(reduce->term)));
  }
  if (const auto* conv = value.as<Conv>()) {
    return fmt::format("conv %{} with {} in {} group(s)", conv->input, format_shape(conv->weights.shape()),
                       conv->groups);
  }
  if (const auto* concat = value.as<Concat>()) {
    return fmt::format("concat %{} on {}", fmt::join(concat->parts, " %"), concat->axis);
  }
  if (const auto* reshape = value.as<Reshape>()) return fmt::format("reshape %{}", reshape->input);
  if (const auto* routine = value.as<Routine>())
    return fmt::format("routine {} of %{}", static_cast<int>(routine->kind), fmt::join(routine->inputs, " %"));
  return value.is<Map>() ? "map" : "input";
}

}  // namespace

std::string Graph::text() const {
  std::string text;
  for (const ValueId id : schedule(outputs)) {
    const Value& value = values[id];
    if (value.is<Constant>()) continue;
    text += fmt::format("%{} {} {}{} = {}", id, value.name, name_of(value.dtype), dims_text(value.shape),
                        primitive_text(value));
    text += value.body ? fmt::format(" {{{}}}\n", program_text(Program(value.body))) : "\n";
  }
  return text;
}

}  // namespace octavo::ir
