"""Small ONNX models with seeded weights."""

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Graph:
    """`g.Relu(x)` adds a node and returns its output's name. Arrays, lists and numbers become initializers."""

    def __init__(self, opset=17, seed=0, prefix=""):
        self.opset, self.prefix = opset, prefix
        self.rng = np.random.default_rng(seed)
        self.nodes, self.weights, self.inputs = [], [], []

    def input(self, name, shape, dtype=np.float32):
        self.inputs.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape))
        return name

    def constant(self, value):
        if isinstance(value, str):
            return value
        if not isinstance(value, (np.ndarray, np.generic)):
            value = np.array(value)
            value = value.astype(np.float32) if value.dtype == np.float64 else value
        self.weights.append(numpy_helper.from_array(np.asarray(value), f"{self.prefix}w{len(self.weights)}"))
        return self.weights[-1].name

    def __getattr__(self, op):
        if not op[0].isupper():
            raise AttributeError(op)

        def add(*inputs, outputs=1, **attributes):
            name = f"{self.prefix}{op.lower()}{len(self.nodes)}"
            names = [f"{name}_{i}" for i in range(outputs)]
            self.nodes.append(helper.make_node(op, [self.constant(x) for x in inputs], names, name, **attributes))
            return names[0] if outputs == 1 else names

        return add

    def normal(self, *shape, scale=1.0):
        return (self.rng.standard_normal(shape) * scale).astype(np.float32)

    def conv(self, x, channels, filters, size=3, stride=1, group=1, **attributes):
        taps = (size, size) if isinstance(size, int) else size
        weights = self.normal(filters, channels // group, *taps, scale=(2 * group / channels / np.prod(taps)) ** 0.5)
        attributes.setdefault("pads", [tap // 2 for tap in taps] * 2)
        bias = self.normal(filters, scale=0.2)
        return self.Conv(x, weights, bias, strides=[stride] * len(taps), group=group, **attributes)

    def silu(self, x):
        return self.Mul(x, self.Sigmoid(x))

    def graph(self, *outputs, dtypes=None):
        dtypes = dtypes or [np.float32] * len(outputs)
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), None)
            for name, dtype in zip(outputs, dtypes, strict=True)
        ]
        return helper.make_graph(self.nodes, "test", self.inputs, declared, self.weights)

    def save(self, path, *outputs, dtypes=None):
        graph = self.graph(*outputs, dtypes=dtypes)
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10), path)
        return path


def classifier(path, batch="batch", seed=0):
    """A stem, pooling, and residual blocks with and without a projection."""
    g = Graph(seed=seed)
    x = g.Relu(g.conv(g.input("x", [batch, 3, 32, 32]), 3, 24, size=7, stride=2))
    x = g.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    x = g.Relu(g.Add(g.conv(g.Relu(g.conv(x, 24, 24)), 24, 24), x))
    x = g.Relu(g.Add(g.conv(g.Relu(g.conv(x, 24, 64, stride=2)), 64, 64), g.conv(x, 24, 64, size=1, stride=2)))
    x = g.Flatten(g.GlobalAveragePool(x))
    return g.save(path, g.Gemm(x, g.normal(10, 64, scale=0.1), g.normal(10, scale=0.1), transB=1))


def detector(path):
    """SiLU, Split and Concat, upsampling, and a decoding tail, at any size."""
    g = Graph()
    images = g.input("x", ["batch", 3, "height", "width"])
    x = g.silu(g.conv(g.silu(g.conv(images, 3, 16, stride=2)), 16, 32, size=1))
    kept, worked = g.Split(x, axis=1, outputs=2)
    fine = g.Concat(kept, worked, g.Add(worked, g.silu(g.conv(worked, 16, 16))), axis=1)
    coarse = g.silu(g.conv(fine, 48, 32, stride=2))
    coarse = g.Concat(coarse, g.MaxPool(coarse, kernel_shape=[5, 5], pads=[2] * 4), axis=1)
    fine = g.Concat(g.Resize(coarse, "", [1.0, 1, 2, 2], mode="nearest"), fine, axis=1)

    batch = g.Slice(g.Shape(images), [0], [1])
    rows = g.Concat(batch, [21, -1], axis=0)
    heads = [g.Reshape(g.conv(level, channels, 21, size=1), rows) for level, channels in ((fine, 112), (coarse, 64))]
    bins, scores = g.Split(g.Concat(*heads, axis=2), [16, 5], axis=1, outputs=2)
    bins = g.Softmax(g.Transpose(g.Reshape(bins, [0, 4, 4, -1]), perm=[0, 2, 1, 3]), axis=1)
    sides = g.Reshape(g.Conv(bins, np.arange(4, dtype=np.float32).reshape(1, 4, 1, 1)), [0, 4, -1])
    anchors = g.Range(0.0, g.Cast(g.Gather(g.Shape(sides), 2), to=onnx.TensorProto.FLOAT), 1.0)
    return g.save(path, g.Concat(g.Add(sides, g.Mul(anchors, 0.01)), g.Sigmoid(scores), axis=1))


