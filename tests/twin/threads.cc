#include "threads.h"

#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <vector>

namespace twin {
namespace {

constexpr std::size_t kStackBytes = 128 << 10, kPage = 4096;
constexpr int kPoison = 0xA5;

struct Coroutine {
  Thread thread;
  ucontext_t context{};
  std::vector<char> stack = std::vector<char>(kStackBytes);
  bool done = false;
};

struct Barrier {
  unsigned arrived = 0, generation = 0;

  void pass(unsigned count) {
    const unsigned mine = generation;
    note_progress();
    if (++arrived == count) {
      arrived = 0;
      ++generation;
    }
    while (generation == mine) wait();
  }
};

struct Warp {
  Barrier barrier;
  std::array<std::array<unsigned, 256>, 2> words{};
};

struct Block {
  void (*kernel)(const void*) = nullptr;
  const void* parameter = nullptr;
  std::vector<Coroutine> coroutines;
  std::vector<Warp> warps;
  unsigned threads = 0;
  Barrier barrier;
  Coroutine* current = nullptr;
  ucontext_t scheduler{};
  bool progressed = false;
};

thread_local Block block;

void enter() {
  block.kernel(block.parameter);
  block.current->done = true;
  note_progress();
}

// Each warp runs as far ahead of the others as it can, which exposes missing barriers.
bool run_warp(unsigned warp) {
  bool moved = false;
  do {
    block.progressed = false;
    for (unsigned lane = 0; lane < 32; ++lane) {
      block.current = &block.coroutines[warp * 32 + lane];
      if (!block.current->done) swapcontext(&block.scheduler, &block.current->context);
    }
    moved |= block.progressed;
  } while (block.progressed);
  return moved;
}

void run_block(unsigned index, unsigned blocks, char* shared) {
  block.warps.assign(block.threads / 32, {});
  for (unsigned i = 0; i < block.threads; ++i) {
    Coroutine& coroutine = block.coroutines[i];
    coroutine.thread = {{i}, {index}, {blocks}, shared};
    coroutine.done = false;
    getcontext(&coroutine.context);
    coroutine.context.uc_stack = {coroutine.stack.data(), 0, kStackBytes};
    coroutine.context.uc_link = &block.scheduler;
    makecontext(&coroutine.context, enter, 0);
  }
  const auto all = std::ranges::subrange(block.coroutines.begin(), block.coroutines.begin() + block.threads);
  while (!std::ranges::all_of(all, &Coroutine::done)) {
    bool moved = false;
    for (unsigned warp = 0; warp < block.threads / 32; ++warp) moved |= run_warp(warp);
    if (!moved) die("deadlock");
  }
  if (std::ranges::none_of(all, [](const Coroutine& c) { return c.thread.awaited_previous; }))
    die("a block never awaited the previous kernel");
}

std::mutex mappings_mutex;
std::map<void*, std::pair<void*, std::size_t>> mappings;

}  // namespace

Thread& this_thread() { return block.current->thread; }
void wait() { swapcontext(&block.current->context, &block.scheduler); }
void note_progress() { block.progressed = true; }
void sync_block() { block.barrier.pass(block.threads); }

const unsigned* exchange(const unsigned* words, int count) {
  const std::size_t thread = this_thread().index.x;
  Warp& warp = block.warps[thread / 32];
  unsigned* all = warp.words[warp.barrier.generation % 2].data();
  std::copy_n(words, count, all + thread % 32 * 8);
  warp.barrier.pass(32);
  return all;
}

void die(const char* why) {
  std::fprintf(stderr, "GPU twin: %s\n", why);
  std::abort();
}

void run_grid(void (*kernel)(const void*), const void* parameter, unsigned blocks, unsigned threads,
              unsigned shared_bytes) {
  block.kernel = kernel;
  block.parameter = parameter;
  block.threads = threads;
  if (block.coroutines.size() < threads) block.coroutines.resize(threads);
  char* shared = static_cast<char*>(allocate_guarded(shared_bytes, 1024));
  for (unsigned index = 0; index < blocks; ++index) {
    std::memset(shared, kPoison, shared_bytes);
    run_block(index, blocks, shared);
  }
  free_guarded(shared);
}

void* allocate_guarded(unsigned long bytes, unsigned long alignment) {
  const std::size_t usable = (bytes + alignment - 1) / alignment * alignment,
                    pages = (usable + kPage - 1) / kPage * kPage;
  char* start = static_cast<char*>(mmap(nullptr, pages + 2 * kPage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  if (start == MAP_FAILED || mprotect(start + kPage, pages, PROT_READ | PROT_WRITE) != 0) return nullptr;
  std::memset(start + kPage, kPoison, pages);
  const std::scoped_lock lock(mappings_mutex);
  return mappings.emplace(start + kPage + pages - usable, std::pair(start, pages + 2 * kPage)).first->first;
}

void free_guarded(void* address) {
  const std::scoped_lock lock(mappings_mutex);
  const auto [start, bytes] = mappings.extract(address).mapped();
  munmap(start, bytes);
}

}  // namespace twin
