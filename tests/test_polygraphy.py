"""Polygraphy's commands with `octavo` in their place, and files that go both ways."""

import importlib
import json

import numpy as np
import pytest
from polygraphy.comparator import Comparator, CompareFunc, IterationResult, RunResults
from polygraphy.json import load_json, save_json

import graphs
import octavo
from support import ROOT, assert_close, cli, onnx_runtime, refusal

SHAPES = ["--input-shapes", "x:[2,3,32,32]"]


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graphs.classifier(tmp_path / "m.onnx")


@pytest.mark.filterwarnings("ignore")
def test_the_video_decoder(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.syspath_prepend(ROOT / "examples")
    importlib.import_module("video_decoder").write_model("decoder.onnx")
    small = "import video_decoder\nfrom video_decoder import load_data\nvideo_decoder.SIZES[:] = (4, 5), (6, 8), (7, 3)"
    (tmp_path / "calib_i.py").write_text(small)
    command = """convert decoder.onnx --int8 --data-loader-script ./calib_i.py --trt-min-shapes y_hat:[1,256,3,3]
        --trt-max-shapes y_hat:[1,256,100,160] --trt-opt-shapes y_hat:[1,256,100,160]
        --calibration-cache identity_calib.cache -o I_E_int8.engine --verbose --max-samples 64"""
    assert "64 samples" in cli(*command.split(), env={"PYTHONPATH": str(ROOT / "examples")}).stdout
    engine = octavo.load("I_E_int8.engine")
    inputs = {"y_hat": graphs.normal(1, 256, 9, 13).round(), "quality": np.float32([21]), "dummy": np.float32([0])}
    assert engine.report["int8_share"] > 0.95
    assert_close(engine.run(inputs), onnx_runtime("decoder.onnx", inputs), 28)


def test_run_against_onnx_runtime():
    both = ["run", "m.onnx", "--trt", "--onnxrt", *SHAPES]
    assert "PASSED" in cli(*both, "--atol", "1e-4", "--rtol", "1e-4", "--iters", "2").stdout
    in_int8 = [*both, "--int8", "--val-range", "[-1,1]", "--calibration-base-class", "IInt8MinMaxCalibrator"]
    assert "past the tolerance" in refusal(*in_int8, "--save-engine", "e")
    assert octavo.inspect("e")["method"] == "minmax"
    assert "PASSED" in cli(*in_int8, "--atol", "0", "gemm16_0:0.1", "--check-error-stat", "mean").stdout
    assert "give the ONNX model" in refusal("run", "e", "--trt", "--onnxrt")


def test_our_files_load_in_polygraphy():
    flags = ["--val-range", "x:[2,3]", "--iterations", "2", "--save-inputs", "i.json", "--save-outputs", "o.json"]
    cli("run", "m.onnx", *SHAPES, *flags)
    inputs, [(_, results)] = load_json("i.json"), RunResults.load("o.json")
    assert len(inputs) == 2
    assert not np.array_equal(inputs[0]["x"], inputs[1]["x"])
    for batch, result in zip(inputs, results, strict=True):
        assert 2 <= batch["x"].min() < batch["x"].max() <= 3
        assert_close(dict(result.items()), onnx_runtime("m.onnx", batch), 100)


@pytest.mark.parametrize("statistic", ["elemwise", "max", "mean", "median"])
@pytest.mark.parametrize("tolerances", [(1e-3, 0), (0, 1e-2), (6e-3, 6e-3), (2e-2, 0)])
def test_polygraphys_files_load_here_and_get_its_verdict(statistic, tolerances):
    inputs, (atol, rtol) = {"x": graphs.normal(4, 3, 32, 32)}, tolerances
    exact = onnx_runtime("m.onnx", inputs)
    noisy = {name: y + 0.004 * graphs.normal(*y.shape) for name, y in exact.items()}
    results = RunResults([(name, [IterationResult(outputs)]) for name, outputs in (("exact", exact), ("noisy", noisy))])
    passes = Comparator.compare_accuracy(
        results, compare_func=CompareFunc.simple(atol=atol, rtol=rtol, check_error_stat=statistic)
    )
    passes = all(passes) if isinstance(passes, list) else bool(passes)
    save_json([inputs], "i.json")
    RunResults(list(results)[1:]).save("o.json")
    flags = ["--atol", atol, "--rtol", rtol, "--check-error-stat", statistic]
    cli("run", "m.onnx", "--trt", "--load-inputs", "i.json", "--load-outputs", "o.json", *flags, status=not passes)
    assert "noisy, batch 1: gemm16_0 float32 [4,10]" in cli("inspect", "data", "o.json").stdout


def test_inspect_takes_its_subtools():
    assert "maxpool2 (MaxPool): relu1_0 -> maxpool2_0" in cli("inspect", "model", "m.onnx", "--show", "layers").stdout
    cli("convert", "m.onnx", "--convert-to", "trt", "--fp16", *SHAPES, "-o", "e")
    described = json.loads(cli("inspect", "model", "e", "--model-type", "engine", "--json").stdout)
    assert described["profiles"][0]["x"]["largest"] == [2, 3, 32, 32]


def test_no_flag_is_ignored_in_silence():
    convert = ["convert", "m.onnx", "-o", "e"]
    notes = cli(*convert, "--tf32", "--pool-limit", "workspace:1G", "--silent").stderr
    assert "--tf32 has no effect" in notes
    assert "--pool-limit has no effect" in notes
    for flags in (["--use-dla"], ["--plugins", "a.so"], ["--trt-outputs", "mark", "all"]):
        assert flags[0] in cli(*convert, *flags, status=2).stderr
    assert "needs calibration data" in refusal(*convert, "--int8")
    assert "export --qdq" in cli("convert", "m.onnx", "-o", "other.onnx", status=2).stderr