def irregular(path):
    """Channel counts, windows and groups that fit no tile."""
    g = Graph()
    x = g.LeakyRelu(g.conv(g.input("x", [2, 5, 13, 11]), 5, 7, size=(1, 5)), alpha=0.1)
    x = g.LeakyRelu(g.conv(x, 7, 130, dilations=[2, 3], pads=[1, 4, 3, 0]), alpha=0.1)
    x = g.Clip(g.conv(x, 130, 130, group=130), 0.0, 6.0)
    x = g.conv(x, 130, 24, size=2, stride=2, group=2, pads=[0, 0, 1, 1])
    x = g.conv(g.Relu(g.conv(g.conv(x, 24, 48, size=1), 48, 48, group=48)), 48, 96, size=1)
    x = g.conv(g.Relu(g.conv(x, 96, 192, group=6)), 192, 24, size=1)
    x = g.Concat(x, g.Relu(g.conv(x, 24, 9, size=1)), axis=1)
    x = g.ConvTranspose(x, g.normal(33, 6, 3, 3, scale=0.1), strides=[2, 2], pads=[1] * 4)
    return g.save(path, x, g.conv(g.Slice(x, [1], [6], [1]), 5, 1))


def mobile(path):
    """Patches, depthwise windows of several sizes, a squeeze-and-excite block, and both pixel shuffles."""
    g = Graph()
    x = g.conv(g.input("x", ["batch", 3, 36, 44]), 3, 22, size=4, stride=4, pads=[0] * 4)
    x = g.Relu(g.conv(g.conv(x, 22, 22, size=7, group=22), 22, 40, size=1))
    x = g.Relu(g.conv(x, 40, 40, size=5, stride=2, group=40))
    x = g.Mul(x, g.HardSigmoid(g.conv(g.GlobalAveragePool(x), 40, 40, size=1)))
    for mode in ("CRD", "DCR"):
        x = g.LeakyRelu(g.DepthToSpace(g.conv(x, 40, 160, size=(1, 3)), blocksize=2, mode=mode), alpha=0.1)
        x = g.Mul(x, g.normal(40, 1, 1))
    return g.save(path, g.conv(g.conv(x, 40, 40, stride=2, group=40), 40, 8, size=1))


def channels_first_attention(path):
    """Attention as YOLO11 spells it, and scores from two levels that are joined before their Sigmoid."""
    g = Graph()
    x = g.conv(g.input("x", ["batch", 8, 6, 7]), 8, 32)
    parts = g.Reshape(g.conv(x, 32, 64, size=1), [0, 2, 32, -1])
    query, key, value = g.Split(parts, [8, 8, 16], axis=2, outputs=3)
    weights = g.Softmax(g.Mul(g.MatMul(g.Transpose(query, perm=[0, 1, 3, 2]), key), 0.1))
    mixed = g.Reshape(g.MatMul(value, g.Transpose(weights, perm=[0, 1, 3, 2])), [0, 32, 6, 7])
    x = g.Add(mixed, g.conv(g.Reshape(value, [0, 32, 6, 7]), 32, 32, group=32))
    levels = [g.Reshape(g.conv(x, 32, 5, stride=stride), [0, 5, -1]) for stride in (1, 2)]
    return g.save(path, g.Sigmoid(g.Concat(*levels, axis=2)))


def pair(path, is_read_again=True):
    """Two pointwise layers with a wide tensor between them."""
    g = Graph()
    x = g.conv(g.input("x", ["batch", 24, 49, 47]), 24, 24)
    wide = g.LeakyRelu(g.conv(x, 24, 176, size=1), alpha=0.2)
    y = g.conv(g.Add(g.conv(wide, 176, 24, size=1), x), 24, 176, size=1, stride=2)
    return g.save(path, g.Add(y, g.conv(wide, 176, 176, size=1, stride=2)) if is_read_again else y)


def deep(path):
    """Sums long enough to stream weights and to be split among warps."""
    g = Graph()
    x = g.Relu(g.conv(g.input("x", ["batch", 256, 5, 7]), 256, 272))
    return g.save(path, g.conv(x, 272, 136, size=1))


