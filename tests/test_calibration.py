"""Feeding calibration, and the cache that results."""

import json
import re

import numpy as np
import onnx
import pytest

import graphs
import octavo
from support import assert_close, cli, onnx_runtime, refusal

SAMPLES = graphs.normal(10, 3, 32, 32)


@pytest.fixture
def model(tmp_path):
    return graphs.classifier(tmp_path / "m.onnx")


def cache_text(model, batches, **options):
    cache = model.with_suffix(".cache")
    octavo.build(model, "int8", calibration=batches, cache=cache, device="cpu", **options)
    return cache.read_text()


def test_ranges_are_those_of_onnx_runtime(model):
    tensors = json.loads(cache_text(model, [SAMPLES]))["tensors"]
    probed = onnx.load(model)
    names = [tensor["name"] for tensor in tensors if tensor["name"] != "x"]
    probed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    onnx.save(probed, model)
    values = onnx_runtime(model, {"x": SAMPLES}) | {"x": SAMPLES}
    assert len(tensors) == 8
    for tensor in tensors:
        channels = np.moveaxis(values[tensor["name"]], 1, 0).reshape(len(tensor["min"]), -1)
        np.testing.assert_allclose(tensor["min"], channels.min(1, initial=0), atol=1e-4)
        np.testing.assert_allclose(tensor["max"], channels.max(1, initial=0), atol=1e-4)


@pytest.mark.parametrize("method", ["minmax", "entropy"])
@pytest.mark.parametrize("batch", ["batch", 1, 4, 32])
def test_every_sample_counts_however_it_is_fed(batch, method, tmp_path):
    model = graphs.classifier(tmp_path / "m.onnx", batch)
    expected = cache_text(model, [SAMPLES], method=method)
    assert json.loads(expected)["samples"] == 10
    np.savez(tmp_path / "all.npz", x=SAMPLES)
    for batches in (
        SAMPLES,
        tmp_path / "all.npz",
        iter([SAMPLES[:7], SAMPLES[7:]]),
        ({"x": sample[None]} for sample in SAMPLES[::-1]),
        list(SAMPLES),
        [(SAMPLES.astype(np.float64), np.arange(10))],
        [[SAMPLES, np.arange(10)]],
    ):
        assert cache_text(model, batches, method=method) == expected


def test_max_samples_ends_an_endless_loader(model):
    assert cache_text(model, iter(lambda: {"x": SAMPLES[:3]}, None), max_samples=7).count('"samples": 7') == 1


def test_samples_of_many_sizes(tmp_path):
    model = graphs.detector(tmp_path / "d.onnx")
    batches = [graphs.normal(1, 3, side, 16, seed=side) for side in (8, 40, 12)]
    assert cache_text(model, batches) == cache_text(model, batches[::-1])
    assert json.loads(cache_text(model, batches))["input_ranges"]["x"]["shape"] == [1, 3, 40, 16]


def with_value(value):
    samples = SAMPLES.copy()
    samples[3, 1, 2, 2] = value
    return [SAMPLES, samples]


@pytest.mark.parametrize(
    ("batches", "message"),
    [
        ([], "no samples"),
        ([np.zeros_like(SAMPLES)], "all zeros"),
        (with_value(np.nan), "batch 2, sample 4: the tensor 'x' holds NaN"),
        (with_value(np.inf), "batch 2, sample 4: the tensor 'x' holds infinity"),
        ([np.full_like(SAMPLES[:1], 3e38)], "batch 1: the tensor 'relu1_0' holds (NaN|infinity)"),
        ([SAMPLES.transpose(0, 2, 3, 1)], "batch 1: .* NHWC"),
        ([{"y": SAMPLES}], "'x' is missing, and 'y' is unknown"),
        (["a.jpg"], "not an array of numbers"),
    ],
)
def test_bad_samples(batches, message, model):
    with pytest.raises(octavo.Error, match=message):
        cache_text(model, batches)
    assert not model.with_suffix(".cache").exists()


@pytest.mark.parametrize("kind", [ZeroDivisionError, KeyboardInterrupt])
def test_a_loaders_exception_passes_through(kind, model):
    def loader():
        yield SAMPLES
        raise kind

    before = cache_text(model, [SAMPLES[:2]])
    with pytest.raises(kind):
        cache_text(model, loader())
    assert model.with_suffix(".cache").read_text() == before


