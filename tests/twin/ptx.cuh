// The host twin of src/cuda/kernels/ptx.cuh and of the CUDA built-ins that kernels use, after the PTX manual.
#pragma once

#include <string.h>

#include "scalar_math.h"
#include "threads.h"

#define OCTAVO_DEVICE inline
#define OCTAVO_KERNEL(threads, blocks)                                                                      \
  static void kernel(const Arguments& a);                                                                   \
  extern "C" const unsigned parameter_bytes = sizeof(Arguments), most_threads = threads;                    \
  extern "C" void octavo_step(const void* parameter) { kernel(*static_cast<const Arguments*>(parameter)); } \
  static void kernel(const Arguments& a)
#define threadIdx twin::this_thread().index
#define blockIdx twin::this_thread().block
#define gridDim twin::this_thread().grid

using octavo::scalar::fast_reciprocal;
using u32 = unsigned;
using u64 = unsigned long long;

inline void __syncwarp() { twin::exchange(nullptr, 0); }
inline void __syncthreads() { twin::sync_block(); }
inline void atomicAdd(u32* to, u32 value) { *to += value; }
template <class T>
void atomicMax(T* to, T value) {
  *to = value > *to ? value : *to;
}
inline u32 __umulhi(u32 a, u32 b) { return static_cast<u32>(u64{a} * b >> 32); }
inline u32 __byte_perm(u32 low, u32 high, u32 choice) {
  u32 word = 0;
  for (int i = 0; i < 4; ++i) word |= ((u64{high} << 32 | low) >> 8 * (choice >> 4 * i & 7) & 255) << 8 * i;
  return word;
}
inline int __float2int_rn(float x) { return octavo::scalar::cast<int>(rintf(x)); }

template <class T>
T __shfl_xor_sync(u32, T value, int mask) {
  u32 words[2] = {};
  memcpy(words, &value, sizeof value);
  memcpy(&value, twin::exchange(words, 2) + (threadIdx.x % 32 ^ mask) * 8, sizeof value);
  return value;
}

inline char* shared_memory() { return twin::this_thread().shared; }
inline u32 shared_address(const void* pointer) {
  return static_cast<u32>(static_cast<const char*>(pointer) - shared_memory());
}
inline void let_next_kernel_start() {}
inline void await_previous_kernel() { twin::this_thread().awaited_previous = true; }

inline float half_to_float(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }

inline u32 pack_halves(float low, float high) {
  const auto bits = [](float x) -> u32 { return __builtin_bit_cast(unsigned short, static_cast<_Float16>(x)); };
  return bits(low) | bits(high) << 16;
}

template <bool kSigned>
u32 pack_bytes(int a, int b, int c, int d) {
  const auto byte = [](int x) -> u32 {
    return octavo::scalar::saturate<kSigned ? -128 : 0>(static_cast<double>(x)) & 255;
  };
  return byte(a) | byte(b) << 8 | byte(c) << 16 | byte(d) << 24;
}

template <bool kSigned>
int extract_byte(u32 word, int which) {
  return kSigned ? static_cast<signed char>(word >> 8 * which) : static_cast<int>(word >> 8 * which & 255);
}

inline void copy_async(void* to, const void* from) {
  twin::Thread& thread = twin::this_thread();
  if ((reinterpret_cast<u64>(to) | reinterpret_cast<u64>(from)) % 16 != 0) twin::die("misaligned cp.async");
  if (thread.copy_count == 256) twin::die("too many copies in flight");
  thread.copies[thread.copy_count++] = {to, from, thread.groups};
  memset(to, 0x5A, 16);  // whoever still reads the old contents is in a race
}

inline void commit_copies() { ++twin::this_thread().groups; }

