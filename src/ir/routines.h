// The few algorithms that are no loop over elements. Both the host compiler and NVRTC compile this file.
//
// A routine has independent tasks, and a team of threads runs each: one thread on the CPU, a block on the GPU. A team
// has
//   rank(), size(), sync();
//   sum_before(value, total): the sum over lower ranks, which also syncs and gives the sum over all;
//   raise(address, value): an atomic maximum;
//   sort(items, count, before), which syncs before and after.
// Tensors are dense. Every element of the output is written, and no result depends on the size of the team.
#pragma once

#include "scalar_math.h"

namespace octavo::routines {

constexpr int kLargestTeam = 256;
/// The columns of one task of Accumulate.
constexpr int kTaskColumns = 32;
/// What fills the unused end of a list of indices.
constexpr int kNone = -1;

enum class Kind : unsigned char { Scan, TopK, Positions, LastWriter, Accumulate, Suppress };
enum Combine : unsigned char { kAdd, kMultiply, kLeast, kGreatest };

struct Job {
  const void* inputs[3];
  void* output;
  int sizes[4];
};

template <class T>
OCTAVO_SCALAR T combined(int how, T a, T b) {
  return how == kAdd ? a + b : how == kMultiply ? a * b : how == kLeast ? scalar::min(a, b) : scalar::max(a, b);
}

template <class Team>
OCTAVO_SCALAR void fill_with_none(Team& team, int* items, int first, int end) {
  for (int i = first + team.rank(); i < end; i += team.size()) items[i] = kNone;
}

/// Orders indices by their values, with NaN above all numbers and ties by position.
template <class T>
struct ByValue {
  const T* values;
  bool descending;

  __attribute__((always_inline)) bool operator()(int i, int j) const {
    const T a = values[descending ? i : j], b = values[descending ? j : i];
    return a > b || (a != a && b == b) || (i < j && (a == b || (a != a && b != b)));
  }
};

/// Running totals of [outer, length, inner], in order. Sizes: outer * inner, length, inner, Combine.
/// A task is kLargestTeam lines.
template <class T, class Team>
OCTAVO_SCALAR void scan(const Job& job, int task, Team& team) {
  const auto [lines, length, inner, how] = job.sizes;
  const int end = task * kLargestTeam + scalar::min(lines - task * kLargestTeam, kLargestTeam);
  for (int line = task * kLargestTeam + team.rank(); line < end; line += team.size()) {
    const int start = line / inner * length * inner + line % inner;
    const T* __restrict from = static_cast<const T*>(job.inputs[0]) + start;
    T* __restrict to = static_cast<T*>(job.output) + start;
    T total = how == kMultiply ? 1 : 0;
    for (int i = 0; i < length; ++i) to[i * inner] = total = combined(how, total, from[i * inner]);
  }
}

/// The indices of the first k in order, of each row. Sizes: length, k, room in a row of the output, descending.
/// The room is the length, or at least k + kLargestTeam.
template <class T, class Team>
OCTAVO_SCALAR void top_k(const Job& job, int task, Team& team) {
  const auto [length, k, room, descending] = job.sizes;
  const ByValue<T> before{static_cast<const T*>(job.inputs[0]) + task * length, descending != 0};
  int* const best = static_cast<int*>(job.output) + task * room;
  int held = 0, worst = kNone;
  for (int first = 0; first < length; first += team.size()) {
    const int i = first + team.rank();
    const bool keeps = i < length && (worst == kNone || before(i, worst));
    int added = 0;
    const int place = held + team.sum_before(keeps, added);
    if (keeps) best[place] = i;
    held += added;
    if (room == length || held + team.size() <= room) continue;
    team.sort(best, held, before);
    worst = best[(held = k) - 1];
  }
  team.sort(best, held, before);
  fill_with_none(team, best, k, room);
}

/// How many flags are set, then where. Sizes: flags.
template <class Team>
OCTAVO_SCALAR void positions(const Job& job, Team& team) {
  const int length = job.sizes[0], share = length / team.size() + 1;
  const int first = team.rank() * share, end = scalar::min(first + share, length);
  const auto* const flags = static_cast<const unsigned char*>(job.inputs[0]);
  int* const found = static_cast<int*>(job.output);
  int mine = 0, total = 0;
  for (int i = first; i < end; ++i) mine += flags[i] != 0 ? 1 : 0;
  int place = 1 + team.sum_before(mine, total);
  for (int i = first; i < end; ++i) {
    if (flags[i] != 0) found[place++] = i;
  }
  if (team.rank() == 0) found[0] = total;
  fill_with_none(team, found, 1 + total, 1 + length);
}

/// For each place, the last of the targets that names it. Sizes: places, targets.
template <class Team>
OCTAVO_SCALAR void last_writer(const Job& job, Team& team) {
  int* const writers = static_cast<int*>(job.output);
  fill_with_none(team, writers, 0, job.sizes[0]);
  team.sync();
  for (int i = team.rank(); i < job.sizes[1]; i += team.size())
    team.raise(writers + static_cast<const int*>(job.inputs[0])[i], i);
}

/// Combines rows of updates into the rows of data that their targets name, in order. Inputs: data, targets, updates.
/// Sizes: rows, targets, columns, Combine. Each element has one thread, so sums need no atomics.
template <class T, class Team>
OCTAVO_SCALAR void accumulate(const Job& job, int task, Team& team) {
  const auto [rows, targets, columns, how] = job.sizes;
  const int first = task * kTaskColumns, end = scalar::min(first + kTaskColumns, columns);
  const int across = scalar::min(team.size(), end - first), down = team.size() / across;
  const int own_row = team.rank() / across, own_column = first + team.rank() % across;
  T* const result = static_cast<T*>(job.output);
  for (int row = own_row; row < rows && own_row < down; row += down) {
    for (int at = row * columns + own_column; at < row * columns + end; at += across)
      result[at] = static_cast<const T*>(job.inputs[0])[at];
  }
  for (int i = 0; i < targets; ++i) {
    const int row = static_cast<const int*>(job.inputs[1])[i];
    for (int column = own_column; column < end && row % down == own_row; column += across) {
      T& total = result[row * columns + column];
      total = combined(how, total, static_cast<const T*>(job.inputs[2])[i * columns + column]);
    }
  }
}

/// Boxes are two corners, the lesser first.
OCTAVO_SCALAR bool overlap_past(const float* a, const float* b, float limit) {
  const float height = scalar::min(a[2], b[2]) - scalar::max(a[0], b[0]);
  const float width = scalar::min(a[3], b[3]) - scalar::max(a[1], b[1]);
  if (height <= 0 || width <= 0) return false;
  const float shared = height * width;
  return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared) > limit;
}

