#include "plan/binding.h"

#include <bitset>

#include "base/system.h"

namespace octavo::plan {
namespace {

constexpr int64_t kAlignment = 256;

// Best fit among the gaps. Neighbouring gaps merge, and one at the top lets the block grow by less.
class Allocator {
 public:
  int64_t take(int64_t bytes) {
    auto best = gaps_.end();
    for (auto gap = gaps_.begin(); gap != gaps_.end(); ++gap) {
      if (gap->second >= bytes && (best == gaps_.end() || gap->second < best->second)) best = gap;
    }
    if (best == gaps_.end()) {
      if (gaps_.empty() || gaps_.rbegin()->first + gaps_.rbegin()->second != top_)
        return std::exchange(top_, top_ + bytes);
      best = std::prev(gaps_.end());
    }
    const auto [offset, size] = *best;
    gaps_.erase(best);
    if (size > bytes) gaps_[offset + bytes] = size - bytes;
    top_ = std::max(top_, offset + bytes);
    return offset;
  }

  void give_back(int64_t offset, int64_t bytes) {
    auto gap = gaps_.emplace(offset, bytes).first;
    if (gap != gaps_.begin() && std::prev(gap)->first + std::prev(gap)->second == offset) gap = std::prev(gap);
    for (auto next = std::next(gap); next != gaps_.end() && gap->first + gap->second == next->first;) {
      gap->second += next->second;
      next = gaps_.erase(next);
    }
  }

  int64_t top() const { return top_; }

 private:
  std::map<int64_t, int64_t> gaps_;  // offset to size
  int64_t top_ = 0;
};

std::vector<int> buffers_used(const Step& step) {
  std::vector<int> buffers = step.buffers_read();
  buffers.push_back(step.store.buffer);
  return buffers;
}

}  // namespace

Binding::Binding(const Plan& plan, ir::Sizes given_sizes, bool reuse)
    : sizes(std::move(given_sizes)), offsets(plan.buffers.size(), -1) {
  if (!environment("X_NOREUSE").empty()) reuse = false;
  for (const Buffer& buffer : plan.buffers) {
    bytes.push_back(round_up(element_count({(*this)(buffer.elements)}) * size_of(buffer.dtype) + 1, kAlignment));
  }
  // What the setup steps wrote must outlive every run.
  std::vector<const Step*> last_user(plan.buffers.size());
  std::vector<bool> kept(plan.buffers.size(), !reuse);
  for (const Step& step : plan.steps) {
    for (const int buffer : buffers_used(step)) last_user[buffer] = &step;
    if (step.is_setup) kept[step.store.buffer] = true;
  }

  Allocator allocator;
  for (const Step& step : plan.steps) {
    if (const int written = step.store.buffer;
        plan.buffers[written].kind == Buffer::Kind::Scratch && offsets[written] < 0) {
      offsets[written] = allocator.take(bytes[written]);
    }
    for (const int buffer : buffers_used(step)) {
      if (offsets[buffer] < 0 || kept[buffer] || last_user[buffer] != &step) continue;
      allocator.give_back(offsets[buffer], bytes[buffer]);
      last_user[buffer] = nullptr;
    }
  }
  scratch_bytes = allocator.top();
}

Prerequisites prerequisites(const std::vector<const Step*>& steps, const Binding& binding) {
  constexpr std::size_t kMostSteps = 1024;
  if (steps.size() > kMostSteps) return {};
  const auto shares_memory = [&](int a, int b) {
    const int64_t first = binding.offsets[a], second = binding.offsets[b];
    return a != b && std::min(first, second) >= 0 && first < second + binding.bytes[b] && second < first + binding.bytes[a];
  };
  std::vector<std::vector<int>> used;
  std::vector<std::bitset<kMostSteps>> earlier(steps.size());
  Prerequisites result(steps.size());
  for (int i = 0; i < count_of(steps); ++i) {
    used.push_back(buffers_used(*steps[i]));
    for (int j = i - 1; j >= 0; --j) {
      // Steps that write one buffer write different parts of it.
      if (earlier[i][j] || (std::find(used[i].begin(), used[i].end() - 1, used[j].back()) == used[i].end() - 1 &&
                            std::ranges::none_of(used[j], [&](int buffer) { return shares_memory(buffer, used[i].back()); })))
        continue;
      result[i].push_back(j);
      (earlier[i] |= earlier[j]).set(j);
    }
  }
  return result;
}

}  // namespace octavo::plan
