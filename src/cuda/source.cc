#include "cuda/source.h"

#include <bit>
#include <numeric>

namespace octavo::cuda {
namespace {

using ir::Op;

// Packed weights, corrections, and the place to report a fault.
constexpr std::size_t kFurtherAddresses = 3;

std::string_view type_name(DType dtype) {
  constexpr std::array kNames = {"float",     "double",        "signed char", "unsigned char", "int",
                                 "long long", "unsigned char", "Half",        "short",         "unsigned short"};
  return kNames.at(static_cast<std::size_t>(dtype));
}

std::string literal(DType type, ir::Scalar value) {
  return fmt::format("from_bits<{}>({:#x}ULL)", type_name(type), value.bits);
}

// See Divisor in lanes.cuh.
std::array<int, 3> divisor_fields(int64_t value) {
  const auto divisor = static_cast<std::uint64_t>(std::max<int64_t>(value, 1));
  const auto shift = static_cast<int>(std::bit_width(divisor - 1));
  const std::uint64_t multiplier =
      std::has_single_bit(divisor) ? 0 : (((std::uint64_t{1} << shift) - divisor) << 32) / divisor + 1;
  return {static_cast<int>(divisor), static_cast<int>(multiplier), shift};
}

std::string constant(std::string_view name, int64_t value) {
  return fmt::format("  static constexpr int {} = {};\n", name, value);
}
std::string flag(std::string_view name, bool value) {
  return fmt::format("  static constexpr bool {} = {};\n", name, value);
}
std::string alias(std::string_view name, DType dtype) {
  return fmt::format("  using {} = {};\n", name, type_name(dtype));
}

std::string getter(std::string_view type, std::string_view name, const std::string& value) {
  return fmt::format("  OCTAVO_DEVICE static {} {}(const Arguments& a) {{ return {}; }}\n", type, name, value);
}

}  // namespace

int most_cut_taps(const plan::Convolution& conv, int axis) {
  const int64_t cut = ceil_div(std::max(conv.pad_before[axis], conv.pad_after[axis]), conv.dilation[axis]);
  return static_cast<int>(std::min<int64_t>(cut, conv.taps(axis)));
}

StepSource::StepSource(const plan::Plan& plan, const plan::Step& step, const StepSource* before)
    : step_(step), constants_(filter_constants(plan, step)) {
  if (before != nullptr) {
    first_address_ = before->accesses_.size() + kFurtherAddresses;
    parameters_ = before->parameters_;
  }
  accesses_.push_back(&step.store);
  for (const plan::Access& load : step.loads) accesses_.push_back(&load);
  if (step.conv) accesses_.push_back(&step.conv->pixels);

  text_ = "struct Layer {\n" + alias("Result", step.store.dtype);
  if (step.routine) {
    text_ += print_routine(*step.routine) + "};\n";
    return;
  }
  text_ += step.conv                   ? print_convolution(*step.conv)
           : is_product(step.combine)  ? print_product()
           : step.has_row_reductions() ? print_rows()
                                       : print_loop(candidate_tiles(plan, step, {})[0].columns);
  text_ += "};\n" + print_program("Body", step.body, count_of(step.body.lines) - 1);
  if (step.has_row_reductions()) text_ += print_passes();
  if (step.conv || step.combine == Op::Dot) return;
  const int last = !step.term                   ? 0
                   : step.combine == Op::Attend ? step.term->lines.back().arguments[0]
                                                : count_of(step.term->lines) - 1;
  text_ += step.term ? print_program("Term", *step.term, last) : "template <int kLanes> using Term = Body<kLanes>;\n";
}

std::string StepSource::size(const ir::Dim& dim) {
  return dim.is_constant() ? std::to_string(static_cast<int>(dim.sample())) : parameter(dim);
}

std::string StepSource::parameter(const ir::Dim& dim) {
  auto found =
      std::ranges::find_if(parameters_, [&](const Parameter& known) { return !known.is_divisor && known.dim == dim; });
  if (found == parameters_.end()) found = parameters_.insert(found, {dim, false});
  return fmt::format("a.size[{}].value", found - parameters_.begin());
}

std::string StepSource::divisor(const ir::Dim& dim) {
  if (dim.is_constant()) return fmt::format("Divisor{{{}}}", fmt::join(divisor_fields(dim.sample()), ", "));
  parameters_.push_back({dim, true});
  return fmt::format("a.size[{}]", parameters_.size() - 1);
}

std::vector<int> StepSource::sizes(const plan::Binding& binding, bool is_backwards) const {
  std::vector<int> fields = {is_backwards ? 1 : 0};
  for (const Parameter& parameter : parameters_) {
    const int64_t value = binding(parameter.dim);
    std::ranges::copy(parameter.is_divisor ? divisor_fields(value) : std::array{static_cast<int>(value), 0, 0},
                      std::back_inserter(fields));
  }
  return fields;
}

std::string StepSource::address(std::size_t slot) const { return fmt::format("a.address[{}]", first_address_ + slot); }

std::string StepSource::pointer(const plan::Access& access) {
  return fmt::format("static_cast<{}*>({})", type_name(access.dtype),
                     address(std::ranges::find(accesses_, &access) - accesses_.begin()));
}

// The variable `i<axis>` holds each coordinate, the lane's included.
std::string StepSource::row_address(const plan::Access& access, int axes, const std::string& extra) {
  std::string offset = extra.empty() ? "0" : extra;
  for (int axis = 0; axis < axes; ++axis) {
    if (access.strides[axis] != 0) offset += fmt::format(" + i{} * {}", axis, size(access.strides[axis]));
  }
  return fmt::format("{} + ({})", pointer(access), offset);
}

std::string StepSource::fault_address() const {
  return fmt::format("*static_cast<int*>({})", address(accesses_.size() + 2));
}

std::string StepSource::granule(const plan::Access& access) const {
  return std::to_string(access.strides[step_.lane_axis()] == 1 ? std::gcd(access.granule, int64_t{16}) : 0);
}

std::string StepSource::expression(const ir::Program& program, int number, bool saturated_later) {
  const ir::Program::Line& line = program.lines[number];
  std::vector<std::string> arguments;
  for (const int argument : line.arguments) arguments.push_back(fmt::format("v{}", argument));
  switch (line.op) {
    case Op::Literal:
      // Scales are passed, so that layers which differ in nothing else share a kernel.
      if (step_.conv && step_.conv->is_integer() && line.type == DType::Float32 && line.literal.bits != 0)
        return fmt::format("from_bits<float>({})", parameter(line.literal.as<int>()));
      return literal(line.type, line.literal);
    case Op::Size: return size(line.size);
    case Op::Index: return fmt::format("i{}", line.slot);
    case Op::Accumulator: return "sum";
    case Op::Load: {
      const int axes = &program == &step_.body ? step_.lane_axis() + 1 : count_of(step_.store.strides);
      return row_address(step_.loads[line.slot], axes, arguments.empty() ? "" : arguments[0]);
    }
    case Op::RowSum:
    case Op::RowMax:
      return fmt::format("rows[{}]", std::ranges::count_if(std::span(program.lines).first(number), ir::is_row_reduction,
                                                           &ir::Program::Line::op));
    case Op::Require:
      // A body keeps its fault in a register until it stores.
      return fmt::format("checked({}, {}, {})", &program == &step_.body ? "fault" : fault_address(),
                         parameter(line.slot), fmt::join(arguments, ", "));
    case Op::Cast: return fmt::format("scalar::cast<{}>({})", type_name(line.type), arguments[0]);
    default:
      return fmt::format("{}({})", saturated_later ? "__float2int_rn" : fmt::format("scalar::{}", name_of(line.op)),
                         fmt::join(arguments, ", "));
  }
}

std::string StepSource::print_coordinates(bool with_window) {
  std::string text;
  const auto split = [&](std::string_view flat, const ir::Dims& extents, int first_axis) {
    for (int i = count_of(extents) - 1; i >= 0; --i) {
      text += i == 0 ? fmt::format("    i{} = {};\n", first_axis, flat)
                     : fmt::format("    i{} = {}.split({});\n", first_axis + i, divisor(extents[i]), flat);
    }
  };
  split("row", step_.rows, 0);
  if (with_window)
    split("position", step_.combine == Op::Attend ? ir::Dims{step_.window[0]} : step_.window, step_.lane_axis() + 1);
  return text;
}

// `begin` does what a run of lanes shares, vector loads included; `at` does the rest for one lane.
std::string StepSource::print_program(std::string_view name, const ir::Program& program, int last_line) {
  const bool is_body = &program == &step_.body;
  const int lane = step_.lane_axis();
  const std::vector<plan::Variation> variations = plan::variations(step_, program);
  std::string members, begin = print_coordinates(!is_body), at;
  for (int axis = 0; axis < count_of(step_.store.strides); ++axis) {
    if (axis != lane) members += fmt::format("  int i{};\n", axis);
  }
  for (int i = 0; i <= last_line; ++i) {
    const ir::Program::Line& line = program.lines[i];
    const bool is_load = line.op == Op::Load;
    // Packing a result's bytes saturates them anyway.
    const bool saturated_later = is_body && i + 1 == count_of(program.lines) && is_arithmetic(line.op) &&
                                 program.operand_type(line) == DType::Float32 &&
                                 line.op == (step_.store.dtype == DType::Int8 ? Op::ToInt8 : Op::ToUInt8) &&
                                 is_byte(step_.store.dtype);
    std::string value = expression(program, i, saturated_later);
    if (const auto staged = std::ranges::find(constants_, line.slot);
        is_load && staged != constants_.end() && line.arguments.empty()) {
      value = fmt::format("constants[{}]", staged - constants_.begin());
    } else if (is_load && variations[i].by_lane && (line.arguments.empty() || !variations[line.arguments[0]].by_lane)) {
      const plan::Access& access = step_.loads[line.slot];
      members += fmt::format("  Lanes<{}, kLanes> lanes{};\n", type_name(access.dtype), i);
      begin += fmt::format("    lanes{}.template load<{}>({}, {}, count);\n", i, granule(access), value,
                           size(access.strides[lane]));
      value = fmt::format("lanes{}[j]", i);
    } else if (is_load) {
      value = fmt::format("*({})", value);
    }
    if (variations[i].by_lane) {
      at += fmt::format("    const {} v{} = {};\n", type_name(line.type), i, value);
    } else {
      members += fmt::format("  {} v{};\n", type_name(line.type), i);
      begin += fmt::format("    v{} = {};\n", i, value);
    }
  }
  return fmt::format(
      R"(template <int kLanes>
struct {name} {{
{members}  mutable int fault;
  OCTAVO_DEVICE void begin(const Arguments& a, int row, int position, int i{lane}, int count, const float* rows = nullptr) {{
    fault = 0;
{begin}  }}
  OCTAVO_DEVICE {type} at(const Arguments& a, int j, int i{lane}, Layer::Sum sum, const float* constants) const {{
{at}    return v{result};
  }}
  OCTAVO_DEVICE void store(const Arguments& a, int i{lane}, int count, const Lanes<Layer::Result, kLanes>& result) const {{
    if (fault != 0) {fault} = fault;
    result.template store<{granule}>({address}, {stride}, count);
  }}
}};
)",
      fmt::arg("name", name), fmt::arg("fault", fault_address()), fmt::arg("members", members), fmt::arg("lane", lane),
      fmt::arg("begin", begin), fmt::arg("type", type_name(program.lines[last_line].type)), fmt::arg("at", at),
      fmt::arg("result", last_line), fmt::arg("granule", granule(step_.store)),
      fmt::arg("address", row_address(step_.store, lane + 1)), fmt::arg("stride", size(step_.store.strides[lane])));
}

