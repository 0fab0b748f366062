"""Operators at sizes and with settings that ONNX's small node tests leave out, on both devices."""

import numpy as np
import pytest

import graphs
import octavo
from graphs import normal
from support import DEVICES, assert_close, onnx_runtime, run_on

F, I64 = np.float32, np.int64


def indices(limit, *shape):
    return np.random.default_rng(2).integers(-limit, limit, shape)


def boxes(*shape, size=40):
    corners = np.random.default_rng(3).random((*shape, 2), F) * size
    return np.concatenate([corners, corners + np.abs(normal(*shape, 2)) * size / 4], -1)


def recurrent(op, gates, **attributes):
    def make(g, x, lengths):
        weights = [g.normal(2, gates * 12, size, scale=0.3) for size in (5, 12)]
        bias = g.normal(2, gates * 24, scale=0.3)
        settings = {"hidden_size": 12, "direction": "bidirectional", "outputs": 2}
        return getattr(g, op)(x, *weights, bias, lengths, g.normal(2, 3, 12), **settings, **attributes)

    return [normal(9, 3, 5), np.int32([9, 2, 6])], [F, F], make


# Inputs, output types, and the graph.
CASES = {
    "top k of many": ([normal(2, 3000).round(1)], [F, I64], lambda g, x: g.TopK(x, [300], outputs=2)),
    "full sort": ([indices(50, 700, 2)], [I64, I64], lambda g, x: g.TopK(x, [700], axis=0, largest=0, outputs=2)),
    "non-zero": ([normal(7, 50, 9) > 1], [I64], lambda g, x: [g.NonZero(x)]),
    "nothing non-zero": ([np.zeros((3, 4), F)], [F], lambda g, x: [g.GatherND(x, g.Transpose(g.NonZero(x)))]),
    "suppression": (
        [boxes(2, 700), normal(2, 3, 700)],
        [I64],
        lambda g, *x: [g.NonMaxSuppression(*x, [400], [0.6], [-1.0])],
    ),
    "unique": ([indices(40, 600)], [I64] * 4, lambda g, x: g.Unique(x, sorted=0, outputs=4)),
    "running sum": ([normal(20, 9, 30)], [F], lambda g, x: [g.CumSum(x, 1, exclusive=1, reverse=1)]),
    "scatter": ([normal(9, 40), indices(40, 9, 90), normal(9, 90)], [F], lambda g, *x: [g.ScatterElements(*x, axis=1)]),
    "scatter add": (
        [normal(30, 70), indices(30, 200, 1), normal(200, 70)],
        [F],
        lambda g, *x: [g.ScatterND(*x, reduction="add")],
    ),
    "products": (
        [normal(2, 1, 200, 130), normal(3, 70, 130)],
        [F],
        lambda g, a, b: [g.MatMul(a, g.Transpose(b, perm=[0, 2, 1]))],
    ),
    "einsum": (
        [normal(3, 6, 5, 7), normal(7, 3, 4), normal(4, 5)],
        [F],
        lambda g, *x: [g.Einsum(*x, equation="b...ij,jbk,ki->...kb")],
    ),
    "large windows": (
        [normal(2, 4, 128, 160)],
        [F] * 3,
        lambda g, x: [
            g.GlobalAveragePool(x),
            g.ReduceMax(x),
            g.InstanceNormalization(g.Reshape(x, [2, 2, -1]), g.normal(2), g.normal(2)),
        ],
    ),
    "wide pool": (
        [normal(1, 5, 20, 17)],
        [F],
        lambda g, x: [g.MaxPool(x, kernel_shape=[9, 7], strides=[2, 3], pads=[5, 3, 3, 3])],
    ),
    "long rows": ([normal(3, 1500)], [F], lambda g, x: [g.LogSoftmax(g.LpNormalization(x))]),
    "volume": ([normal(2, 6, 5, 7, 8)], [F], lambda g, x: [g.conv(x, 6, 8, size=(3, 2, 3), stride=2, group=2)]),
    "transposed": (
        [normal(2, 8, 5, 6)],
        [F],
        lambda g, x: [
            g.ConvTranspose(
                x,
                g.normal(8, 3, 4, 3),
                group=2,
                strides=[3, 2],
                dilations=[1, 2],
                pads=[1, 0, 2, 3],
                output_padding=[2, 1],
            )
        ],
    ),
    "grid": (
        [normal(2, 5, 7, 6), normal(2, 9, 8, 2)],
        [F] * 9,
        lambda g, *x: [
            g.GridSample(*x, mode=mode, padding_mode=padding)
            for mode in ("nearest", "bilinear", "bicubic")
            for padding in ("zeros", "border", "reflection")
        ],
    ),
    "regions": (
        [normal(2, 5, 20, 24), boxes(7), np.arange(7) % 2],
        [F],
        lambda g, *x: [g.RoiAlign(*x, output_height=3, output_width=2, spatial_scale=0.5)],
    ),
    "long transform": ([normal(2, 1500, 1)], [F], lambda g, x: [g.DFT(x, onesided=1)]),
    "sequence": (
        [normal(4, 7)],
        [F],
        lambda g, x: [
            g.ConcatFromSequence(
                g.SequenceInsert(g.SequenceErase(g.SplitToSequence(x, keepdims=0), 1), g.normal(7), 0),
                axis=1,
                new_axis=1,
            )
        ],
    ),
    "wide types": (
        [np.int64([2**53 + 1, -(2**62)]), np.float64([1 + 1e-12, 3])],
        [I64, np.float64, np.float16],
        lambda g, a, b: [g.Add(a, 2), g.Sub(b, np.float64(1)), g.Cast(b, to=10)],
    ),
    "lstm": recurrent("LSTM", 4, clip=2.0),
    "gru": recurrent("GRU", 3, linear_before_reset=1),
    "rnn": recurrent("RNN", 1, activations=["LeakyRelu", "Tanh"], activation_alpha=[0.2]),
}


