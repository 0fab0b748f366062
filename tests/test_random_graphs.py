"""Seeded random graphs try fusion and layout in combinations that nobody wrote down."""

import os

import numpy as np
import pytest

import graphs
import octavo
from support import GPU_ENV, HAS_GPU, assert_close, call, onnx_runtime

SEEDS = int(os.environ.get("OCTAVO_TEST_SEEDS", "120"))


class Grower:
    """Each `grow_` method adds nodes that read a tensor [batch, c, h, w], and returns a name and (c, h, w)."""

    def __init__(self, seed):
        self.g = graphs.Graph(opset=18, seed=seed)
        self.shape = (self.pick(1, 3, 16, 20), self.pick(1, 6, 9), self.pick(1, 8, 17))
        declared = self.pick(self.shape, (self.shape[0], "height", "width"))
        self.tensors = [(self.g.input("x", ["batch", *declared]), self.shape)]

    def pick(self, *options):
        return options[self.g.rng.integers(len(options))]

    def grow(self):
        name, shape = self.pick(*self.tensors[-3:])
        rule = self.pick("grow_conv", "grow_conv", *sorted(name for name in dir(self) if name.startswith("grow_")))
        self.tensors.append(getattr(self, rule)(name, *shape))

    def grow_conv(self, x, c, h, w):
        filters, size, stride = self.pick(1, 5, 16, 32, c), self.pick(1, 3), self.pick(1, 1, 2)
        group = self.pick(1, int(np.gcd(c, filters)))
        return self.g.conv(x, c, filters, size, stride, group), (filters, -(-h // stride), -(-w // stride))

    def grow_activation(self, x, *shape):
        return self.pick(self.g.Relu, self.g.silu, self.g.HardSwish, self.g.Tanh, self.g.Neg)(x), shape

    def grow_binary(self, x, *shape):
        fitting = [name for name, other in self.tensors if all(b in (a, 1) for a, b in zip(shape, other, strict=True))]
        other = self.pick(*fitting, self.g.normal(shape[0], 1, 1))
        return self.pick(self.g.Add, self.g.Add, self.g.Mul, self.g.Max)(*self.pick((x, other), (other, x))), shape

    def grow_concat(self, x, *shape):
        axis = self.pick(0, 0, 1, 2)
        fitting = [each for each in self.tensors if (np.delete(each[1], axis) == np.delete(shape, axis)).all()]
        parts = [self.pick(*fitting), (x, shape), self.pick(*fitting)][: self.pick(2, 3)]
        joined = (*shape[:axis], sum(other[axis] for _, other in parts), *shape[axis + 1 :])
        return self.g.Concat(*(name for name, _ in parts), axis=axis + 1), joined

    def grow_slice(self, x, *shape):
        axis, step = self.pick(0, 1, 2), self.pick(1, 1, 2, -1)
        start = shape[axis] // 2
        cut = (*shape[:axis], len(range(shape[axis])[start::step]), *shape[axis + 1 :])
        return self.g.Slice(x, [start], [9999 * step], [axis + 1], [step]), cut

    def grow_transpose(self, x, *shape):
        order = self.g.rng.permutation(3).tolist()
        return self.g.Transpose(x, perm=[0, *(axis + 1 for axis in order)]), tuple(shape[axis] for axis in order)

    def grow_reshape(self, x, c, h, w):
        shape = self.pick((c, h * w, 1), (c, w, h), (c * h, 1, w), (1, c, h * w))
        return self.g.Reshape(x, [-1, *shape]), shape

    def grow_pool(self, x, *shape):
        return self.pick(self.g.MaxPool, self.g.AveragePool)(x, kernel_shape=[3, 3], pads=[1] * 4), shape

    def grow_reduce(self, x, *shape):
        axes = self.pick([1], [2, 3], [3], [1, 2])
        reduced = tuple(1 if axis + 1 in axes else size for axis, size in enumerate(shape))
        return self.pick(self.g.ReduceMean, self.g.ReduceMax)(x, axes), reduced

    def grow_softmax(self, x, *shape):
        return self.g.Softmax(x, axis=self.pick(1, 2, 3)), shape

    def grow_resize(self, x, c, h, w):
        return self.g.Resize(x, "", [1.0, 1, 2, 1], mode=self.pick("nearest", "linear")), (c, 2 * h, w)

    def grow_matmul(self, x, c, h, w):
        return self.g.MatMul(x, self.g.normal(w, 12, scale=w**-0.5)), (c, h, 12)


def random_model(seed, path):
    grower = Grower(seed)
    for _ in range(14):
        grower.grow()
    outputs = {grower.tensors[-1][0], grower.tensors[-2][0], grower.pick(*grower.tensors[1:])[0]}
    return grower.g.save(path, *sorted(outputs)), grower.shape


@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_graph(seed, tmp_path):
    model, shape = random_model(seed, tmp_path / "m.onnx")
    fp32 = octavo.build(model, device="cpu")
    for batch in (1, 3):
        inputs = {"x": graphs.normal(batch, *shape)}
        assert_close(fp32.run(inputs), onnx_runtime(model, inputs), 80)

    int8 = octavo.build(model, "int8", calibration=[inputs], device="cpu", max_error=None)
    int8.export_onnx(tmp_path / "q.onnx")
    int8.save(tmp_path / "e")
    assert_close(int8.run(inputs), onnx_runtime(tmp_path / "q.onnx", inputs), 30)
    np.savez(tmp_path / "x.npz", **inputs)
    runtime = "cuda" if HAS_GPU or seed in range(0, 120, 6) else "portable"
    assert (
        "match the reference" in call("check_layers", tmp_path / "e", tmp_path / "x.npz", runtime, env=GPU_ENV).stdout
    )
