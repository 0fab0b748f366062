"""The default recipe and the accuracy budget, against ONNX Runtime's FP32."""

import json

import numpy as np
import onnx
import pytest

import graphs
import octavo
from support import assert_close, cli, decibels, onnx_runtime, refusal

SAMPLES, UNSEEN = ({"x": graphs.normal(32, 8, 16, 16, seed=seed)} for seed in (1, 2))


def in_float(engine):
    return {layer["name"]: layer["reason"] for layer in engine.report["layers"] if layer["precision"] != "int8"}


def only(outputs):
    [output] = outputs.values()
    return output


def kept_decibels(engine, model, inputs=UNSEEN):
    return decibels(only(engine.run(inputs)), only(onnx_runtime(model, inputs)))


@pytest.fixture
def model(tmp_path):
    return graphs.with_a_fragile_layer(tmp_path / "m.onnx")


def test_the_budget_moves_only_the_layer_at_fault(model):
    unheld = octavo.build(model, "int8", calibration=[SAMPLES], max_error=None)
    assert unheld.report["int8_share"] == 1
    assert unheld.report["accuracy"] is None
    assert kept_decibels(unheld, model) < 6

    engine = octavo.build(model, "int8", calibration=[SAMPLES])
    assert list(in_float(engine)) == ["fragile"]
    assert "budget" in in_float(engine)["fragile"]
    assert engine.report["int8_share"] > 0.95
    assert kept_decibels(engine, model) > 25
    ours, exact = only(engine.run(SAMPLES)), only(onnx_runtime(model, SAMPLES))
    measured = np.sqrt(np.square(ours - exact).mean() / exact.var())
    assert engine.report["accuracy"]["error"] == pytest.approx(measured, rel=0.01)


@pytest.mark.parametrize("max_error", [0.012, 0.006])
@pytest.mark.filterwarnings("ignore:the accuracy budget left only")
def test_a_tighter_budget_holds(max_error, model):
    engine = octavo.build(model, "int8", calibration=[SAMPLES], max_error=max_error)
    ours, exact = only(engine.run(SAMPLES)), only(onnx_runtime(model, SAMPLES))
    assert np.sqrt(np.square(ours - exact).mean() / exact.var()) <= max_error * 1.01
    assert engine.report["int8_share"] > 0


def test_the_cache_records_the_choice(model, tmp_path):
    cache = tmp_path / "m.cache"
    first = octavo.build(model, "int8", calibration=[SAMPLES], cache=cache, keep_float="conv0", max_error=0.3)
    first.save(tmp_path / "first")
    octavo.build(model, "int8", cache=cache).save(tmp_path / "again")
    assert (tmp_path / "first").read_bytes() == (tmp_path / "again").read_bytes()
    assert list(in_float(first)) == ["conv0", "fragile"]
    assert list(in_float(octavo.build(model, "int8", cache=cache, max_error=None))) == ["conv0"]
    with pytest.raises(octavo.Error, match=r"not held to an error of 0\.001"):
        octavo.build(model, "int8", cache=cache, max_error=0.001)