def perceptron(path):
    """Matrix products over the last axis, between normalisations."""
    g = Graph(opset=20)
    x = g.input("x", ["batch", "tokens", 40])
    hidden = g.Gelu(
        g.Add(g.MatMul(g.LayerNormalization(x, g.normal(40), g.normal(40)), g.normal(40, 72, scale=0.2)), g.normal(72))
    )
    return g.save(path, g.Softmax(g.Add(x, g.MatMul(hidden, g.normal(72, 40, scale=0.1)))))


def transformer(path, width=48, heads=2):
    """Masked attention and a LayerNorm that are spelt out, and a second attention that is scaled as PyTorch does it."""
    g = Graph()
    x = g.input("x", ["batch", "tokens", width])
    mask = g.Where(g.Less(g.Unsqueeze(g.Gather(x, 0, axis=2), [1, 2]), 1.0), 0.0, -3e38)

    def linear(y):
        return g.Add(g.MatMul(y, g.normal(width, width, scale=width**-0.5)), g.normal(width, scale=0.1))

    def attend(y, scores_of):
        query, key, value = (g.Reshape(linear(y), [0, 0, heads, -1]) for _ in range(3))
        weights = g.Softmax(scores_of(g.Transpose(query, perm=[0, 2, 1, 3]), g.Transpose(key, perm=[0, 2, 3, 1])))
        mixed = g.Transpose(g.MatMul(weights, g.Transpose(value, perm=[0, 2, 1, 3])), perm=[0, 2, 1, 3])
        return g.Add(y, linear(g.Reshape(mixed, [0, 0, width])))

    x = attend(x, lambda query, key: g.Add(g.Div(g.MatMul(query, key), 5.0), mask))
    centred = g.Sub(x, g.ReduceMean(x, axes=[-1]))
    x = g.Div(centred, g.Sqrt(g.Add(g.ReduceMean(g.Pow(centred, 2.0), axes=[-1]), 1e-5)))
    return g.save(path, attend(x, lambda query, key: g.MatMul(g.Mul(query, 0.4), g.Mul(key, 0.4))))


def trunk(g):
    x = g.Relu(g.conv(g.input("x", ["batch", 8, 16, 16]), 8, 32))
    return g.Relu(g.conv(g.Relu(g.conv(x, 32, 32)), 32, 32))


def fragile(g, x, filters):
    """The second of its two layers takes small differences of large channels, which 8 bits cannot hold."""
    common, detail = g.normal(filters, 32, 1, 1, scale=50), g.normal(filters, 32, 1, 1, scale=0.2)
    eye = np.eye(filters, dtype="f").reshape(filters, filters, 1, 1)
    small = g.Conv(x, detail)
    large = g.Mul(g.Sin(g.Mul(g.ReduceMean(x, axes=[1]), 9.0)), common[:, :1, 0] + 500)
    result = g.Conv(g.Concat(g.Add(large, small), g.Mul(large, 1.7), axis=1), np.concatenate([eye, -eye / 1.7], 1))
    g.nodes[-1].name = "fragile"
    return result


def with_a_fragile_layer(path):
    g = Graph()
    x = fragile(g, trunk(g), 8)
    return g.save(path, g.conv(g.Relu(g.conv(x, 8, 32)), 32, 16))


def with_a_selection(path, selection, is_fragile=False):
    """Outputs "chosen" and, unless it is ArgMax, the rows chosen. The tensor "scores" feeds the selection."""
    g = Graph()
    x = trunk(g)
    g.inputs[0].type.tensor_type.shape.dim[0].dim_value = 1
    scores = g.Reshape(fragile(g, x, 2) if is_fragile else g.conv(x, 32, 2), [1, 2, 256])
    g.nodes.append(helper.make_node("Identity", [scores], ["scores"]))
    corners = g.Transpose(g.Reshape(g.conv(x, 32, 2), [1, 2, 256]), perm=[0, 2, 1])
    boxes = g.Concat(corners, g.Add(corners, 0.5), axis=2)
    if selection == "ArgMax":
        chosen, rows = g.ArgMax("scores", axis=1), []
    elif selection == "TopK":
        _, chosen = g.TopK("scores", [40], outputs=2)
        rows = [g.Gather(boxes, chosen, axis=1)]
    else:
        chosen = g.NonMaxSuppression(boxes, "scores", [40], [0.3], [0.0])
        rows = [g.Gather(boxes, g.Gather(chosen, 2, axis=1), axis=1)]
    g.nodes.append(helper.make_node("Identity", [chosen], ["chosen"]))
    return g.save(path, "chosen", *rows, dtypes=[np.int64] + [np.float32] * len(rows))


def normal(*shape, seed=1):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)