template <int kPending>
void await_copies() {
  twin::Thread& thread = twin::this_thread();
  int kept = 0;
  for (int i = 0; i < thread.copy_count; ++i) {
    const twin::Copy copy = thread.copies[i];
    if (copy.group < thread.groups - kPending) {
      memcpy(copy.to, copy.from, 16);
    } else {
      thread.copies[kept++] = copy;
    }
  }
  thread.copy_count = kept;
}

template <bool kSigned>
void add_products(int& sum, u32 pixels, u32 weights) {
  for (int i = 0; i < 4; ++i) sum += extract_byte<kSigned>(pixels, i) * extract_byte<true>(weights, i);
}

template <bool kSigned>
void add_products(float& sum, u32 pixels, u32 weights) {
  sum += half_to_float(pixels) * half_to_float(weights) + half_to_float(pixels >> 16) * half_to_float(weights >> 16);
}

template <bool kTransposed>
__attribute__((noinline)) void load_matrices(u32 (&words)[4], const void* row) {
  const u32 mine = shared_address(row);
  if (mine % 16 != 0) twin::die("misaligned ldmatrix");
  const u32* rows = twin::exchange(&mine, 1);
  const int quad = threadIdx.x % 32 / 4, pair = threadIdx.x % 4 * 2;
  for (int i = 0; i < 4; ++i) {
    const auto half = [&](int y, int x) -> u32 {
      return reinterpret_cast<unsigned short*>(shared_memory() + rows[(i * 8 + y) * 8])[x];
    };
    words[i] =
        kTransposed ? half(pair, quad) | half(pair + 1, quad) << 16 : half(quad, pair) | half(quad, pair + 1) << 16;
  }
}

template <bool kSigned, class Sum>
__attribute__((noinline)) void mma(Sum* sums, const u32* upper, const u32* lower, const u32* column) {
  const u32 mine[6] = {upper[0], upper[1], lower[0], lower[1], column[0], column[1]};
  const u32* all = twin::exchange(mine, 6);
  const int lane = threadIdx.x % 32;
  for (int i = 0; i < 4; ++i) {
    const u32 *row = all + lane / 4 * 32 + i / 2 * 2, *weights = all + (lane % 4 * 2 + i % 2) * 32 + 4;
    for (int k = 0; k < 8; ++k) add_products<kSigned>(sums[i], row[k / 2 * 8 + k % 2], weights[k / 2 * 8 + k % 2]);
  }
}

struct alignas(64) TensorMap {
  twin::TensorLayout layout;
  char unused[128 - sizeof layout];
};

struct __attribute__((may_alias)) BarrierState {
  int bytes;
  unsigned char arrivals, pending, phase;
};

inline void update_barrier(u64* barrier, int arrivals, int bytes) {
  BarrierState& state = *reinterpret_cast<BarrierState*>(barrier);
  if (state.pending < arrivals) twin::die("too many arrivals at a barrier");
  state.pending -= arrivals;
  state.bytes += bytes;
  if (state.pending == 0 && state.bytes == 0)
    state = {0, state.arrivals, state.arrivals, static_cast<unsigned char>(state.phase ^ 1)};
  twin::note_progress();
}

inline void init_barrier(u64* barrier, int arrivals) {
  *reinterpret_cast<BarrierState*>(barrier) = {0, static_cast<unsigned char>(arrivals),
                                               static_cast<unsigned char>(arrivals), 0};
}
inline void prepare_copy_engine(const TensorMap&) {}
inline void arrive(u64* barrier) { update_barrier(barrier, 1, 0); }
inline void arrive_expecting(u64* barrier, int bytes) { update_barrier(barrier, 1, bytes); }

inline void await_phase(u64* barrier, int parity) {
  while (reinterpret_cast<BarrierState*>(barrier)->phase == parity) twin::wait();
}

inline void load_bytes(void* to, const void* from, int bytes, u64* barrier) {
  if ((reinterpret_cast<u64>(to) | reinterpret_cast<u64>(from) | bytes) % 16 != 0) twin::die("misaligned bulk copy");
  memcpy(to, from, bytes);
  update_barrier(barrier, 0, -bytes);
}

