// Depthwise layers in INT8. A thread has four channels of Tile::kWarpRows by four pixels. It turns each line of its
// input so that a word holds four neighbours of one channel, and one instruction then takes up to four taps.
#pragma once

#include "conv_geometry.cuh"
#include "finish.cuh"

constexpr int kDown = Tile::kWarpRows, kTapWords = ceil_div(Layer::kTapsX, 4), kQuads = ceil_div(Layer::kFilters, 4);
constexpr int kLines = (kDown - 1) * Layer::kStrideY + Layer::kTapsY, kLinePixels = 3 * Layer::kStrideX + Layer::kTapsX;
constexpr int kLineWords = ceil_div(kLinePixels, 4);

/// [channel][word]
using Line = u32[4][kLineWords];

OCTAVO_DEVICE void load_line(const Arguments& a, const Pixel* corner, int x, int y, int down, Line& line) {
  const bool has_line = static_cast<u32>(y + down) < static_cast<u32>(Layer::height(a));
  const Pixel* const start = corner + down * Layer::width(a) * Layer::kPitch;
#pragma unroll
  for (int word = 0; word < kLineWords; ++word) {
    u32 pixels[4];
#pragma unroll
    for (int i = 0, across = word * 4; i < 4; ++i, ++across) {
      pixels[i] = Layer::padding(a);
      if (across < kLinePixels && has_line && static_cast<u32>(x + across) < static_cast<u32>(Layer::width(a)))
        pixels[i] = *reinterpret_cast<const u32*>(start + across * Layer::kPitch);
    }
#pragma unroll
    for (int pair = 0; pair < 2; ++pair) {
      const u32 choice = pair == 0 ? 0x5140 : 0x7362;
      const u32 left = __byte_perm(pixels[0], pixels[1], choice), right = __byte_perm(pixels[2], pixels[3], choice);
      const bool is_short = word * 4 + 2 >= kLinePixels;
      line[2 * pair][word] = is_short ? left : __byte_perm(left, right, 0x5410);
      line[2 * pair + 1][word] = __byte_perm(left, is_short ? left : right, 0x7632);
    }
  }
}

/// Four bytes from `first` on. Those past the line meet weights of 0.
OCTAVO_DEVICE u32 window_of(const u32 (&words)[kLineWords], int first) {
  if (first % 4 == 0) return words[first / 4];
  return __byte_perm(words[first / 4], words[least(first / 4 + 1, kLineWords - 1)], 0x3210 + 0x1111 * (first % 4));
}

OCTAVO_KERNEL(Tile::kThreads, Tile::kBlocks) {
  let_next_kernel_start();
  const int height = Layer::output_height(a).value, width = Layer::output_width(a).value;
  u32 item = block_in_order(a) * Tile::kThreads + threadIdx.x;
  const auto take = [&](u32 count) {
    const u32 remainder = item % count;
    item /= count;
    return static_cast<int>(remainder);
  };
  const int channel = take(kQuads) * 4, first_x = take(ceil_div(width, 4)) * 4,
            first_y = take(ceil_div(height, kDown)) * kDown;
  const int image = static_cast<int>(item), first_row = (image * height + first_y) * width + first_x;

  Piece<16> weights[Layer::kTapsY * kTapWords], start = {};
#pragma unroll
  for (int i = 0; i < Layer::kTapsY * kTapWords; ++i)
    weights[i] = static_cast<const Piece<16>*>(Layer::weights(a))[i * kQuads + channel / 4];
  if constexpr (Layer::kHasZeroPoint) start = *reinterpret_cast<const Piece<16>*>(Layer::corrections(a) + channel);
  float constants[most(4 * Layer::kConstants, 1)];
#pragma unroll
  for (int i = 0; i < 4 * Layer::kConstants; ++i)
    constants[i] = Layer::constant(a, i % Layer::kConstants, existing_filter(channel + i / Layer::kConstants));
  await_previous_kernel();
  if (first_row >= Layer::rows(a)) return;

  int sums[kDown][4][4];
#pragma unroll
  for (int i = 0; i < kDown * 16; ++i) sums[i / 16][i / 4 % 4][i % 4] = static_cast<int>(start.word[i % 4]);
  const int x = first_x * Layer::kStrideX - Layer::kPadX, y = first_y * Layer::kStrideY - Layer::kPadY;
  const Pixel* const corner =
      Layer::pixels(a) + (((image * Layer::height(a) + y) * Layer::width(a) + x) * Layer::kPitch + channel);
#pragma unroll
  for (int down = 0; down < kLines; ++down) {
    Line line;
    load_line(a, corner, x, y, down, line);
#pragma unroll
    for (int i = 0; i < 16 * kTapWords; ++i) {
      const int lane = i % 4, across = i / 4 % 4, word = i / 16;
      const u32 window = window_of(line[lane], across * Layer::kStrideX + word * 4);
#pragma unroll
      for (int row = 0, tap = down; row < kDown; ++row, tap -= Layer::kStrideY) {
        if (tap >= 0 && tap < Layer::kTapsY)
          add_products<kIsSigned<Pixel>>(sums[row][across][lane], window, weights[tap * kTapWords + word].word[lane]);
      }
    }
  }
#pragma unroll
  for (int i = 0; i < kDown * 4; ++i) {
    if (first_y + i / 4 < height && first_x + i % 4 < width)
      finish_lanes<4>(a, first_row + i / 4 * width + i % 4, channel, filters_from<4>(channel), sums[i / 4][i % 4],
                      constants, Layer::kConstants);
  }
}
