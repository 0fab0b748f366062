"""ONNX files as they occur: external weights, old opsets, functions, disorder and faults."""

import numpy as np
import onnx
import pytest

import graphs
import octavo
from support import assert_close, onnx_runtime

INPUTS = {"x": graphs.normal(2, 3, 32, 32)}


@pytest.fixture
def external(tmp_path):
    (tmp_path / "model").mkdir()
    path = graphs.classifier(tmp_path / "model" / "m.onnx")
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="m.data")
    return path


def test_external_weights_end_up_in_the_engine(external, tmp_path):
    expected = onnx_runtime(external, INPUTS)
    octavo.build(external).save(tmp_path / "e")
    external.with_suffix(".data").unlink()
    assert_close(octavo.load(tmp_path / "e").run(INPUTS), expected, 100)
    with pytest.raises(octavo.Error, match=r"m\.data is missing"):
        octavo.build(external)


def test_cut_external_weights(external):
    data = external.with_suffix(".data")
    data.write_bytes(data.read_bytes()[:-4])
    with pytest.raises(octavo.Error, match=r"m\.data is cut short"):
        octavo.build(external)


@pytest.mark.parametrize("location", ["../elsewhere.data", "link.data", "absolute"])
def test_weights_outside_the_folder_are_refused(location, external, tmp_path):
    elsewhere = external.with_suffix(".data").rename(tmp_path / "elsewhere.data")
    (external.parent / "link.data").symlink_to(elsewhere)
    model = onnx.load(external, load_external_data=False)
    for tensor in model.graph.initializer:
        for entry in tensor.external_data:
            if entry.key == "location":
                entry.value = str(elsewhere) if location == "absolute" else location
    external.write_bytes(model.SerializeToString())
    with pytest.raises(octavo.Error, match="outside the model's folder"):
        octavo.build(external)


def test_an_old_opset(tmp_path):
    g = graphs.Graph(opset=9)
    x = g.Upsample(g.Clip(g.conv(g.input("x", [2, 3, 32, 32]), 3, 8), min=0.0, max=1.5), [1.0, 1, 2, 2], mode="linear")
    model = g.save(tmp_path / "m.onnx", g.Softmax(g.Slice(x, starts=[1], ends=[5], axes=[2]), axis=2))
    assert_close(octavo.build(model).run(INPUTS), onnx_runtime(model, INPUTS), 100)


def test_local_functions_and_nodes_out_of_order(tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 18, "local": 1]>
        main (float[2,3,32,32] x) => (float[2,3,32,32] y) { y = local.Twice(t) t = Mish(x) }
        <domain: "local", opset_import: ["": 18]>
        Twice (a) => (b) { b = Add(a, a) }
    """)
    onnx.save(model, tmp_path / "m.onnx")
    x = INPUTS["x"]
    assert_close(octavo.build(tmp_path / "m.onnx").run(x), {"y": 2 * x * np.tanh(np.log1p(np.exp(x)))}, 100)


def test_functions_whose_definition_depends_on_types(tmp_path):
    g = graphs.Graph(opset=23)
    x = g.RMSNormalization(g.input("x", [2, 3, 32, 32]), g.normal(32))
    model = g.save(tmp_path / "m.onnx", g.Gelu(g.Gelu(g.Attention(x, x, x)), approximate="tanh"))
    assert_close(octavo.build(model, device="cpu").run(INPUTS), onnx_runtime(model, INPUTS), 100)


def test_outputs_that_are_inputs_constants_or_read_again(tmp_path):
    g = graphs.Graph()
    x = g.input("x", ["batch", 3, 32, 32])
    y = g.conv(x, 3, 8)
    model = g.save(
        tmp_path / "m.onnx",
        g.Identity(x),
        g.Abs([-1.0, 2.0]),
        y,
        g.Identity(y),
        g.conv(y, 8, 8),
        g.Concat(y, y, axis=0),
    )
    assert_close(octavo.build(model).run(INPUTS), onnx_runtime(model, INPUTS), 100)
    assert_close(octavo.build(model, "int8", calibration=[INPUTS]).run(INPUTS), onnx_runtime(model, INPUTS), 30)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda g, x: g.Conv(x, g.normal(8, 3, 1, 1), g.normal(4)),
            r"'conv0' \(Conv\): its bias has shape \[4\] for 8 filters",
        ),
        (lambda g, x: g.Conv(x, g.normal(8, 5, 1, 1)), "do not fit an input"),
        (lambda g, x: g.Conv(x, g.normal(8, 3, 1, 1), strides=[0, 1]), "its strides are"),
        (lambda g, x: g.Add(x, g.normal(5)), "do not broadcast"),
        (lambda g, x: g.Gather(x, [7], axis=1), "index 7 is outside"),
        (lambda g, x: g.Relu("nothing"), "reads 'nothing'"),
        (lambda g, x: g.Relu("relu0_0"), "cycle"),
        (lambda g, x: g.Relu(x, x), r"'relu0' \(Relu\) is invalid"),
        (lambda g, x: g.Expand(x, [1 << 20, 1, 3, 32, 32]), "past the limit"),
    ],
)
def test_faulty_graphs(make, message, tmp_path):
    g = graphs.Graph()
    with pytest.raises(octavo.Error, match=message):
        octavo.build(g.save(tmp_path / "m.onnx", make(g, g.input("x", ["batch", 3, 32, 32]))))