inline char* swizzled(u32 address, int width) {
  return shared_memory() + (address ^ (address >> 7) % (width / 16) * 16);
}

inline void load_windows(void* to, const TensorMap& map, int channel, int x, int y, int image, int dx, int dy,
                         u64* barrier) {
  const twin::TensorLayout& t = map.layout;
  if (!twin::this_thread().awaited_previous) twin::die("pixels were read before the previous kernel ended");
  if (shared_address(to) % (8 * t.depth) != 0) twin::die("a tile is not aligned to its swizzle");
  for (int row = 0; row < t.rows; ++row) {
    const bool inside = image < t.images && y + dy >= 0 && y + dy < t.height && x + dx >= 0 && x + dx < t.width;
    const long long pixel = ((image * t.height + y + dy) * t.width + x + dx) * t.pitch;
    for (int c = 0; c < t.depth; ++c) {
      *swizzled(shared_address(to) + row * t.depth + c, t.depth) =
          inside && channel + c < t.channels ? t.base[pixel + channel + c] : 0;
    }
    if ((x += t.step_x) < t.width + t.upper_x) continue;
    x = t.lower_x;
    if ((y += t.step_y) < t.height + t.upper_y) continue;
    y = t.lower_y;
    ++image;
  }
  update_barrier(barrier, 0, -t.rows * t.depth);
}

inline void load_rows(void* to, const TensorMap& map, int channel, int row, u64* barrier) {
  load_windows(to, map, channel, row, 0, 0, 0, 0, barrier);
}

inline void prefetch_bytes(const void* from, int bytes) {
  if ((reinterpret_cast<u64>(from) | bytes) % 16 != 0) twin::die("misaligned prefetch");
}
template <int kCount>
void lower_registers() {}
template <int kCount>
void raise_registers() {}

inline void publish_shared_memory() {}
inline void begin_products() {}
inline void commit_products() {}
template <int kPending>
void await_products() {
  twin::exchange(nullptr, 0);
}
template <class Sums>
void pin_sums(Sums&) {}

inline u32 described_word(u64 descriptor, int row, int k) {
  const int width = 256 >> (descriptor >> 62);
  const u32 address = (descriptor & 0x3FFF) * 16 + row / 8 * (descriptor >> 32 & 0x3FFF) * 16 + row % 8 * width + k;
  return *reinterpret_cast<const u32*>(swizzled(address, width));
}

/// `row_word(row, k)` counts rows within the warp's 16.
template <bool kSigned, class Sum, int kCount, class RowWord>
__attribute__((noinline)) void add_group_products(Sum (&sums)[kCount], const RowWord& row_word, u64 columns) {
  const int lane = threadIdx.x % 32;
  for (int i = 0; i < kCount; ++i) {
    const int row = lane / 4 + i % 4 / 2 * 8, column = i / 4 * 8 + lane % 4 * 2 + i % 2;
    for (int k = 0; k < 32; k += 4)
      add_products<kSigned>(sums[i], row_word(row, k), described_word(columns, column, k));
  }
}

template <bool kSigned, class Sum, int kCount>
void wgmma(Sum (&sums)[kCount], u64 rows, u64 columns) {
  const int first = threadIdx.x % 128 / 32 * 16;
  add_group_products<kSigned>(sums, [&](int row, int k) { return described_word(rows, first + row, k); }, columns);
}

template <bool kSigned, int kCount>
void wgmma(int (&sums)[kCount], const u32* upper, const u32* lower, u64 columns) {
  const u32 mine[4] = {upper[0], upper[1], lower[0], lower[1]}, *all = twin::exchange(mine, 4);
  add_group_products<kSigned>(
      sums, [&](int row, int k) { return all[(row % 8 * 4 + k % 16 / 4) * 8 + row / 8 * 2 + k / 16]; }, columns);
}
