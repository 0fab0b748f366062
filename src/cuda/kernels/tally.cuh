// Adds a tensor to calibration's statistics. A block owns Tile::kColumns channels, so only shared memory needs atomics.
#pragma once

#include "tally.h"

namespace tally = octavo::tally;

constexpr int kChannels = Tile::kColumns;

struct Shared {
  tally::Extremes extremes[kChannels];
  u32 counts[kChannels][tally::kBins];
};

template <class Visit>
OCTAVO_DEVICE void for_each_value(const Arguments& a, int channel, const Visit& visit) {
#pragma unroll 8
  for (int position = static_cast<int>(threadIdx.x / kChannels); position < Layer::window(a);
       position += Tile::kThreads / kChannels) {
    Term<1> term;
    term.begin(a, 0, position, channel, 1);
    const float value = term.at(a, 0, channel, {}, nullptr);
    u32 bits;
    memcpy(&bits, &value, sizeof bits);
    visit(bits);
  }
}

OCTAVO_KERNEL(Tile::kThreads, 1) {
  static_assert(sizeof(Shared) <= Tile::kSharedBytes);
  let_next_kernel_start();
  Shared& shared = *reinterpret_cast<Shared*>(shared_memory());
  const int thread = static_cast<int>(threadIdx.x), first = static_cast<int>(blockIdx.x) * kChannels;
  const int mine = thread % kChannels, channel = first + mine;
  const bool exists = channel < Layer::kChannels;
  for (int i = thread; i < static_cast<int>(sizeof(Shared) / 4); i += Tile::kThreads)
    reinterpret_cast<u32*>(&shared)[i] = 0;
  __syncthreads();
  await_previous_kernel();

  if (exists) {
    tally::Extremes seen = {};
    for_each_value(a, channel, [&](u32 bits) {
      tally::widen(seen, {tally::magnitude_below(bits), tally::magnitude_above(bits)}, nullptr);
    });
    atomicMax(&shared.extremes[mine].below, seen.below);
    atomicMax(&shared.extremes[mine].above, seen.above);
  }
  __syncthreads();
  tally::Extremes* const extremes = reinterpret_cast<tally::Extremes*>(Layer::state(a));
  tally::Count* const counts = reinterpret_cast<tally::Count*>(extremes + Layer::kChannels);
  if (exists && thread < kChannels) {
    tally::widen(extremes[channel], shared.extremes[mine], Layer::kCounts ? counts + channel * tally::kBins : nullptr);
    shared.extremes[mine] = extremes[channel];
  }
  if constexpr (!Layer::kCounts) return;
  __syncthreads();

  if (exists) {
    for_each_value(a, channel, [&, key = tally::first_key(shared.extremes[mine])](u32 bits) {
      if (const int bin = tally::bin_of(bits, key); bin > 0) atomicAdd(&shared.counts[mine][bin], 1U);
    });
  }
  __syncthreads();
  for (int i = thread; i < least(kChannels, Layer::kChannels - first) * tally::kBins; i += Tile::kThreads) {
    if (const u32 count = shared.counts[i / tally::kBins][i % tally::kBins]) counts[first * tally::kBins + i] += count;
  }
}
