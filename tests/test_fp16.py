"""What FP16 engines keep in FP32, and models that are float16 themselves."""

import numpy as np
import pytest

import graphs
import octavo
from graphs import normal
from support import DEVICES, assert_close, decibels, onnx_runtime, run_on

INPUTS = {"x": normal(2, 16, 6, 6)}


def scaled_in_the_middle(path, gain):
    g = graphs.Graph()
    x = g.Mul(g.conv(g.Relu(g.conv(g.input("x", [2, 16, 6, 6]), 16, 16)), 16, 16), gain)
    return g.save(path, g.conv(g.Mul(g.Conv(x, g.normal(16, 16, 1, 1)), 1 / gain), 16, 8))


def test_an_overflow_is_an_error_that_names_the_layer(tmp_path):
    with pytest.raises(octavo.Error, match=r"node 'conv2'.*past the range of FP16"):
        run_on("cuda", scaled_in_the_middle(tmp_path / "m.onnx", 1e5), INPUTS, "fp16")


@pytest.mark.parametrize("gain", [1e5, 1e-7])
def test_data_keeps_what_does_not_fit_in_fp32(gain, tmp_path):
    model = scaled_in_the_middle(tmp_path / "m.onnx", gain)
    assert_close(run_on("cuda", model, INPUTS, "fp16", calibration=[INPUTS]), onnx_runtime(model, INPUTS), 55)
    layers = octavo.load(model.with_suffix(".engine"), "cpu").report["layers"]
    assert [layer["precision"] for layer in layers] == ["fp16", "fp16", "fp32", "fp16"]
    assert "range of FP16" in layers[2]["reason"]


def test_outputs_and_decoding_see_fp32(tmp_path):
    g = graphs.Graph()
    x = g.Add(g.conv(g.input("x", [2, 16, 6, 6]), 16, 16), 3000.0)
    model = g.save(tmp_path / "m.onnx", g.Sub(x, 3000.0), g.conv(x, 16, 16))
    assert_close(run_on("cuda", model, INPUTS, "fp16"), onnx_runtime(model, INPUTS), 55)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("precision", "least"), [("fp32", 60), ("fp16", 55), ("int8", 30)])
def test_a_float16_model(precision, least, device, tmp_path):
    g = graphs.Graph()
    x = g.Relu(g.Conv(g.input("x", [2, 16, 6, 6], np.float16), g.normal(24, 16, 3, 3, scale=0.1).astype(np.float16)))
    x = g.Cast(g.Sqrt(g.Cast(g.Add(x, np.float16(1)), to=1)), to=10)
    model = g.save(tmp_path / "m.onnx", g.Conv(x, g.normal(8, 24, 1, 1).astype(np.float16)), dtypes=[np.float16])
    inputs = {"x": INPUTS["x"].astype(np.float16)}
    options = {"calibration": [inputs]} if precision == "int8" else {}
    assert_close(run_on(device, model, inputs, precision, **options), onnx_runtime(model, inputs), least)


@pytest.mark.parametrize(
    ("queries", "keys", "depth", "width"), [(1, 300, 128, 128), (100, 17, 8, 40), (37, 129, 80, 64)]
)
def test_attention_with_shared_keys_and_a_query_that_sees_none(queries, keys, depth, width, tmp_path):
    g = graphs.Graph()
    shapes = {
        "q": (2, 3, queries, depth),
        "k": (2, 1, depth, keys),
        "v": (2, 1, keys, width),
        "mask": (2, 1, queries, keys),
    }
    q, k, v, mask = (g.input(name, shape) for name, shape in shapes.items())
    weights = g.Softmax(g.Add(g.Mul(g.MatMul(q, k), depth**-0.5), mask))
    model = g.save(tmp_path / "m.onnx", g.MatMul(g.Where(g.IsNaN(weights), 0.0, weights), v))
    inputs = {name: normal(*shape, seed=seed) for seed, (name, shape) in enumerate(shapes.items())}
    inputs["mask"][0, 0, 0] = inputs["mask"][1, ..., : keys - 3] = -np.inf
    actual, expected = run_on("cuda", model, inputs, "fp16"), onnx_runtime(model, inputs)
    assert 55 < decibels(*actual.values(), *expected.values()) < 90
