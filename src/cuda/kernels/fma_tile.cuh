// What the FP32 kernels share: a thread multiplies a few rows by four columns, from a stage in shared memory.
#pragma once

constexpr int kDepth = 16;
constexpr int kThreadsAcross = Tile::kColumns / 4, kThreadRows = Tile::kRows * kThreadsAcross / Tile::kThreads;

using Four = Lanes<float, 4>;

struct Stage {
  alignas(16) float pixels[kDepth][Tile::kRows + 4];
  alignas(16) float weights[kDepth][Tile::kColumns + 4];
};

OCTAVO_DEVICE void multiply_stage(const Stage& stage, int row, int column, float (&sums)[kThreadRows][4]) {
#pragma unroll
  for (int k = 0; k < kDepth; ++k) {
    Lanes<float, kThreadRows> pixels;
    Four weights;
    pixels.load<kThreadRows>(&stage.pixels[k][row], 1, kThreadRows);
    weights.load<4>(&stage.weights[k][column], 1, 4);
#pragma unroll
    for (int i = 0; i < kThreadRows * 4; ++i)
      sums[i / 4][i % 4] = scalar::fma(pixels[i / 4], weights[i % 4], sums[i / 4][i % 4]);
  }
}