def test_the_kept_samples_do_not_depend_on_their_order(model, tmp_path):
    x = graphs.normal(200, 8, 16, 16)
    for name, batches in (("a", [x]), ("b", np.split(x[::-1], 25))):
        engine = octavo.build(model, "int8", calibration=batches, cache=tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    assert engine.report["accuracy"]["samples"] == 128


def test_a_deep_retreat_is_the_first_thing_said(model, tmp_path):
    np.savez(tmp_path / "x.npz", **SAMPLES)
    command = ["convert", model, "--int8", "--load-inputs", tmp_path / "x.npz", "-o", tmp_path / "e", "--max-error"]
    lines = cli(*command, "1e-5").stdout.splitlines()
    assert lines[0].startswith("WARNING: the accuracy budget left only 0%")
    assert "--fp16" in lines[0]
    assert sum("the accuracy budget:" in line for line in lines) == 7
    assert "left only" in cli(*command, "1e-5", "--quiet").stderr
    assert "not measured" in cli(*command, "none").stdout
    for wrong in ("0", "-1", "nan", "much"):
        cli(*command, wrong, status=2)


@pytest.mark.parametrize(
    ("pattern", "names"),
    [("fragile", ["fragile"]), ("rag", ["fragile"]), ("conv?", ["conv0", "conv2", "conv4", "conv6"])],
)
def test_keep_float(pattern, names, model):
    engine = octavo.build(model, "int8", calibration=[SAMPLES], keep_float=pattern, max_error=None)
    assert in_float(engine) == dict.fromkeys(names, f"it matches keep-float '{pattern}'")
    assert (kept_decibels(engine, model) > 25) == (names == ["fragile"])


def test_a_pattern_that_matches_nothing_is_refused_before_the_data_is_read(model):
    with pytest.raises(octavo.Error, match="'head\\*' matches no"):
        octavo.build(model, "int8", calibration=(1 / 0 for _ in "x"), keep_float=["fragile", "head*"])


@pytest.mark.parametrize("transposed", [False, True])
def test_boxes_cannot_hide_scores(transposed, tmp_path):
    g = graphs.Graph()
    x = graphs.trunk(g)
    boxes, scores = g.Mul(g.Sigmoid(g.conv(x, 32, 4)), 640.0), g.Sigmoid(g.Add(graphs.fragile(g, x, 3), -1.0))
    rows = g.Reshape(g.Concat(boxes, scores, axis=1), [0, 7, -1])
    model = g.save(tmp_path / "m.onnx", g.Transpose(rows, perm=[0, 2, 1]) if transposed else rows)

    def of_scores(engine):
        both = only(engine.run(UNSEEN)), only(onnx_runtime(model, UNSEEN))
        return decibels(*(each[..., 4:] if transposed else each[:, 4:] for each in both))

    unheld, engine = (octavo.build(model, "int8", calibration=[SAMPLES], **o) for o in ({"max_error": None}, {}))
    assert kept_decibels(unheld, model) > 30
    assert of_scores(unheld) < 10
    assert of_scores(engine) > 25
    assert engine.report["int8_share"] > 0.85
    [output] = engine.report["accuracy"]["tensors"]
    assert [(part["first"], part["last"]) for part in output["parts"]] == [(0, 3), (4, 6)]


def test_a_loud_output_cannot_hide_a_quiet_one(tmp_path):
    g = graphs.Graph()
    x = graphs.trunk(g)
    model = g.save(tmp_path / "m.onnx", g.Mul(g.conv(x, 32, 8), 1e4), graphs.fragile(g, x, 3))
    assert_close(octavo.build(model, "int8", calibration=[SAMPLES]).run(UNSEEN), onnx_runtime(model, UNSEEN), 22)


def test_a_faint_feature_among_many_is_not_judged_apart(tmp_path):
    g = graphs.Graph()
    x = graphs.trunk(g)
    model = g.save(tmp_path / "m.onnx", g.Concat(g.conv(x, 32, 127), g.Mul(graphs.fragile(g, x, 1), 1e-9), axis=1))
    assert octavo.build(model, "int8", calibration=[SAMPLES]).report["int8_share"] == 1


def test_a_model_that_is_partly_quantized_already(tmp_path):
    g = graphs.Graph()
    offsets = g.DequantizeLinear(np.uint8([100, 140]).repeat(16).reshape(32, 1, 1), np.float32(0.01), np.uint8(120))
    model = g.save(tmp_path / "m.onnx", g.conv(g.Add(graphs.trunk(g), offsets), 32, 8))
    assert kept_decibels(octavo.build(model, "int8", calibration=[SAMPLES]), model) > 25


def test_rare_strong_logits_are_not_clipped(tmp_path):
    g = graphs.Graph()
    logits = g.Conv(g.input("x", ["n", 4, 100, 100]), np.eye(4, dtype="f").reshape(4, 4, 1, 1), np.full(4, -8, "f"))
    model, x = g.save(tmp_path / "m.onnx", g.Sigmoid(logits)), 0.3 * graphs.normal(64, 4, 100, 100)
    x[:, :2].flat[::1000], x[0, 2:, 0, 0] = 14, 14
    engine = octavo.build(model, "int8", calibration=[x])
    assert engine.report["int8_share"] == 1
    np.testing.assert_allclose(only(engine.run(x))[x == 14], 1 / (1 + np.exp(-6)), atol=1e-3)


def test_outlier_channels_and_masks_stay_in_int8(tmp_path):
    model, loudness = graphs.transformer(tmp_path / "m.onnx"), np.float32([1] * 45 + [100] * 3)
    proto = onnx.load(model)
    for weights in [each for each in proto.graph.initializer if each.dims == [48, 48]][:3]:
        scaled = onnx.numpy_helper.to_array(weights) / loudness[:, None]
        weights.CopyFrom(onnx.numpy_helper.from_array(scaled, weights.name))
    proto.graph.output[0].name = [node for node in proto.graph.node if node.op_type == "MatMul"][5].output[0]
    onnx.save(proto, model)
    samples, unseen = ({"x": graphs.normal(32, 12, 48, seed=seed) * loudness} for seed in (1, 2))
    engine = octavo.build(model, "int8", calibration=[samples])
    assert engine.report["int8_share"] > 0.85
    assert kept_decibels(engine, model, unseen) > 25


def test_biases_absorb_the_weights_rounding(tmp_path):
    g = graphs.Graph()
    weights, x = g.normal(256, 16), g.input("x", ["n", 256])
    weights[0] = 100
    model = g.save(tmp_path / "m.onnx", g.Add(g.MatMul(x, weights), g.normal(16)), g.Gemm(x, weights))
    inputs = {"x": np.random.default_rng(0).uniform(0.9, 1, (128, 256)).astype("f")}
    ours, exact = (
        octavo.build(model, "int8", calibration=[inputs], max_error=None).run(inputs),
        onnx_runtime(model, inputs),
    )
    rounded = np.round(weights / 100 * 127) * 100 / 127
    uncorrected = np.abs((inputs["x"] @ (rounded - weights)).mean(0)).mean()
    for name in exact:
        assert np.abs((ours[name] - exact[name]).mean(0)).mean() < uncorrected / 20


@pytest.mark.parametrize("selection", ["TopK", "NMS", "ArgMax"])
@pytest.mark.parametrize("is_fragile", [False, True])
def test_a_selection_is_judged_by_what_feeds_it(selection, is_fragile, tmp_path):
    model = graphs.with_a_selection(tmp_path / "m.onnx", selection, is_fragile)
    engine = octavo.build(model, "int8", calibration=[SAMPLES])
    assert list(in_float(engine)) == (["fragile"] if is_fragile else [])
    assert "scores" in [tensor["name"] for tensor in engine.report["accuracy"]["tensors"]]
    if selection == "TopK":
        pairs = [
            [run({"x": x[None]})["chosen"] for run in (engine.run, lambda i: onnx_runtime(model, i))]
            for x in UNSEEN["x"]
        ]
        assert not all(np.array_equal(*pair) for pair in pairs)
        assert np.mean([np.isin(*pair).mean() for pair in pairs]) > 0.9


@pytest.fixture
def uneven(tmp_path):
    """A depthwise layer undoes channel scales that one scale per tensor cannot hold."""
    g = graphs.Graph()
    loudness = np.float32([500] + [1] * 31).reshape(32, 1, 1)
    x = g.Conv(g.Mul(graphs.trunk(g), loudness), g.normal(32, 1, 1, 1) / loudness[:, None], group=32)
    g.nodes[-1].name = "depthwise"
    return g.save(tmp_path / "m.onnx", g.conv(x, 32, 8))


def test_exports_for_tensorrt_refuse_a_collapse(uneven, tmp_path):
    engine = octavo.build(uneven, "int8", calibration=[SAMPLES])
    assert engine.report["int8_share"] == 1
    assert kept_decibels(engine, uneven) > 25
    engine.save(saved := tmp_path / "m.engine")
    assert "at fault are 'depthwise'" in refusal("export", saved, "--tensorrt-cache", tmp_path / "t.cache")
    assert "past the limit of 0.001" in refusal(
        "export", saved, "--qdq", tmp_path / "q", "--signed", "--max-error", "1e-3"
    )
    assert not list(tmp_path.glob("[tq]*"))
    cli("export", saved, "--qdq", tmp_path / "q", "--signed")
    cli("export", saved, "--tensorrt-cache", tmp_path / "t.cache", "--max-error", "none")
    assert kept_decibels(octavo.build(uneven, "int8", cache=tmp_path / "t.cache"), uneven) < 6


def test_a_reused_tensorrt_cache_is_checked_on_the_data(uneven, tmp_path):
    cache, reuse = tmp_path / "t.cache", {"calibration": [SAMPLES], "cache_use": "reuse"}
    octavo.build(uneven, "int8", calibration=[SAMPLES]).export_tensorrt_cache(cache, max_error=None)
    theirs = cache.read_bytes()
    passed = octavo.build(uneven, "int8", cache=cache, keep_float="depthwise", **reuse)
    assert passed.report["method"].startswith("TRT-")
    assert not passed.report["unchecked"]
    assert cache.read_bytes() == theirs

    with pytest.warns(match="calibrating afresh: TensorRT's cache"):
        assert kept_decibels(octavo.build(uneven, "int8", cache=cache, **reuse), uneven) > 25
    assert json.loads(cache.read_text())["samples"] == 32
    assert (tmp_path / "t.cache.old").read_bytes() == theirs
