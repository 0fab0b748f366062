#include "base/thread_pool.h"

#include <atomic>
#include <chrono>
#include <mutex>
#include <thread>
#include <tuple>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/system.h"

namespace octavo {
namespace {

constexpr std::chrono::microseconds kSpinTime{200};

void await_change(const std::atomic<int>& value, int old) {
  const auto sleep_at = std::chrono::steady_clock::now() + kSpinTime;
  for (int spins = 0; value == old; ++spins) {
    if (spins % 64 != 63) {
#ifdef __x86_64__
      __builtin_ia32_pause();
#endif
    } else if (std::chrono::steady_clock::now() < sleep_at) {
      std::this_thread::yield();
    } else {
      value.wait(old);
    }
  }
}

}  // namespace

class ThreadPool::Crew {
 public:
  void start(int size) {
    shares_ = std::vector<Share>(size);
    for (int worker = 1; worker < size; ++worker) threads_.emplace_back([this, worker] { serve(worker); });
  }

  ~Crew() {
    stopping_ = true;
    announce();
  }

  bool try_run(std::int64_t count, const Task& task) {
    if (taken_.exchange(true)) return false;
    task_ = &task;
    failed_index_ = count;
    const auto size = std::ssize(shares_);
    for (std::ptrdiff_t i = 0; i < size; ++i) {
      shares_[i].next.store((count * i + size - 1) / size, std::memory_order_relaxed);
      shares_[i].end = (count * (i + 1) + size - 1) / size;
    }
    open_ = true;
    announce();
    work(0);
    // Threads that have not joined by now stay out, so a descheduled one delays nobody.
    open_ = false;
    for (int busy = busy_; busy != 0; busy = busy_) await_change(busy_, busy);
    const std::exception_ptr failure = std::exchange(failure_, nullptr);
    taken_ = false;
    if (failure) std::rethrow_exception(failure);
    return true;
  }

 private:
  struct alignas(64) Share {
    std::atomic<std::int64_t> next = 0;
    std::int64_t end = 0;
  };

  void announce() {
    ++generation_;
    generation_.notify_all();
  }

  void serve(int worker) {
    for (int seen = 0;;) {
      await_change(generation_, seen);
      seen = generation_;
      if (stopping_) return;
      ++busy_;
      if (open_) work(worker);
      if (--busy_ == 0) busy_.notify_all();
    }
  }

  // A worker starts on the same part of every job, which keeps a layer's pixels in the cache of the core that made
  // them.
  void work(int worker) {
    for (std::size_t i = 0; i < shares_.size(); ++i) {
      Share& share = shares_[(worker + i) % shares_.size()];
      while (share.next < share.end) {
        const std::int64_t index = share.next++;
        if (index >= std::min<std::int64_t>(share.end, failed_index_)) break;
        attempt(index, worker);
      }
    }
  }

  void attempt(std::int64_t index, int worker) {
    try {
      (*task_)(index, worker);
    } catch (...) {
      const std::scoped_lock lock(failure_mutex_);
      if (index > failed_index_) return;
      failure_ = std::current_exception();
      failed_index_ = index;
    }
  }

  const Task* task_ = nullptr;
  std::vector<Share> shares_;
  std::atomic<std::int64_t> failed_index_ = 0;
  std::atomic<int> generation_ = 0;
  alignas(64) std::atomic<int> busy_ = 0;
  std::atomic<bool> taken_ = false, open_ = false, stopping_ = false;
  std::mutex failure_mutex_;
  std::exception_ptr failure_;
  std::vector<std::jthread> threads_;
};

ThreadPool::ThreadPool(int threads)
    : size_(threads == 0 ? usable_cores() : threads), process_(process_id()), crew_(std::make_unique<Crew>()) {
  crew_->start(size_);
}

ThreadPool::~ThreadPool() {
  // A forked child has none of the threads, and would wait for them forever.
  if (process_ != process_id()) std::ignore = crew_.release();
}

void ThreadPool::for_each(std::int64_t count, const Task& task) {
  if (size_ > 1 && count > 1 && process_ == process_id() && crew_->try_run(count, task)) return;
  for (std::int64_t index = 0; index < count; ++index) task(index, 0);
}

}  // namespace octavo