std::string StepSource::print_convolution(const plan::Convolution& conv) {
  std::string text = alias("Pixel", conv.pixels.dtype) + alias("Sum", ir::compute_type(conv.pixels.dtype));
  text += constant("kGroups", conv.groups) + constant("kGroupFilters", conv.group_filters()) +
          constant("kAllChannels", conv.all_channels()) + constant("kChannels", conv.channels()) +
          constant("kFilters", conv.filters()) + constant("kPitch", conv.pitch);
  text += constant("kPixelGranule", std::gcd(conv.pixels.granule, int64_t{16})) +
          flag("kHasZeroPoint", conv.zero_point != 0);
  text += getter("int", "padding",
                 conv.zero_point == 0 ? "0" : parameter(static_cast<int>((conv.zero_point & 255) * 0x01010101U)));
  text += flag("kIsPointwise", conv.is_pointwise()) + flag("kIsPadded", conv.is_padded());
  for (const int axis : {0, 1}) {
    const std::string suffix = axis == 0 ? "Y" : "X", extent = axis == 0 ? "height" : "width";
    text += constant("kTaps" + suffix, conv.taps(axis)) + constant("kStride" + suffix, conv.stride[axis]);
    text += constant("kDilation" + suffix, conv.dilation[axis]) + constant("kPad" + suffix, conv.pad_before[axis]);
    text += constant("kCuts" + suffix, most_cut_taps(conv, axis));
    // Left out where unused, so that more layers share a kernel.
    const bool is_unused = conv.is_pointwise() && !conv.is_depthwise;
    text += getter("int", extent, size(is_unused ? 1 : conv.size[axis]));
    text += getter("Divisor", "output_" + extent, divisor(is_unused ? 1 : conv.outputs[axis]));
  }
  text += getter("int", "rows", size(product(step_.rows)));
  text += getter("Divisor", "padded_line", divisor(can_shift(conv) ? padded_line(conv) : 1));
  text += getter("int", "padded_rows", size(can_shift(conv) ? padded_rows(conv) : 1));
  text += getter("const Pixel*", "pixels", pointer(conv.pixels));
  text += getter("const void*", "weights", address(accesses_.size()));
  text += getter("const int*", "corrections", fmt::format("static_cast<int*>({})", address(accesses_.size() + 1)));

  text += constant("kConstants", count_of(constants_));
  text += "  OCTAVO_DEVICE static float constant(const Arguments& a, int which, int filter) {\n";
  for (int which = 0; which < count_of(constants_); ++which) {
    const plan::Access& access = step_.loads[constants_[which]];
    text += fmt::format("    if (which == {}) return {}[filter * {}];\n", which, pointer(access),
                        size(access.strides[step_.lane_axis()]));
  }
  return text + "    return 0;\n  }\n";
}

