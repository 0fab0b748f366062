"""TensorRT's calibration caches, in and out, and the Q/DQ exports."""

import struct

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import graphs
import octavo
from support import assert_close, cli, onnx_runtime, refusal

INPUTS = {"x": graphs.normal(8, 3, 32, 32)}


def bits(scale):
    return struct.pack(">f", scale).hex()


def write_cache(path, scales):
    path.write_text("TRT-8601-MinMaxCalibration\n" + "".join(f"{name}: {bits(s)}\n" for name, s in scales.items()))
    return path


def scales_of_every_tensor(path, inputs):
    model = onnx.load(path)
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for node in model.graph.node for name in node.output)
    onnx.save(model, probed := path.with_suffix(".probed.onnx"))
    return {name: np.abs(values).max() / 127 for name, values in (inputs | onnx_runtime(probed, inputs)).items()}


@pytest.fixture
def model(tmp_path):
    return graphs.classifier(tmp_path / "m.onnx")


@pytest.mark.parametrize("header", ["TRT-100300-EntropyCalibration2", "1"])
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_odd_names_and_scales_are_read_to_the_bit(header, encoding, newline, tmp_path):
    lines = {"(Unnamed Layer* 3) [Conv]": "3c010204", "input:0": "0", "onnx::Conv_1": "7f800000", "a: b": "3F800001"}
    (tmp_path / "c").write_text("\n".join([header, *map(": ".join, lines.items())]), encoding, newline=newline)
    cache = octavo.read_cache(tmp_path / "c")
    assert cache.method == header
    assert {name: bits(s) for name, s in cache.scales.items()} == {
        name: text.lower().zfill(8) for name, text in lines.items()
    }


def test_real_caches(shared_data):
    paths = list((shared_data / "tensorrt-caches").glob("*.cache"))
    assert len(paths) == 10
    for path in paths:
        lines = (line.rpartition(": ") for line in path.read_text().splitlines()[1:])
        expected = {name: text.zfill(8) for name, _, text in lines}
        assert {name: bits(scale) for name, scale in octavo.read_cache(path).scales.items()} == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("TRT-8601-MinMaxCalibration\nx: 3c010204\ny: 3c0", "c, line 3: it is cut short"),
        ("TRT-8601-MinMaxCalibration\nx: 3c010204\ninput:0", "c, line 3: it is cut short"),
        ("TRT-8601-MinMaxCalibration\n", "no scales"),
        ("TRT-8601-MinMaxCalibration\nx: 3c010204\nother: 3c010204\n", "names only 1 of the 8 tensors"),
    ],
)
def test_bad_caches(text, message, model, tmp_path):
    (tmp_path / "c").write_text(text)
    assert message in refusal("convert", model, "--int8", "--calibration-cache", "c", "-o", "e", cwd=tmp_path)


def test_a_build_from_the_cache_alone_uses_its_scales_and_is_marked(model, tmp_path):
    scales = scales_of_every_tensor(model, INPUTS)
    known = {name: scale for name, scale in scales.items() if not name.startswith(("flatten", "relu1_"))}
    write_cache(tmp_path / "c", known | {"ONNXTRT_Shuffle": 1.0})
    summary = cli("convert", model, "--int8", "--calibration-cache", "c", "-o", "e", cwd=tmp_path).stdout
    assert "UNCHECKED" in summary
    assert "scales for 8 of the 8 tensors" in summary
    assert "scales for 8 of the 8 tensors" in cli("inspect", "c", model, cwd=tmp_path).stdout
    engine = octavo.load(tmp_path / "e")
    assert (engine.report["unchecked"], engine.report["int8_share"]) == (True, 1)
    assert_close(engine.run(INPUTS), onnx_runtime(model, INPUTS), 28)
    engine.export_tensorrt_cache(tmp_path / "again")
    assert octavo.read_cache(tmp_path / "again").scales["relu4_0"] == scales["relu4_0"]


@pytest.mark.parametrize("scale", [0.0, np.inf])
def test_a_useless_scale_leaves_its_reader_in_float(scale, model, tmp_path):
    cache = write_cache(tmp_path / "c", scales_of_every_tensor(model, INPUTS) | {"relu4_0": scale})
    engine = octavo.build(model, "int8", cache=cache)
    assert [layer["name"] for layer in engine.report["layers"] if "'relu4_0'" in layer.get("reason", "")] == ["conv5"]
    assert_close(engine.run(INPUTS), onnx_runtime(model, INPUTS), 28)


def test_data_wins_over_a_tensorrt_cache_which_is_kept(model, tmp_path):
    before = write_cache(tmp_path / "c", {"x": 1.0}).read_text()
    assert octavo.build(model, "int8", calibration=[INPUTS], cache=tmp_path / "c").report["samples"] == 8
    assert (tmp_path / "c.old").read_text() == before
    assert octavo.inspect(tmp_path / "c", model)["match"] == {"graph": True, "weights": True}
    assert "the weights differ" in cli("inspect", graphs.classifier(tmp_path / "b.onnx", seed=1), tmp_path / "c").stdout


@pytest.mark.parametrize("make", [graphs.classifier, graphs.detector])
def test_exports(make, tmp_path):
    model = make(tmp_path / "m.onnx")
    expected, scales = onnx_runtime(model, INPUTS), scales_of_every_tensor(model, INPUTS)
    octavo.build(model, "int8", calibration=[INPUTS], cache=tmp_path / "ours").save(tmp_path / "e")
    cli("export", "e", "--qdq", "q.onnx", "--signed", "--tensorrt-cache", "theirs", cwd=tmp_path)

    for cache in ("ours", "theirs"):
        exported = octavo.read_cache(tmp_path / cache).scales
        assert exported["x"] == pytest.approx(scales["x"])
        assert all(scale >= 0.999 * scales[name] for name, scale in exported.items())
    assert_close(octavo.build(model, "int8", cache=tmp_path / "theirs").run(INPUTS), expected, 25)

    signed = onnx.load(tmp_path / "q.onnx").graph
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in signed.initializer}
    zero_points = [constants[node.input[2]] for node in signed.node if node.op_type.endswith("uantizeLinear")]
    assert {(str(zero.dtype), zero.any()) for zero in zero_points} == {("int8", False)}
    assert_close(onnx_runtime(tmp_path / "q.onnx", INPUTS), expected, 25)
    assert "choose another name" in refusal("export", "e", "--qdq", "e", cwd=tmp_path)