def test_new_data_is_used_and_the_old_cache_is_kept(model):
    texts = [cache_text(model, [SAMPLES[:count]]) for count in (1, 2, 3, 3)]
    assert [(model.parent / name).read_text() for name in ("m.cache.old", "m.cache.old2", "m.cache")] == texts[:3]
    assert len(set(texts)) == len(list(model.parent.glob("m.cache*"))) == 3


def test_a_cache_serves_only_its_model(model, tmp_path):
    cache_text(model, [SAMPLES])
    cache = model.with_suffix(".cache")
    with pytest.raises(octavo.Error, match=r"m\.cache was made with other weights"):
        octavo.build(graphs.classifier(tmp_path / "retrained.onnx", seed=5), "int8", cache=cache)
    with pytest.raises(octavo.Error, match=r"m\.cache belongs to another model"):
        octavo.build(graphs.deep(tmp_path / "other.onnx"), "int8", cache=cache)
    assert (
        octavo.build(graphs.classifier(tmp_path / "fixed.onnx", batch=5), "int8", cache=cache).report["samples"] == 10
    )


def test_a_cache_survives_an_editor_but_not_a_cut(model, tmp_path):
    text, cache = cache_text(model, [SAMPLES]), model.with_suffix(".cache")
    octavo.build(model, "int8", cache=cache).save(tmp_path / "clean")
    cache.write_text(text, encoding="utf-8-sig", newline="\r\n")
    octavo.build(model, "int8", cache=cache).save(tmp_path / "edited")
    assert (tmp_path / "clean").read_bytes() == (tmp_path / "edited").read_bytes()
    for spoilt, message in (
        ("", "empty"),
        (text[: text.index('"mean"')], "cut short.* line 14"),
        (text.replace('"version": 1', '"version": 9'), "format 9"),
    ):
        cache.write_text(spoilt)
        with pytest.raises(octavo.Error, match=message):
            octavo.build(model, "int8", cache=cache)


def test_the_decoding_tail_stays_in_float(tmp_path):
    engine = octavo.build(graphs.detector(tmp_path / "d.onnx"), "int8", calibration=[graphs.normal(4, 3, 16, 16)])
    assert [layer["reason"] for layer in engine.report["layers"] if layer["precision"] != "int8"] == [
        "it is part of the decoding tail"
    ]


def test_split_and_concat_move_bytes(tmp_path):
    g = graphs.Graph()
    left, right = g.Split(g.silu(g.conv(g.input("x", ["batch", 16, 8, 8]), 16, 32)), [16, 16], axis=1, outputs=2)
    model = g.save(tmp_path / "m.onnx", g.conv(g.Concat(left, right, g.silu(g.conv(right, 16, 16)), axis=1), 48, 16))
    engine = octavo.build(model, "int8", calibration=[graphs.normal(4, 16, 8, 8)], device="cpu")
    engine.save(tmp_path / "e")
    plan = cli("run", tmp_path / "e", "--device", "cpu", env={"OCTAVO_PRINT_PLAN": "1"}).stderr
    assert engine.report["int8_share"] == 1
    assert set(re.findall(r"(\w+) float32\[s0,", plan)) == {"x", "conv8"}


@pytest.mark.parametrize("make", [graphs.detector, graphs.mobile, graphs.channels_first_attention])
def test_int8_runs_at_each_corner_of_a_profile(make, tmp_path):
    model = make(tmp_path / "m.onnx")
    declared = octavo.build(model).inputs[0].shape
    corners = [
        [size or free for size, free in zip(declared, (batch, 0, side, side), strict=True)]
        for batch, side in ((1, 16), (2, 32), (3, 48))
    ]
    engine = octavo.build(
        model, "int8", calibration=[graphs.normal(*corners[1])], shapes={"x": corners}, max_error=None
    )
    engine.export_onnx(tmp_path / "q.onnx")
    for x in ({"x": graphs.normal(*shape)} for shape in corners):
        assert_close(engine.run(x), onnx_runtime(tmp_path / "q.onnx", x), 25)


