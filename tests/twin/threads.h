// Runs a CUDA block's threads as coroutines on one host thread. Kernels compiled for the twin call these.
#pragma once

#define TWIN_API __attribute__((visibility("default")))

namespace twin {

struct Dim3 {
  unsigned x = 0;
};

struct Copy {
  void* to;
  const void* from;
  int group;
};

struct Thread {
  Dim3 index, block, grid;
  char* shared = nullptr;
  // Asynchronous copies land only when awaited, so a missing wait shows.
  Copy copies[256] = {};  // kernels include no library headers, to compile quickly
  int copy_count = 0, groups = 0;
  bool awaited_previous = false;
};

/// What the twin's cuTensorMapEncode functions keep in a TensorMap.
struct TensorLayout {
  const char* base;
  long long channels, width, height, images, pitch;
  int lower_x, lower_y, upper_x, upper_y, step_x, step_y, depth, rows;
};

TWIN_API Thread& this_thread();
/// Lets the other threads run until one of them has called `note_progress`.
TWIN_API void wait();
TWIN_API void note_progress();
TWIN_API void sync_block();
/// Every lane of the warp gives up to 8 words, and gets all lanes' words as [lane][8].
TWIN_API const unsigned* exchange(const unsigned* words, int count);
[[noreturn]] TWIN_API void die(const char* why);

void run_grid(void (*kernel)(const void*), const void* parameter, unsigned blocks, unsigned threads,
              unsigned shared_bytes);

/// Poisoned memory that ends at an unmapped page.
void* allocate_guarded(unsigned long bytes, unsigned long alignment);
void free_guarded(void* address);

}  // namespace twin