std::string StepSource::print_loop(int lanes) {
  const DType sum = step_.term ? step_.term->type() : step_.body.type();
  std::string text = alias("Sum", sum) + getter("int", "window", size(product(step_.window)));
  if (is_tally(step_.combine)) {
    text += constant("kChannels", step_.lanes.sample()) + flag("kCounts", step_.combine == Op::Histogram);
    return text + getter("void*", "state", pointer(step_.store));
  }
  text += getter("Divisor", "vectors", divisor(step_.lanes / lanes));
  text += getter("int", "items", size(product(step_.rows) * (step_.lanes / lanes)));
  text += fmt::format("  OCTAVO_DEVICE static Sum identity() {{ return {}; }}\n",
                      literal(sum, identity_of(step_.combine, sum)));
  return text + fmt::format("  OCTAVO_DEVICE static Sum combine(Sum a, Sum b) {{ return scalar::{}(a, b); }}\n",
                            name_of(step_.combine));
}

std::string StepSource::print_product() {
  const int lane = step_.lane_axis();
  std::string text = alias("Sum", DType::Float32) + getter("int", "rows", size(step_.matrix_rows())) +
                     getter("int", "window", size(step_.window[0]));
  if (step_.combine == Op::Attend) {
    text += constant("kDepth", step_.window[1].sample()) + constant("kWidth", step_.lanes.sample());
    text += flag("kZeroesMaskedRows", step_.term && step_.term->lines.back().slot != 0);
  } else {
    text += getter("int", "columns", size(step_.lanes));
  }
  const auto roles =
      step_.combine == Op::Attend ? std::vector{"", "query", "key", "value"} : std::vector{"left", "right"};
  for (int number = step_.combine == Op::Attend ? 1 : 0; number < count_of(roles); ++number) {
    const plan::Access& access = step_.factor(number);
    const std::string role = roles[number];
    text += fmt::format("  OCTAVO_DEVICE static const {}* {}(const Arguments& a, int row) {{\n",
                        type_name(access.dtype), role);
    for (int axis = 0; axis < lane; ++axis) text += fmt::format("    int i{};\n", axis);
    text += print_coordinates(false);
    text += fmt::format("    return {};\n  }}\n", row_address(access, lane));
    text += getter("int", role + "_lane_stride", size(access.strides[lane]));
    text += getter("int", role + "_window_stride", size(access.strides[lane + 1]));
    text += flag(role + "_is_dense_in_window", access.strides[lane + 1] == 1);
  }
  return text;
}