TAKE_EMPTY_INPUTS = [
    "non-zero",
    "nothing non-zero",
    "suppression",
    "unique",
    "running sum",
    "scatter",
    "products",
    "long rows",
    "wide types",
]


def save(path, arrays, dtypes, make, dynamic=False):
    g = graphs.Graph()
    inputs = {f"x{i}": array for i, array in enumerate(arrays)}
    names = [g.input(name, [None] * x.ndim if dynamic else x.shape, x.dtype) for name, x in inputs.items()]
    return g.save(path, *make(g, *names), dtypes=dtypes), inputs


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", CASES)
def test_matches_onnx_runtime(name, device, tmp_path):
    model, inputs = save(tmp_path / "m.onnx", *CASES[name])
    actual, expected = run_on(device, model, inputs), onnx_runtime(model, inputs)
    assert_close(actual, expected, 70 if name == "long transform" else 100)
    for output in expected:
        assert expected[output].dtype.kind == "f" or np.array_equal(actual[output], expected[output])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("index", [5, -6, 2**32 + 1])
@pytest.mark.parametrize("op", ["Gather", "GatherElements", "ScatterElements"])
def test_an_index_out_of_range_is_an_error(op, index, device, tmp_path):
    arrays = [normal(5), np.int64([0, index]), normal(2)][: 3 if op.startswith("Scatter") else 2]
    model, inputs = save(tmp_path / "m.onnx", arrays, [F], lambda g, *x: [g.Relu(getattr(g, op)(*x))])
    with pytest.raises(octavo.Error, match=f"node '{op.lower()}0'.*out of range"):
        run_on(device, model, inputs)


@pytest.mark.parametrize("name", CASES)
def test_one_engine_serves_other_sizes(name, tmp_path):
    """Axes of one size are cut alike, down to one element or none."""
    model, whole = save(tmp_path / "m.onnx", *CASES[name], dynamic=True)
    engine, rng, compared = octavo.build(model, device="cpu"), np.random.default_rng(0), 0
    sizes = sorted({size for x in whole.values() for size in x.shape})
    for chance in [0, *[0.4] * 40]:
        cut = {size: rng.choice([0, 1, rng.integers(size) + 1]) if rng.random() < chance else size for size in sizes}
        inputs = {key: x[tuple(slice(cut[size]) for size in x.shape)].copy() for key, x in whole.items()}
        is_empty = any(x.size == 0 for x in inputs.values())
        if is_empty and name not in TAKE_EMPTY_INPUTS:
            continue
        try:
            expected = onnx_runtime(model, inputs)
        except Exception:  # ONNX Runtime has a class for each kind of refusal
            continue
        assert_close(engine.run(inputs), expected, 65)
        compared += 1
    assert compared > 1
