#include "plan/binding.h"

namespace octavo::plan {
namespace {

constexpr int64_t kAlignment = 256;

// Best fit among the gaps. Neighbouring gaps merge, and one at the top lets the block grow by less.
class Allocator {
 public:
  int64_t take(int64_t bytes) {
    auto best = by_size_.lower_bound({bytes, 0});
    if (best == by_size_.end()) {
      if (gaps_.empty() || gaps_.rbegin()->first + gaps_.rbegin()->second != top_)
        return std::exchange(top_, top_ + bytes);
      best = by_size_.find({gaps_.rbegin()->second, gaps_.rbegin()->first});
    }
    const auto [size, offset] = *best;
    remove(offset);
    if (size > bytes) add(offset + bytes, size - bytes);
    top_ = std::max(top_, offset + bytes);
    return offset;
  }

  void give_back(int64_t offset, int64_t bytes) {
    if (gaps_.contains(offset + bytes)) bytes += remove(offset + bytes);
    if (const auto next = gaps_.lower_bound(offset);
        next != gaps_.begin() && std::prev(next)->first + std::prev(next)->second == offset) {
      offset = std::prev(next)->first;
      bytes += remove(offset);
    }
    add(offset, bytes);
  }

  int64_t top() const { return top_; }

 private:
  void add(int64_t offset, int64_t size) {
    gaps_.emplace(offset, size);
    by_size_.emplace(size, offset);
  }

  int64_t remove(int64_t offset) {
    const int64_t size = gaps_.extract(offset).mapped();
    by_size_.erase({size, offset});
    return size;
  }

  std::map<int64_t, int64_t> gaps_;  // offset to size
  std::set<std::pair<int64_t, int64_t>> by_size_;
  int64_t top_ = 0;
};

std::vector<int> buffers_used(const Step& step) {
  std::vector<int> buffers = step.buffers_read();
  buffers.push_back(step.store.buffer);
  return buffers;
}

// Gives the size of the block. A buffer is held for at most `reach` steps after its last use.
int64_t place_buffers(const Plan& plan, const std::vector<int64_t>& bytes, bool reuse, int reach,
                      std::vector<int64_t>& offsets) {
  const int count = count_of(plan.steps);
  std::vector<int> held_until(plan.buffers.size());
  for (int i = 0; i < count; ++i) {
    const Step& step = plan.steps[i];
    for (const int buffer : buffers_used(step))
      held_until[buffer] = std::max(held_until[buffer], std::clamp(step.last_beside, i, i + reach));
    // What the setup steps wrote must outlive every run.
    if (step.is_setup || !reuse) held_until[step.store.buffer] = count;
  }
  offsets.assign(plan.buffers.size(), -1);
  std::vector<std::vector<int>> released(count + 1);
  Allocator allocator;
  for (int i = 0; i < count; ++i) {
    if (const int written = plan.steps[i].store.buffer;
        plan.buffers[written].kind == Buffer::Kind::Scratch && offsets[written] < 0) {
      offsets[written] = allocator.take(bytes[written]);
      released[held_until[written]].push_back(written);
    }
    for (const int buffer : released[i]) allocator.give_back(offsets[buffer], bytes[buffer]);
  }
  return allocator.top();
}

}  // namespace

Binding::Binding(const Plan& plan, ir::Sizes given_sizes, bool reuse) : sizes(std::move(given_sizes)) {
  for (const Buffer& buffer : plan.buffers) {
    bytes.push_back(round_up(element_count({(*this)(buffer.elements)}) * size_of(buffer.dtype) + 1, kAlignment));
  }
  // Branches can run side by side only in memory of their own. That is worth a little of it.
  constexpr int64_t kSpareBytes = 96 << 20;
  scratch_bytes = place_buffers(plan, bytes, reuse, count_of(plan.steps), offsets);
  if (scratch_bytes <= kSpareBytes) return;
  std::vector<int64_t> packed;
  const int64_t least = place_buffers(plan, bytes, reuse, 1, packed);
  if (scratch_bytes > least + kSpareBytes) std::tie(scratch_bytes, offsets) = std::pair(least, std::move(packed));
}

bool Binding::overwrites(const Step& later, const Step& earlier) const {
  const int written = later.store.buffer;
  return std::ranges::any_of(buffers_used(earlier), [&](int used) {
    return used != written && std::min(offsets[used], offsets[written]) >= 0 &&
           offsets[used] < offsets[written] + bytes[written] && offsets[written] < offsets[used] + bytes[used];
  });
}

}  // namespace octavo::plan
