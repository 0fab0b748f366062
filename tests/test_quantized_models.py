"""Models that ONNX Runtime's quantizer wrote run on the INT8 kernels, with no calibration."""

import numpy as np
import pytest
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

import graphs
import octavo
from graphs import normal
from support import DEVICES, assert_close, onnx_runtime, run_on


def static(model, result, inputs, **options):
    class Reader(quantization.CalibrationDataReader):
        batches = iter([inputs])

        def get_next(self):
            return next(self.batches, None)

    quantization.quantize_static(model, result, Reader(), **options)


def dynamic(model, result, inputs, **options):
    quantization.quantize_dynamic(model, result, **options)


# Seven bits, since its own kernels saturate on some processors.
UNSIGNED = {"activation_type": QuantType.QUInt8, "reduce_range": True}
FORMS = {
    "q/dq": (static, {"per_channel": True}),
    "weights with zero points": (static, UNSIGNED | {"weight_type": QuantType.QUInt8}),
    "operators": (static, UNSIGNED | {"quant_format": QuantFormat.QOperator, "per_channel": True}),
    "dynamic": (dynamic, {"weight_type": QuantType.QUInt8}),
}
NETWORKS = {graphs.classifier: (2, 3, 32, 32), graphs.detector: (1, 3, 20, 28), graphs.perceptron: (2, 9, 40)}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("make", NETWORKS)
def test_matches_onnx_runtime(make, form, device, tmp_path):
    (quantize, options), model, inputs = FORMS[form], tmp_path / "q.onnx", {"x": normal(*NETWORKS[make])}
    quantize(make(tmp_path / "m.onnx"), model, inputs, **options)
    assert_close(run_on(device, model, inputs), onnx_runtime(model, inputs), 45)
    engine = octavo.build(model, device="cpu")
    engine.run(inputs)
    assert engine.report["int8_share"] > 0.99


def test_a_dynamically_quantized_lstm(tmp_path):
    g, inputs = graphs.Graph(), {"x": normal(7, 2, 24)}
    weights = [g.normal(1, 64, size, scale=0.2) for size in (24, 16)]
    model = g.save(tmp_path / "m.onnx", g.LSTM(g.input("x", [7, 2, 24]), *weights, hidden_size=16))
    dynamic(model, tmp_path / "q.onnx", inputs, per_channel=True)
    assert_close(octavo.build(tmp_path / "q.onnx").run(inputs), onnx_runtime(model, inputs), 35)


@pytest.mark.parametrize("device", DEVICES)
def test_pairs_as_training_and_nncf_write_them(device, tmp_path):
    """Float weights with Q/DQ and a Transpose after them, and a scale per channel before a depthwise layer."""
    g, inputs = graphs.Graph(), {"x": normal(2, 24, 5, 20)}

    def rounded(x, count, step, axis):
        scales, zeros = step * (1 + g.rng.random(count, np.float32)), np.zeros(count, np.int8)
        return g.DequantizeLinear(g.QuantizeLinear(x, scales, zeros, axis=axis), scales, zeros, axis=axis)

    x = g.Conv(
        rounded(g.input("x", [2, 24, 5, 20]), 24, 0.03, 1), rounded(g.normal(24, 1, 3, 3), 24, 0.02, 0), group=24
    )
    model = g.save(
        tmp_path / "m.onnx", g.MatMul(rounded(x, 1, 0.1, 1), g.Transpose(rounded(g.normal(10, 18), 10, 0.02, 0)))
    )
    assert_close(run_on(device, model, inputs), onnx_runtime(model, inputs), 50)
    assert octavo.build(model, device="cpu").report["int8_share"] == 1