/// Non-maximum suppression of one class in one image. Inputs: boxes, scores, and (most overlap, least score, most
/// kept). Sizes: boxes, classes.
template <class Team>
OCTAVO_SCALAR void suppress(const Job& job, int task, Team& team) {
  const int count = job.sizes[0];
  const float* const boxes = static_cast<const float*>(job.inputs[0]) + task / job.sizes[1] * count * 4;
  const float* const scores = static_cast<const float*>(job.inputs[1]) + task * count;
  const auto* const limits = static_cast<const float*>(job.inputs[2]);
  int* const order = static_cast<int*>(job.output) + task * count;
  int candidates = 0, kept = 0, found = 0;
  for (int first = 0; first < count; first += team.size(), candidates += found) {
    const int i = first + team.rank();
    const bool passes = i < count && scores[i] > limits[1];
    const int place = candidates + team.sum_before(passes, found);
    if (passes) order[place] = i;
  }
  team.sort(order, candidates, ByValue<float>{scores, true});
  for (int next = 0; next < candidates && static_cast<float>(kept) < limits[2]; ++next) {
    const int box = order[next];
    bool hidden = false;
    for (int i = team.rank(); i < kept && !hidden; i += team.size())
      hidden = overlap_past(boxes + 4 * box, boxes + 4 * order[i], limits[0]);
    team.sum_before(hidden, found);
    // The thread that writes a place is the only one to read it again.
    if (found == 0 && kept++ % team.size() == team.rank()) order[kept - 1] = box;
  }
  team.sync();
  fill_with_none(team, order, kept, count);
}

/// `T` is the type of the first input.
template <class T, class Team>
OCTAVO_SCALAR void run(Kind kind, const Job& job, int task, Team& team) {
  switch (kind) {
    case Kind::Scan: return scan<T>(job, task, team);
    case Kind::TopK: return top_k<T>(job, task, team);
    case Kind::Positions: return positions(job, team);
    case Kind::LastWriter: return last_writer(job, team);
    case Kind::Accumulate: return accumulate<T>(job, task, team);
    case Kind::Suppress: return suppress(job, task, team);
  }
}

}  // namespace octavo::routines