std::string StepSource::print_rows() {
  int passes = 0;
  std::string sums = "false";
  for (const ir::Program::Line& line : step_.body.lines) {
    if (line.op == Op::RowSum) sums += fmt::format(" || pass == {}", passes);
    passes += is_row_reduction(line.op) ? 1 : 0;
  }
  const int64_t trips = step_.lanes.is_constant() ? ceil_div(step_.lanes.sample(), ir::kRowWays) : kMaxElements;
  std::string text = alias("Sum", DType::Float32) + constant("kPasses", passes) +
                     constant("kUnroll", trips <= 10 ? std::max<int64_t>(trips, 1) : 2);
  text += flag("kHasWholeRuns", step_.lanes.known_divisor() % 4 == 0);
  text += getter("int", "rows", size(product(step_.rows)));
  text += getter("int", "lanes", size(step_.lanes));
  return text + fmt::format("  OCTAVO_DEVICE static constexpr bool is_sum(int pass) {{ return {}; }}\n", sums);
}

// A pass is the body as far as the argument of one row reduction.
std::string StepSource::print_passes() {
  std::string text = "template <int kPass, int kLanes> struct Pass;\n";
  int pass = 0;
  for (const ir::Program::Line& line : step_.body.lines) {
    if (is_row_reduction(line.op))
      text += print_program(fmt::format("Pass<{}, kLanes>", pass++), step_.body, line.arguments[0]);
  }
  return text;
}

