"""Scripts for Torch-TensorRT, with only their imports changed."""

import copy
import importlib
import pickle
import subprocess
import sys

import pytest

import octavo
from support import BUILD, ROOT
from torch_support import DEVICE, assert_same, in_new_process, random, ready, small_cnn, torch

trt = pytest.importorskip("octavo.compat.torch_tensorrt")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
SHAPE = (1, 3, 12, 12)


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        module = importlib.import_module(name)
        return module.main() if arguments else module

    return run


def test_rebuilding_from_a_cache(example, tmp_path, capsys):
    pytest.importorskip("torchvision")
    size, results = ("768", "1024") if DEVICE == "cuda" else ("64", "96"), []
    for seed in (1, 1, 2):
        with pytest.warns(match="made with other weights") if seed == 2 else torch.enable_grad():
            example("torch_cache", tmp_path, "--seed", seed, "--size", *size, "--samples", 12)
        assert float(capsys.readouterr().out.split()[0]) > 25
        results.append(torch.load(tmp_path / "example.pt")[1])
    assert torch.equal(results[0], results[1])
    in_new_process("x, y = torch.load('example.pt'); assert torch.equal(torch.jit.load('resnet18.ts')(x), y)", tmp_path)


class Loader:
    def __init__(self, batches=3):
        self.batches, self.reads = batches, 0

    def __iter__(self):
        self.reads += 1
        return ([random(5, *SHAPE[1:], seed=seed).cpu(), torch.zeros(5).long()] for seed in range(self.batches))


def in_int8(model, calibrator, **settings):
    script = torch.jit.trace(model, random(*SHAPE))
    return trt.compile(
        script, inputs=[trt.Input(SHAPE)], enabled_precisions={torch.int8}, calibrator=calibrator, **settings
    )


def test_use_cache(tmp_path, caplog):
    model, cache, x = ready(small_cnn), tmp_path / "c", random(*SHAPE, seed=7)

    def compiled(use_cache, loader, **settings):
        calibrator = trt.ptq.DataLoaderCalibrator(
            loader, cache_file=cache, use_cache=use_cache, device=DEVICE, **settings
        )
        assert pickle.loads(pickle.dumps(copy.deepcopy(calibrator))).cache_file == cache
        return in_int8(model, calibrator)(x), loader.reads

    with pytest.warns(match="does not exist yet"), trt.logging.info():
        first, reads = compiled(True, Loader())
    assert reads == 1
    assert "selects octavo's default recipe" in caplog.text
    assert_same(first, model(x), 0.01)
    again, reads = compiled(True, Loader())
    assert reads == 0
    assert torch.equal(again, first)
    compiled(False, Loader(2), algo_type=trt.ptq.CalibrationAlgo.MINMAX_CALIBRATION)
    assert (octavo.inspect(cache)["samples"], octavo.inspect(cache)["method"]) == (10, "minmax")
    model[0].weight.data *= 3
    with pytest.warns(match="made with other weights"):
        assert_same(compiled(True, Loader())[0], model(x), 0.02)


def test_a_hybrid_module_saves(example, tmp_path):
    model, hybrid = example("torch_hybrid").make_hybrid(DEVICE)
    images = [random(1, 3, 64, 64) + shift for shift in (1, -1)]
    hybrid.save(tmp_path / "hybrid.ts")
    torch.save([(x, model(x)) for x in images], tmp_path / "examples")
    code = """for x, y in torch.load("examples"):
    torch.testing.assert_close(torch.jit.load("hybrid.ts")(x), y, atol=1e-5, rtol=0)"""
    in_new_process(code, tmp_path)

    program = BUILD / "tests" / "libtorch" / "run_module"
    if not program.exists():
        pytest.skip("the libtorch example is not built")
    done = subprocess.run([program, tmp_path / "hybrid.ts", "-0.5", DEVICE], capture_output=True, text=True, check=True)
    assert float(done.stdout) == pytest.approx(model(torch.full_like(images[0], -0.5)).sum().item(), rel=1e-4)


@pytest.mark.parametrize("ir", ["dynamo", "ts", "torch_compile"])
def test_each_ir_with_a_range_of_shapes(ir, tmp_path):
    model, x = ready(small_cnn), random(3, 3, 12, 16)
    ranged = trt.Input(min_shape=SHAPE, opt_shape=SHAPE, max_shape=(4, 3, 12, 20), dtype=trt.dtype.float32)
    compiled = trt.compile(model, ir=ir, inputs=[ranged], workspace_size=1 << 20, device=trt.Device("cuda:0"))
    assert_same(compiled(x), model(x))
    for kind in {"dynamo": ["exported_program", "torchscript"], "ts": ["torchscript"]}.get(ir, []):
        trt.save(compiled, tmp_path / "m.pt2", output_format=kind, inputs=[random(*SHAPE)])
        loaded = trt.load(tmp_path / "m.pt2")
        assert_same((loaded if kind == "torchscript" else loaded.module())(x), model(x))


def test_half_inputs_meet_float_weights_and_an_engine_can_be_taken_out():
    model, x = ready(small_cnn), random(*SHAPE)
    script, settings = torch.jit.trace(model, x), {"inputs": [trt.Input(SHAPE, dtype=torch.half)]}
    assert_same(trt.compile(script, enabled_precisions={torch.half}, **settings)(x.half()), model(x).half(), 2e-3)
    assert script(x).dtype == torch.float32
    [y] = octavo.deserialize(trt.convert_method_to_trt_engine(script, "forward", inputs=[x])).run(x).values()
    assert_same(torch.as_tensor(y), model(x))


def test_the_environment_reaches_the_budget(monkeypatch):
    monkeypatch.setenv("OCTAVO_KEEP_FLOAT", "Conv, Gemm")
    model, x = ready(small_cnn), random(*SHAPE)
    assert_same(in_int8(model, trt.ptq.DataLoaderCalibrator(Loader()))(x), model(x))
    monkeypatch.setenv("OCTAVO_MAX_ERROR", "little")
    with pytest.raises(octavo.Error, match="OCTAVO_MAX_ERROR is 'little'"):
        in_int8(model, trt.ptq.DataLoaderCalibrator(Loader()))


def test_the_original_names_can_be_installed(monkeypatch):
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    octavo.compat.install()
    assert importlib.import_module("torch_tensorrt") is trt
    assert importlib.import_module("torch_tensorrt.ts.ptq") is trt.ptq


def test_bad_input(tmp_path):
    model, ptq = ready(small_cnn), trt.ptq
    in_int8(model[:3].eval(), ptq.DataLoaderCalibrator(Loader(), cache_file=tmp_path / "other"))
    for work, message in (
        (lambda: ptq.CacheCalibrator(tmp_path / "none"), "does not exist; make it with"),
        (lambda: ptq.DataLoaderCalibrator(Loader(), use_cache=True), "needs a cache_file"),
        (lambda: in_int8(model, ptq.CacheCalibrator(tmp_path / "other")), "belongs to another model"),
        (lambda: in_int8(model, ptq.DataLoaderCalibrator(Loader(0))), "no samples"),
        (lambda: in_int8(model, None), "INT8 needs calibration data"),
        (lambda: in_int8(model, None, device=trt.Device("dla:0")), "allow_gpu_fallback"),
        (lambda: in_int8(model, None, refit=True), "refit=True; leave it out"),
        (lambda: trt.MutableTorchTensorRTModule, "does not have"),
    ):
        with pytest.raises(octavo.Error, match=message):
            work()
