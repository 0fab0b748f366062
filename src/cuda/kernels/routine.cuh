// One of routines.h, with a block as the team.
#pragma once

#include "routines.h"

namespace routines = octavo::routines;

struct Team {
  OCTAVO_DEVICE static int rank() { return static_cast<int>(threadIdx.x); }
  OCTAVO_DEVICE static int size() { return Tile::kThreads; }
  OCTAVO_DEVICE static void sync() { __syncthreads(); }
  OCTAVO_DEVICE static void raise(int* address, int value) { atomicMax(address, value); }

  OCTAVO_DEVICE static int sum_before(int value, int& total) {
    int before = 0;
#pragma unroll
    for (int half = 1; half < 32; half *= 2) {
      const int other = __shfl_xor_sync(~0U, value, half);
      before += (rank() & half) != 0 ? other : 0;
      value += other;
    }
    int* const of_warp = reinterpret_cast<int*>(shared_memory());
    sync();
    if (rank() % 32 == 0) of_warp[warp_index()] = value;
    sync();
    total = 0;
#pragma unroll
    for (int warp = 0; warp < Tile::kThreads / 32; ++warp) {
      before += warp < warp_index() ? of_warp[warp] : 0;
      total += of_warp[warp];
    }
    return before;
  }

  /// A bitonic network whose comparisons all point one way, so that items past the end can be left out.
  template <class Before>
  OCTAVO_DEVICE static void sort(int* items, int count, const Before& before) {
    sync();
    for (int run = 1; run < count; run *= 2) {
      for (int distance = run; distance > 0; distance /= 2) {
        for (int pair = rank(), i = 0; (i = pair + (pair & ~(distance - 1))) < count; pair += size()) {
          const int j = i ^ (distance == run ? 2 * run - 1 : distance);
          if (j >= count) continue;
          const int first = items[i], second = items[j];
          if (!before(second, first)) continue;
          items[i] = second;
          items[j] = first;
        }
        sync();
      }
    }
  }
};

OCTAVO_KERNEL(Tile::kThreads, 1) {
  let_next_kernel_start();
  await_previous_kernel();
  Team team;
  routines::run<Layer::Element>(static_cast<routines::Kind>(Layer::kKind), Layer::job<routines::Job>(a),
                                static_cast<int>(blockIdx.x), team);
}