std::string StepSource::print_routine(const ir::Routine& routine) {
  std::vector<std::string> inputs, sizes;
  for (const plan::Access& load : step_.loads) inputs.push_back(pointer(load));
  for (const ir::Dim& dim : routine.sizes) sizes.push_back(size(dim));
  return alias("Element", routine.type) + constant("kKind", static_cast<int>(routine.kind)) +
         fmt::format(
             "  template <class Job>\n  OCTAVO_DEVICE static Job job(const Arguments& a) {{ return {{{{{}}}, {}, "
             "{{{}}}}}; }}\n",
             fmt::join(inputs, ", "), pointer(step_.store), fmt::join(sizes, ", "));
}

std::string StepSource::print_tile(const Tile& tile) const {
  std::string settings = constant("kThreads", tile.threads);
  if (tile.family == Family::Loop) {
    const ir::Dim window = product(step_.window);
    const int ways = tile.threads / tile.rows;
    const int64_t trips = window.is_constant() ? ceil_div(window.sample(), ways) : kMaxElements;
    settings += constant("kLanes", tile.columns) + constant("kWays", ways) + flag("kReduces", step_.term.has_value());
    settings += constant("kUnroll", trips <= 16 ? std::max<int64_t>(trips, 1) : 8);
  } else {
    settings += constant("kRows", tile.rows) + constant("kColumns", tile.columns) + constant("kBlocks", tile.blocks);
    settings += constant("kWarpRows", tile.warp_rows) + constant("kWarpColumns", tile.warp_columns);
    settings += constant("kDepth", tile.depth) + constant("kStages", tile.stages) + constant("kSplit", tile.split);
    settings += constant("kSharedBytes", tile.shared_bytes) + flag("kResident", tile.resident);
    settings += constant("kTeams", tile.teams) + constant("kShifts", tile.shifts) + constant("kSpan", tile.span);
    settings +=
        constant("kUnitsAhead", tile.units_ahead(row_load_bytes(step_))) + constant("kRegisters", tile.registers());
  }
  return fmt::format("struct Tile {{\n{}}};\n", settings);
}

std::string StepSource::print_arguments(const Tile& tile) const {
  return fmt::format(
      "#define OCTAVO_IN_GROUPS {:d}\n#include \"lanes.cuh\"\nstruct Arguments {{\n{}  void* address[{}];\n  int "
      "is_backwards;\n  Divisor "
      "size[{}];\n}};\n",
      tile.in_groups, tile.family == Family::Wgmma ? "  TensorMap map;\n" : "",
      first_address_ + accesses_.size() + kFurtherAddresses, parameters_.size() + 1);
}

std::string StepSource::with_tile(const Tile& tile) const {
  return fmt::format("{}{}{}#include \"{}.cuh\"\n", print_arguments(tile), text_, print_tile(tile),
                     name_of(tile.family));
}

std::string StepSource::after(const StepSource& first, const Tile& first_tile, const Tile& tile,
                              bool stores_first) const {
  const auto layer = [](std::string_view name, const StepSource& source, const Tile& its_tile) {
    return fmt::format("namespace {} {{\n{}{}#include \"conv_mma.cuh\"\n}}\n", name, source.text_,
                       source.print_tile(its_tile));
  };
  return fmt::format("{}{}{}constexpr bool kStoresFirst = {};\n#include \"conv_pair.cuh\"\n", print_arguments(tile),
                     layer("first", first, first_tile), layer("second", *this, tile), stores_first);
}

}  // namespace octavo::cuda
