#include "cpu/block_program.h"

#include <cmath>
#include <numeric>

#include "ir/faults.h"

namespace octavo::cpu {
namespace {

using ir::Op;

template <class T>
std::vector<T> without_lane(std::vector<T> by_axis, const plan::Step& step, std::size_t count) {
  by_axis.erase(by_axis.begin() + step.lane_axis());
  by_axis.resize(count);
  return by_axis;
}

Rows advanced(Rows rows, int count, DType type) {
  if (rows.data == nullptr) return rows;
  return {static_cast<char*>(rows.data) + int64_t{count} * rows.pitch * size_of(type), rows.pitch};
}

}  // namespace

BlockProgram::BlockProgram(const Kernels& kernels, const plan::Step& step, const ir::Program& program,
                           const plan::Binding& binding, BlockShape shape, Workspace& workspace)
    : kernels_(kernels),
      shape_(shape),
      row_axes_(count_of(step.rows)),
      store_(kernels.store(step.store.dtype)),
      offsets_memory_(workspace.take(int64_t{2} * shape.rows * sizeof(int))) {
  for (const int64_t size : binding(step.rows)) extents_.push_back(static_cast<int>(size));
  if (&program != &step.body) {
    for (const int64_t size : binding(step.window)) extents_.push_back(static_cast<int>(size));
    if (const int64_t window = element_count(binding(step.window)); window > 0 && window <= kLaneUnit)
      window_ = static_cast<int>(window);
  }
  destination_ = walk_of(step.store, step, binding);

  const std::vector<plan::Variation> variations = plan::variations(step, program);
  for (const ir::Program::Line& source : program.lines) {
    Line line{source.op, source.type, variations[lines_.size()], source.arguments, source.literal, nullptr,
              nullptr,   {}};
    line.varies.by_lane &= shape.lanes > 1;
    if (line.op == Op::Size) line.literal = ir::Scalar::of(line.type, binding(source.size));
    if (line.op == Op::Require) line.fault = source.slot;
    if (is_arithmetic(line.op)) line.function = kernels.function(line.op, line.type, program.operand_type(source));
    if (line.op == Op::Load) {
      line.load = kernels.load(step.loads[source.slot].dtype);
      line.walk = walk_of(step.loads[source.slot], step, binding);
      if (!line.arguments.empty()) line.walk.direct_pitch = 0;
    }
    if (line.op == Op::Index) {
      plan::Access unit{{-1, 0, ir::Dims(step.store.strides.size(), 0)}};
      unit.strides[source.slot] = 1;
      line.walk = walk_of(unit, step, binding);
    }
    lines_.push_back(std::move(line));
  }
  if (&program == &step.body) requantization_ = match_requantization(step);
  list_needed_lines();
  chain_lines();
  list_needed_lines();
  place_lines(workspace);
}

void BlockProgram::list_needed_lines() {
  std::vector<bool> is_needed(lines_.size());
  is_needed[requantization_ ? requantization_->values : lines_.size() - 1] = true;
  per_block_.clear();
  for (int i = count_of(lines_) - 1; i >= 0; --i) {
    const Line& line = lines_[i];
    if (!is_needed[i]) continue;
    for (const int argument : line.arguments) is_needed[argument] = true;
    if (line.varies.by_row && line.op != Op::Accumulator && line.walk.direct_pitch == 0) per_block_.push_back(i);
  }
  std::ranges::reverse(per_block_);
}

// Saves passes over a block: a line takes in its first argument if nothing else reads that, or if it only converts.
void BlockProgram::chain_lines() {
  std::vector<int> readers(lines_.size());
  for (const int i : per_block_) {
    for (const int argument : lines_[i].arguments) ++readers[argument];
  }
  for (const int i : per_block_) {
    Line& line = lines_[i];
    if (line.type != DType::Float32 || !is_arithmetic(line.op)) continue;
    const int first = line.arguments[0];
    const Line& inner = lines_[first];
    if (!inner.varies.by_row || !inner.varies.by_lane) continue;
    if (line.op == Op::Fma && inner.op == Op::Cast && lines_[inner.arguments[0]].type == DType::Int32) {
      line.function = kernels_.scaled;
      line.arguments[0] = inner.arguments[0];
    } else if (const Line& last = lines_[line.arguments.back()];
               last.varies.by_row && !last.varies.by_lane && kernels_.by_row(line.op) != nullptr) {
      line.function = kernels_.by_row(line.op);
      line.takes_row_values = true;
    } else if (readers[first] == 1 && inner.arguments.size() == 2 && !inner.takes_row_values &&
               kernels_.chain(inner.op, line.op) != nullptr) {
      line.function = kernels_.chain(inner.op, line.op);
      line.arguments = {inner.arguments[0], inner.arguments[1], line.arguments[1]};
    }
  }
}

// A whole block is used again after its last reader, so that a long program stays in the first-level cache.
void BlockProgram::place_lines(Workspace& workspace) {
  const int64_t full = int64_t{shape_.rows} * shape_.pitch(),
                single = round_up(std::max(shape_.rows, shape_.lanes), kLaneUnit);
  const auto is_full = [](const Line& line) { return line.varies.by_row && line.varies.by_lane; };
  const auto needs_spreading = [&](Line& line) {
    if (line.varies.by_row && !line.varies.by_lane && shape_.lanes > 1 && line.spread_memory < 0)
      line.spread_memory = workspace.take(full * size_of(line.type));
  };
  for (Line& line : lines_) {
    if (!is_full(line)) line.memory = workspace.take(single * size_of(line.type));
  }
  std::map<int, int> last_reader;
  for (const int i : per_block_) {
    last_reader[i] = -1;
    for (const int argument : lines_[i].arguments) {
      if (last_reader.contains(argument)) last_reader[argument] = i;
    }
  }
  std::map<int, std::vector<int64_t>> vacant;  // by the size of an element
  for (const int i : per_block_) {
    Line& line = lines_[i];
    std::vector<int64_t>& blocks = vacant[size_of(line.type)];
    if (is_full(line)) {
      if (blocks.empty()) blocks.push_back(workspace.take(full * size_of(line.type)));
      line.memory = blocks.back();
      blocks.pop_back();
    }
    for (const int argument : line.arguments) {
      Line& source = lines_[argument];
      if ((line.varies.by_lane || is_row_reduction(line.op)) && line.op != Op::Load && !line.takes_row_values)
        needs_spreading(source);
      if (is_full(source) && last_reader.contains(argument) && last_reader[argument] == i &&
          last_reader.erase(argument) > 0)
        vacant[size_of(source.type)].push_back(source.memory);
    }
  }
  needs_spreading(lines_.back());
}

BlockProgram::Walk BlockProgram::walk_of(const plan::Access& access, const plan::Step& step,
                                         const plan::Binding& binding) const {
  const Shape all = binding(access.strides), strides = without_lane(all, step, extents_.size());
  // Scratch memory may be read a little past a row.
  const bool has_whole_vectors = binding(step.lanes) % kLaneUnit == 0 ||
                                 (&access != &step.store && access.buffer >= 0 && binding.offsets[access.buffer] >= 0 &&
                                  binding(step.lanes) > 4 * kLaneUnit);
  bool is_direct = !strides.empty() && access.buffer >= 0 && all[step.lane_axis()] == 1 && has_whole_vectors &&
                   ir::compute_type(access.dtype) == access.dtype;
  for (int64_t axis = count_of(strides) - 1, rows = 1; axis >= 0; rows *= extents_[axis--])
    is_direct &= extents_[axis] == 1 || strides[axis] == strides.back() * rows;
  std::array<int, kLaneUnit> in_window = {};
  for (int tap = 0; tap < window_ && window_ > 1; ++tap) {
    for (int axis = count_of(extents_) - 1, rest = tap; axis >= row_axes_; rest /= extents_[axis--])
      in_window[tap] += static_cast<int>(rest % extents_[axis] * strides[axis]);
  }
  return {access.buffer,
          size_of(access.dtype),
          binding(access.offset),
          shape_.lanes > 1 ? all[step.lane_axis()] : 0,
          {strides.begin(), strides.end()},
          in_window,
          is_direct ? static_cast<int>(strides.back()) : 0};
}

std::optional<BlockProgram::Requantization> BlockProgram::match_requantization(const plan::Step& step) const {
  const Line& last = lines_.back();
  if (last.op != (step.store.dtype == DType::Int8 ? Op::ToInt8 : Op::ToUInt8) || !is_byte(step.store.dtype) ||
      destination_.lane_stride != 1 || lines_[last.arguments[0]].type != DType::Float32)
    return std::nullopt;

  Requantization found;
  int at = last.arguments[0];
  const auto argument = [&](int number) -> const Line& { return lines_[lines_[at].arguments[number]]; };
  // Steps into a line whose further arguments are the same for all rows, and notes those.
  const auto take = [&](Op op, std::initializer_list<int*> others) {
    const std::vector<int>& arguments = lines_[at].arguments;
    if (lines_[at].op != op ||
        std::any_of(arguments.begin() + 1, arguments.end(), [&](int i) { return lines_[i].varies.by_row; }))
      return false;
    for (int i = 0; int* other : others) *other = arguments[++i];
    at = arguments[0];
    return true;
  };
  if (lines_[at].op == Op::Add && argument(0).op == Op::Round && argument(1).op == Op::Literal) {
    const auto zero_point = argument(1).literal.as<float>();
    if (!(std::abs(zero_point) < 256) || zero_point != std::floor(zero_point)) return std::nullopt;
    found.offset = static_cast<int>(zero_point);
    at = argument(0).arguments[0];
  }
  // Only a Conv's bounds are known to be finite.
  if (step.conv && step.conv->is_integer()) {
    take(Op::Min, {&found.high});
    take(Op::Max, {&found.low});
  }
  if (lines_[at].op == Op::Fma && argument(0).op == Op::Cast && !argument(1).varies.by_row) {
    const Line& load = lines_[argument(0).arguments[0]];
    if (load.op == Op::Load && load.walk.element_bytes == 1 && load.walk.lane_stride == 1 && load.arguments.empty()) {
      found.residual = argument(0).arguments[0];
      found.residual_scale = lines_[at].arguments[1];
      found.signed_residual = load.load == kernels_.load(DType::Int8);
      at = lines_[at].arguments[2];
    }
  }
  if (!take(Op::Fma, {&found.scale, &found.bias})) take(Op::Mul, {&found.scale});
  found.values = at;
  Requantization from_sums = found;
  if (const Op op = lines_[at].op; take(Op::CoarseSilu, {}) || (found.residual < 0 && take(Op::CoarseGelu, {}))) {
    from_sums.activation = op;
    if (!take(Op::Fma, {&from_sums.inner_scale, &from_sums.inner_bias})) take(Op::Mul, {&from_sums.inner_scale});
  }
  if (step.conv && lines_[at].op == Op::Cast && argument(0).op == Op::Accumulator) {
    found = from_sums;
    found.values = lines_[at].arguments[0];
  }
  const plan::Variation varies = lines_[found.values].varies;
  return varies.by_row && varies.by_lane ? std::optional(found) : std::nullopt;
}

void BlockProgram::fill_offsets(const Walk& walk, int64_t first_row, int rows, int* offsets) const {
  if (window_ == 1 || first_row % window_ != 0 || rows % window_ != 0)
    return walk_axes(walk, count_of(extents_), first_row, rows, offsets);
  // Each window's start, at the end of the array, is read before the windows reach it.
  const int windows = rows / window_;
  walk_axes(walk, row_axes_, first_row / window_, windows, offsets + rows - windows);
  const std::array<int, kLaneUnit> in_window = walk.in_window;
  for (int64_t i = 0, window = window_; i < windows; ++i) {
    const int start = offsets[rows - windows + i];
    int* const to = offsets + i * window;
    if (i * window + kLaneUnit <= rows - windows + i) {
#pragma omp simd
      for (int64_t tap = 0; tap < kLaneUnit; ++tap) to[tap] = start + in_window[tap];
    } else {
      for (int64_t tap = 0; tap < window; ++tap) to[tap] = start + in_window[tap];
    }
  }
}

void BlockProgram::walk_axes(const Walk& walk, int axes, int64_t first_row, int rows, int* offsets) const {
  const int inner = axes - 1;
  if (inner < 0) offsets[0] = 0;
  // Runs along the innermost axis. The next one out is stepped too, since windows make runs short.
  for (int done = 0; done < rows && inner >= 0;) {
    int64_t rest = first_row + done;
    int offset = 0, position = 0, runs = 1;
    for (int axis = inner; axis >= 0; --axis) {
      const int coordinate = static_cast<int>(axis == 0 ? rest : rest % extents_[axis]);
      if (axis > 0) rest /= extents_[axis];
      if (axis == inner - 1) runs = extents_[axis] - coordinate;
      if (axis == inner) {
        position = coordinate;
      } else {
        offset += coordinate * walk.strides[axis];
      }
    }
    for (const int extent = extents_[inner], stride = walk.strides[inner]; runs > 0 && done < rows;
         --runs, position = 0) {
      const int64_t length = std::min(extent - position, rows - done);
      int* const run = offsets + std::exchange(done, done + length);
#pragma omp simd
      for (int64_t i = 0; i < length; ++i) run[i] = offset + (position + static_cast<int>(i)) * stride;
      if (inner > 0) offset += walk.strides[inner - 1];
    }
  }
}

Addresses BlockProgram::addresses(const Walk& walk, const Cursor& at, int64_t first_row, int rows, int* offsets) const {
  fill_offsets(walk, first_row, rows, offsets);
  return {at.buffers[walk.buffer] + (walk.offset + at.first_lane * walk.lane_stride) * walk.element_bytes,
          offsets,
          static_cast<int>(walk.lane_stride),
          {}};
}

Rows BlockProgram::in_place(const Walk& walk, const Cursor& at, int64_t first_row) {
  return {at.buffers[walk.buffer] + (walk.offset + first_row * walk.direct_pitch + at.first_lane) * walk.element_bytes,
          walk.direct_pitch};
}

Rows BlockProgram::values_of(const Line& line, const Cursor& at, const Block& block, bool along_lanes) const {
  if (line.op == Op::Accumulator) return block.sums;
  if (line.walk.direct_pitch != 0) return in_place(line.walk, at, block.first_row);
  if (block.stores && &line == &lines_.back()) return in_place(destination_, at, block.first_row);
  if (along_lanes && line.spread_memory >= 0) return {at.workspace + line.spread_memory, shape_.pitch()};
  return {at.workspace + line.memory, !line.varies.by_row ? 0 : line.varies.by_lane ? shape_.pitch() : 1};
}

Addresses BlockProgram::source_of(const Line& load, const Cursor& at, const Block& block) const {
  int* offsets = reinterpret_cast<int*>(at.workspace + offsets_memory_);
  Addresses source = addresses(load.walk, at, block.first_row, block.rows, offsets);
  for (const int argument : load.arguments) {
    const Rows extra = values_of(lines_[argument], at, block, false);
    if (lines_[argument].varies.by_lane) {
      source.extra = extra;
    } else {
      const int* const added = static_cast<const int*>(extra.data);
#pragma omp simd
      for (int64_t row = 0; row < block.rows; ++row) offsets[row] += added[row];
    }
  }
  return source;
}

Addresses BlockProgram::locate(const Cursor& at, int64_t first_row, int rows) const {
  for (const int i : per_block_) {
    if (i + 1 < count_of(lines_)) run(lines_[i], at, {first_row, rows, {}});
  }
  return source_of(lines_.back(), at, {first_row, rows, {}});
}

void BlockProgram::run(const Line& line, const Cursor& at, const Block& block) const {
  const bool by_row = line.varies.by_row, by_lane = line.varies.by_lane;
  const int64_t first_row = block.first_row;
  const int rows = block.rows;
  const Rows result = values_of(line, at, block, false);
  // A line that varies one way is a single vector; one that does not vary is long enough to serve as either.
  const int length = by_lane ? at.lanes : by_row ? rows : std::max(shape_.rows, shape_.lanes);
  if (is_arithmetic(line.op)) {
    std::array<Rows, 3> arguments{};
    std::ranges::transform(line.arguments, arguments.begin(),
                           [&](int i) { return values_of(lines_[i], at, block, by_lane && !line.takes_row_values); });
    line.function(result, arguments.data(), by_lane ? rows : 1, length);
    if (line.op == Op::Require && !holds(lines_[line.arguments[0]], at, block)) ir::raise_fault(line.fault);
  } else if (is_row_reduction(line.op)) {
    kernels_.reduce_rows(line.op, static_cast<float*>(result.data),
                         values_of(lines_[line.arguments[0]], at, block, true), rows, at.lanes);
  } else if (line.op == Op::Load) {
    line.load(result, source_of(line, at, block), rows, by_row && !by_lane ? 1 : length);
  } else if (line.op == Op::Index) {
    int* values = static_cast<int*>(result.data);
    if (by_row) fill_offsets(line.walk, first_row, rows, values);
    if (by_lane) std::iota(values, values + length, at.first_lane);
    if (!by_row && !by_lane) std::fill_n(values, length, 0);
  } else if (line.op != Op::Accumulator) {
    ir::visit_compute_type(
        line.type, [&]<class T>(T) { std::fill_n(static_cast<T*>(result.data), length, line.literal.as<T>()); });
  }
  if (line.spread_memory >= 0) spread(line, at, rows);
}

bool BlockProgram::holds(const Line& condition, const Cursor& at, const Block& block) const {
  const Rows values = values_of(condition, at, block, false);
  const int lanes = condition.varies.by_lane ? at.lanes : 1;
  for (int64_t row = 0; row < (condition.varies.by_row ? block.rows : 1); ++row) {
    const int* first = static_cast<const int*>(values.data) + row * values.pitch;
    if (std::find(first, first + lanes, 0) != first + lanes) return false;
  }
  return true;
}

void BlockProgram::spread(const Line& line, const Cursor& at, int rows) const {
  int* offsets = reinterpret_cast<int*>(at.workspace + offsets_memory_);
  std::iota(offsets, offsets + rows, 0);
  kernels_.load(line.type)(values_of(line, at, {}, true), {at.workspace + line.memory, offsets, 0, {}}, rows,
                           static_cast<int>(round_up(at.lanes, kLaneUnit)));
}

void BlockProgram::begin(const Cursor& at) const {
  for (const Line& line : lines_) {
    if (!line.varies.by_row) run(line, at, {0, 1, {}});
  }
}

Rows BlockProgram::run_block(const Cursor& at, const Block& block) const {
  for (const int i : per_block_) run(lines_[i], at, block);
  return values_of(lines_.back(), at, block, true);
}

Rows BlockProgram::evaluate(const Cursor& at, int64_t first_row, int rows) const {
  return run_block(at, {first_row, rows, {}});
}

Addresses BlockProgram::destination(const Cursor& at, int64_t first_row, int rows) const {
  return addresses(destination_, at, first_row, rows, reinterpret_cast<int*>(at.workspace + offsets_memory_));
}

void BlockProgram::requantize(const Requantization& lines, const Cursor& at, const Block& block) const {
  for (const int i : per_block_) run(lines_[i], at, block);
  const auto floats = [&](int line) {
    return line < 0 ? nullptr : static_cast<const float*>(values_of(lines_[line], at, block, false).data);
  };
  int* const residual_offsets = reinterpret_cast<int*>(at.workspace + offsets_memory_) + shape_.rows;
  const Line& values = lines_[lines.values];
  kernels_.requantize(
      {values_of(values, at, block, true), values.type == DType::Int32, lines.activation, floats(lines.inner_scale),
       floats(lines.inner_bias), floats(lines.scale), floats(lines.bias), floats(lines.residual_scale),
       floats(lines.low), floats(lines.high), lines.offset,
       lines.residual < 0 ? Addresses{}
                          : addresses(lines_[lines.residual].walk, at, block.first_row, block.rows, residual_offsets),
       destination(at, block.first_row, block.rows), lines.signed_residual, lines_.back().op == Op::ToInt8},
      block.rows, at.lanes);
}

void BlockProgram::store(const Cursor& at, int64_t first_row, int rows, Rows sums) const {
  const auto sum = std::ranges::find(lines_, Op::Accumulator, &Line::op);
  const Line& last = lines_.back();
  const bool in_place = destination_.direct_pitch != 0 && last.op != Op::Accumulator && last.walk.direct_pitch == 0 &&
                        last.varies.by_row && last.varies.by_lane;
  for (int done = 0; done < rows; done += shape_.rows) {
    const Block block{first_row + done, std::min(shape_.rows, rows - done),
                      sum == lines_.end() ? Rows{} : advanced(sums, done, sum->type), in_place};
    if (requantization_) {
      requantize(*requantization_, at, block);
    } else if (const Rows result = run_block(at, block); !in_place) {
      store_(result, destination(at, block.first_row, block.rows), block.rows, at.lanes);
    }
  }
}

}  // namespace octavo::cpu
