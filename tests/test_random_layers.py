"""Seeded layers of every geometry, since each has its own kernel. A GPU takes every seed, and its twin a few."""

import os

import numpy as np
import pytest

import graphs
import octavo
from support import GPU_ENV, HAS_GPU, assert_close, call, onnx_runtime

SEEDS = int(os.environ.get("OCTAVO_TEST_SEEDS", "120")) // 4


class Layers(graphs.Graph):
    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def activated(self, x):
        return self.pick(self.Identity, self.Relu, self.Relu, self.HardSwish, lambda x: self.Clip(x, -0.5, 3.0))(x)

    def convolution(self, x, channels):
        taps = self.pick(*[(size, size) for size in (1, 1, 2, 3, 3, 3, 4, 5, 7)], (1, 3), (5, 1), (1, 11), (9, 2))
        group = self.pick(1, 1, channels, channels, int(np.gcd(channels, self.pick(2, 4, 8))))
        filters = group * self.pick(
            *((3, 8, 16, 40, 64, 136, 256) if group == 1 else (1, 1, 1, 2) if group == channels else (4, 16, 24))
        )
        weights = self.normal(filters, channels // group, *taps, scale=(group / channels / np.prod(taps)) ** 0.5)
        dilations = self.pick([1, 1], [1, 1], [1, 1], [2, 2], [1, 3])
        reach = [(tap - 1) * dilation for tap, dilation in zip(taps, dilations, strict=True)]
        before = self.pick([each // 2 for each in reach], [each // 2 for each in reach], [0, 0], [1, 2])
        after = [max(each - pad - self.pick(0, 0, 1), 0) for each, pad in zip(reach, before, strict=True)]
        strides = self.pick([1, 1], [1, 1], [1, 1], [2, 2], [2, 1], [3, 4])
        settings = {"group": group, "strides": strides, "dilations": dilations, "pads": before + after}
        return self.Conv(x, weights, self.normal(filters, scale=0.2), **settings), filters

    def transposed(self, x, channels):
        taps, stride, filters = self.pick(1, 2, 3, 4), self.pick(1, 2, 3), self.pick(3, 16, 32)
        weights = self.normal(channels, filters, taps, taps, scale=channels**-0.5)
        return self.ConvTranspose(x, weights, strides=[stride] * 2, pads=[(taps - 1) // 2] * 4), filters

    def pool(self, x, channels):
        taps = self.pick(1, 2, 3, 5)
        settings = {"kernel_shape": [taps] * 2, "strides": [self.pick(1, 2)] * 2, "pads": [taps // 2] * 4}
        return self.pick(self.MaxPool, self.AveragePool)(x, **settings), channels

    def attention(self, x, channels):
        heads, width = self.pick(1, 3), self.pick(8, 24, 32, 64, 72, 128)
        rows = self.Transpose(self.Reshape(self.Slice(x, [0], [3], [2]), [0, channels, -1]), perm=[0, 2, 1])
        query, key, value = (
            self.Transpose(
                self.Reshape(
                    self.MatMul(rows, self.normal(channels, heads * width, scale=channels**-0.5)), [0, -1, heads, width]
                ),
                perm=order,
            )
            for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
        )
        return self.MatMul(self.Softmax(self.Mul(self.MatMul(query, key), width**-0.5)), value), heads


def random_layers(seed, path, branches):
    g = Layers(seed=seed)
    channels = g.pick(1, 3, 4, 8, 16, 20, 32, 48, 64, 96, 128, 200)
    shape = (g.pick(1, 1, 2, 5, 33 if channels <= 64 else 3), channels, g.pick(2, 7, 16, 23), g.pick(2, 8, 14, 37))
    x = g.input("x", g.pick(shape, ["batch", channels, "height", "width"]))
    x, outputs = g.pick(x, g.activated(g.conv(x, channels, channels, size=1))), []
    for _ in range(branches):
        y, filters = g.pick(*[g.convolution] * 7, g.transposed, g.pool, g.attention)(x, channels)
        y = g.activated(y)
        follower = g.pick(None, filters, 16, 64)
        if follower:
            z = g.conv(y, filters, follower, size=1)
            y = g.Add(z, y) if follower == filters else z
        outputs.append(y)
    return g.save(path, *outputs), {"x": graphs.normal(*shape)}


def check(engine, inputs, runtime, folder, **environment):
    engine.save(folder / "e")
    np.savez(folder / "x.npz", **inputs)
    flags = ("--tiles", 3 if HAS_GPU and runtime == "cuda" else 1)
    assert (
        "match the reference"
        in call("check_layers", folder / "e", folder / "x.npz", runtime, *flags, env=GPU_ENV | environment).stdout
    )


@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_layers(seed, tmp_path):
    model, inputs = random_layers(seed, tmp_path / "m.onnx", 5 if HAS_GPU else 2)
    fp32 = octavo.build(model, device="cpu")
    assert_close(fp32.run(inputs), onnx_runtime(model, inputs), 80)
    int8 = octavo.build(model, "int8", calibration=[inputs], device="cpu", max_error=None)
    check(int8, inputs, int8.hardware.split(", ")[1], tmp_path)
    if HAS_GPU or seed % 10 == 0:
        check(int8, inputs, "cuda", tmp_path, OCTAVO_CUDA_KERNELS=("sm_90", "sm_90", "sm_80", "sm_75")[seed % 4])
    if HAS_GPU:
        check(fp32 if seed % 3 == 0 else octavo.build(model, "fp16", device="cpu"), inputs, "cuda", tmp_path)


def test_a_depthwise_layer_of_one_tap(tmp_path):
    g, inputs = graphs.Graph(), {"x": graphs.normal(2, 32, 6, 9)}
    model = g.save(tmp_path / "m.onnx", g.conv(g.input("x", ["batch", 32, 6, 9]), 32, 32, size=1, group=32))
    int8 = octavo.build(model, "int8", calibration=[inputs], device="cpu")
    assert int8.report["int8_share"] == 1
    check(int8, inputs, "cuda", tmp_path)