def test_a_tensor_that_was_always_zero_is_not_given_a_scale(tmp_path):
    g = graphs.Graph()
    outputs = [g.conv(g.input(name, [1, 8, 6, 6]), 8, 8) for name in ("x", "hint")]
    model, x = g.save(tmp_path / "m.onnx", *outputs), graphs.normal(1, 8, 6, 6)
    engine = octavo.build(model, "int8", calibration=[(x, np.zeros_like(x), "label")])
    assert engine.report["int8_share"] == 0.5
    assert_close(engine.run({"x": x, "hint": 1000 * x}), onnx_runtime(model, {"x": x, "hint": 1000 * x}), 35)


def test_quiet_channels_survive_loud_ones(tmp_path):
    g = graphs.Graph()
    x = g.conv(g.input("x", ["batch", 16, 8, 8]), 16, 16, group=16)
    model, loudness = g.save(tmp_path / "m.onnx", x), np.float32([1000] * 2 + [1] * 14).reshape(16, 1, 1)
    inputs = {"x": graphs.normal(8, 16, 8, 8) * loudness}
    [ours], [exact] = (
        octavo.build(model, "int8", calibration=[inputs]).run(inputs).values(),
        onnx_runtime(model, inputs).values(),
    )
    assert_close({"quiet": ours[:, 2:]}, {"quiet": exact[:, 2:]}, 35)


def test_few_samples_do_not_clip_channels_that_seldom_fire(tmp_path):
    g = graphs.Graph()
    rare = g.Relu(g.Add(g.conv(g.input("x", ["batch", 16, 3, 3]), 16, 64, size=1), -2.5))
    model, unseen = (
        g.save(tmp_path / "m.onnx", g.conv(rare, 64, 16, size=1)),
        {"x": graphs.normal(64, 16, 3, 3, seed=7)},
    )
    engine = octavo.build(model, "int8", calibration=[graphs.normal(4, 16, 3, 3)])
    assert_close(engine.run(unseen), onnx_runtime(model, unseen), 17)


def test_several_inputs_of_several_kinds(tmp_path):
    g = graphs.Graph()
    image, level, _unused = (
        g.input("x", ["n", 8, 6, 6]),
        g.input("level", ["n", 1], np.int64),
        g.input("unused", ["n", 2]),
    )
    gain = g.Reshape(g.Gemm(g.Cast(level, to=onnx.TensorProto.FLOAT), g.normal(1, 8, scale=0.05)), [-1, 8, 1, 1])
    model = g.save(tmp_path / "m.onnx", g.conv(g.Mul(g.conv(image, 8, 8), gain), 8, 8))
    inputs = {"unused": np.zeros((64, 2), np.float32), "level": np.arange(64)[:, None], "x": graphs.normal(64, 8, 6, 6)}
    engine = octavo.build(model, "int8", calibration=[inputs | {"level": inputs["level"].astype(np.int32)}])
    assert [layer["precision"] for layer in engine.report["layers"]] == ["fp32", "int8", "int8"]
    assert_close(engine.run(inputs), onnx_runtime(model, inputs), 25)
    with pytest.raises(octavo.Error, match=r"batch 1: input 'level' is float64, but the model takes int64.* 0\.5"):
        octavo.build(model, "int8", calibration=[inputs | {"level": inputs["level"] / 2}])


def test_a_loader_may_reuse_its_memory(model):
    def loader(buffer):
        for sample in SAMPLES:
            buffer[0] = sample
            yield buffer

    assert cache_text(model, loader(SAMPLES[:1].copy())) == cache_text(model, [SAMPLES])


def test_inputs_far_from_the_calibrated_range_get_a_warning(model):
    pixels = np.random.default_rng(0).uniform(0, 255, SAMPLES.shape).astype(np.float32)
    engine = octavo.build(model, "int8", calibration=[pixels])
    with pytest.warns(UserWarning, match="'x' ranges from .* but was calibrated on .* to 255"):
        engine.run(pixels / 255)


def test_the_cache_survives_a_failure_after_calibration(model, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "loader.py").write_text(
        "import os, numpy\ndef load_data():\n    os.rmdir('out')\n    yield numpy.ones((1, 3, 32, 32))"
    )
    flags = ("--int8", "--data-loader-script", "loader.py", "--calibration-cache", "c", "-o", "out/e")
    assert "cannot write out/e" in refusal("convert", model, *flags, cwd=tmp_path)
    assert octavo.build(model, "int8", cache=tmp_path / "c").report["samples"] == 1
