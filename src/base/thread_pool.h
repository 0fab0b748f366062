#pragma once

#include <cstdint>
#include <functional>
#include <memory>

namespace octavo {

/// Threads that spin briefly between jobs, since a network's layers follow within microseconds, and then sleep.
class ThreadPool {
 public:
  using Task = std::function<void(std::int64_t index, int worker)>;

  /// `threads` counts the caller; 0 takes every usable core.
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int size() const { return size_; }

  /// Calls `task` for each index below `count`, and rethrows the exception of the lowest index that threw.
  /// The caller works alone if another caller has the pool, or in a forked child.
  void for_each(std::int64_t count, const Task& task);

 private:
  class Crew;
  int size_;
  int process_;
  std::unique_ptr<Crew> crew_;
};

}  // namespace octavo
