"""The command line, as users type it."""

import json
import shutil
import signal
import subprocess
import time

import numpy as np
import onnx
import pytest
from PIL import Image

import graphs
from support import BUILD, GPU_ENV, HAS_GPU, NO_GPU_ENV, assert_close, cli, onnx_runtime, refusal

CALIBRATE = ("convert", "m.onnx", "--int8", "--images", "photos", "--preprocess", "imagenet")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graphs.classifier(tmp_path / "m.onnx")
    (tmp_path / "photos").mkdir()
    for seed in range(12):
        pixels = np.random.default_rng(seed).integers(0, 256, (40, 50, 3), np.uint8)
        Image.fromarray(pixels).save(tmp_path / "photos" / f"{seed}.png")
    np.savez("x.npz", x=graphs.normal(2, 3, 32, 32) / 3)
    return tmp_path


def test_the_main_job(folder):
    summary = cli(*CALIBRATE, "--calibration-cache", "m.cache", "-o", "m.engine").stdout
    assert "12 samples" in summary
    assert "100.0% of multiply-adds in INT8" in summary
    cli("convert", "m.onnx", "--int8", "--calibration-cache", "m.cache", "-o", "again.engine")
    assert (folder / "m.engine").read_bytes() == (folder / "again.engine").read_bytes()

    cli("run", "m.engine", "--load-inputs", "x.npz", "--save-outputs", "y.npz")
    assert_close(dict(np.load("y.npz")), onnx_runtime("m.onnx", dict(np.load("x.npz"))), 25)
    timing = json.loads(cli("bench", "m.engine", "--seconds", 0, "--input-shapes", "x:[4,3,32,32]", "--json").stdout)
    assert timing["shapes"] == {"x": [4, 3, 32, 32]}
    assert timing["latency_ms"]["min"] <= timing["latency_ms"]["p99"]
    report = json.loads(cli("inspect", "m.engine", "--json").stdout)
    assert sum(step["multiply_adds"] for step in timing["steps"]) == 4 * report["multiply_adds"]


def test_an_onnx_file_runs_as_it_stands():
    cli("run", "m.onnx", "--load-inputs", "x.npz", "--save-outputs", "y.npz")
    assert_close(dict(np.load("y.npz")), onnx_runtime("m.onnx", dict(np.load("x.npz"))), 100)


def test_inspect_reads_each_kind():
    cli(*CALIBRATE, "--calibration-cache", "m.cache", "-o", "m.engine")
    assert "6 Conv" in cli("inspect", "m.onnx").stdout
    assert "input: x float32 [?,3,32,32]" in cli("inspect", "m.engine").stdout
    assert "calibration: 12 samples" in cli("inspect", "m.cache").stdout


@pytest.mark.parametrize("method", ["minmax", "entropy"])
def test_calibration_gives_the_same_cache_on_both_devices(method, folder):
    for device in ("cpu", "cuda"):
        cli(
            *CALIBRATE,
            "--calibration-method",
            method,
            "--max-samples",
            3,
            "--calibration-cache",
            device,
            "--device",
            device,
            "-o",
            "m.engine",
            env=GPU_ENV,
        )
    assert (folder / "cpu").read_text() == (folder / "cuda").read_text()


def test_an_engine_for_the_gpu_needs_no_nvrtc_and_does_not_leave_it_unasked(folder):
    cli(
        "convert",
        "m.onnx",
        "--device",
        "cuda",
        "--min-shapes",
        "x:1x3x32x32",
        "--max-shapes",
        "x:9x3x32x32",
        "-o",
        "gpu.engine",
        env=GPU_ENV,
    )
    without_nvrtc = GPU_ENV | {"OCTAVO_NVRTC": str(folder / "missing.so")}
    assert "device: cuda:0" in cli("run", "gpu.engine", "--load-inputs", "x.npz", env=without_nvrtc).stderr
    assert "built for a GPU" in refusal("run", "gpu.engine", env=NO_GPU_ENV)
    cli("run", "gpu.engine", "--device", "cpu", env=NO_GPU_ENV)

    cli("convert", "m.onnx", "--device", "cpu", "-o", "cpu.engine")
    assert "NVRTC" in refusal("run", "cpu.engine", "--device", "cuda", env=without_nvrtc)


@pytest.mark.parametrize("target", ["sm_75", "sm_86", "sm_87", "sm_89", "sm_90a", "sm_120"])
def test_kernels_compile_for_each_gpu(target, folder):
    """At these two sizes the cost model picks every family that the GPU has."""
    g = graphs.Graph()
    x = g.conv(g.silu(g.conv(g.input("x", ["batch", 3, 64, 64]), 3, 512, stride=2)), 512, 256)
    g.save("m.onnx", g.GlobalAveragePool(x))
    shapes = ("--min-shapes", "x:1x3x64x64", "--max-shapes", "x:64x3x64x64", "--target", target, "--device", "cpu")
    for flags in (CALIBRATE, ("convert", "m.onnx")):
        cli(*flags, *shapes, "-o", "m.engine")
        assert json.loads(cli("inspect", "m.engine", "--json").stdout)["kernels"][target] >= 4
        assert (folder / "m.engine").read_bytes().count(b"\x7fELF") >= 4


def test_profiles_bound_the_shapes():
    graphs.detector("d.onnx")
    first = ("--min-shapes", "x:[1,3,8,8]", "--opt-shapes", "x:[1,3,16,16]", "--max-shapes", "x:[2,3,32,32]")
    second = ("--trt-min-shapes", "x:[4,3,8,8]", "--trt-opt-shapes", "x:[4,3,8,8]", "--trt-max-shapes", "x:[8,3,8,8]")
    cli("convert", "d.onnx", *first, *second, "-o", "d.engine")
    assert "[1,9,80]" in cli("run", "d.engine").stdout
    assert "[5,9,20]" in cli("run", "d.engine", "--input-shapes", "x:[5,3,8,8]").stdout
    assert "[1,3,8,8] to [2,3,32,32]" in refusal("run", "d.engine", "--input-shapes", "x:[3,3,8,8]")
    assert "smallest <= usual" in refusal(
        "convert", "d.onnx", "--min-shapes", "x:[2,3,8,8]", "--max-shapes", "x:[1,3,8,8]", "-o", "e"
    )
    assert "'y' is unknown" in refusal("convert", "d.onnx", "--opt-shapes", "y:[2,3,8,8]", "-o", "e")


def cut(path, share):
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])


def add_unsupported_operators(path):
    model = onnx.load(path)
    for node, op in zip([node for node in model.graph.node if node.op_type == "Relu"], ["Det", "Frob"], strict=False):
        node.op_type = op
    onnx.save(model, path)


BAD_BUILDS = {
    "missing model": (lambda f: (f / "m.onnx").unlink(), CALIBRATE, "m.onnx: No such file"),
    "empty model": (lambda f: cut(f / "m.onnx", 0), CALIBRATE, "m.onnx: the file is empty"),
    "cut model": (lambda f: cut(f / "m.onnx", 0.5), CALIBRATE, "m.onnx: this is not an ONNX model, or it is cut"),
    "operators": (
        lambda f: add_unsupported_operators(f / "m.onnx"),
        CALIBRATE,
        "Det (node 'relu1'), Frob (node 'relu4')",
    ),
    "no folder": (lambda f: shutil.rmtree(f / "photos"), CALIBRATE, "cannot read the photo folder photos"),
    "empty folder": (lambda f: [p.unlink() for p in f.glob("photos/*")], CALIBRATE, "photos has no photos"),
    "damaged photo": (lambda f: cut(f / "photos/3.png", 0.5), CALIBRATE, "photos/3.png is damaged"),
    "no recipe": (None, CALIBRATE[:-2], "give --preprocess"),
    "no data": (None, CALIBRATE[:3], "INT8 needs calibration data"),
    "no cache": (None, (*CALIBRATE[:3], "--calibration-cache", "none"), "the cache none does not exist"),
    "data without --int8": (None, CALIBRATE[:2] + CALIBRATE[3:], "add --int8"),
    "cache over the model": (None, (*CALIBRATE, "--calibration-cache", "m.onnx"), "choose another name"),
    "unwritable cache": (None, (*CALIBRATE, "--calibration-cache", "no/such"), "cannot write no/such"),
    "no GPU": (None, (*CALIBRATE, "--device", "cuda"), "cannot use cuda:0"),
    "unknown target": (None, (*CALIBRATE, "--target", "sm_50"), "'sm_50' is not a target"),
}


@pytest.mark.parametrize("case", BAD_BUILDS)
def test_a_bad_build_gets_one_error_and_harms_no_file(case, folder):
    spoil, arguments, message = BAD_BUILDS[case]
    (folder / "m.engine").write_text("precious")
    if spoil:
        spoil(folder)
    before = {path: path.read_bytes() for path in folder.iterdir() if path.is_file()}
    assert message in refusal(*arguments, "-o", "m.engine", env=NO_GPU_ENV)
    assert {path: path.read_bytes() for path in folder.iterdir() if path.is_file()} == before


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"x": graphs.normal(1, 3, 30, 32)}, "'x' has shape [1,3,30,32], but the model takes [?,3,32,32]"),
        ({"x": graphs.normal(1, 32, 32, 3)}, "looks like NHWC"),
        ({"x": graphs.normal(3, 32, 32)}, "add a batch axis"),
        ({"image": graphs.normal(1, 3, 32, 32)}, "'x' is missing, and 'image' is unknown"),
        ({"x": np.full((1, 3, 32, 32), 2**24 + 1)}, "cannot hold its value 16777217"),
        ({"x": np.array(["text"])}, "'<U4' is not supported"),
    ],
)
def test_bad_inputs(inputs, message, folder):
    np.savez("bad.npz", **inputs)
    error = refusal("run", "m.onnx", "--load-inputs", "bad.npz", "--save-outputs", "y.npz")
    assert "bad.npz" in error
    assert message in error
    assert not (folder / "y.npz").exists()


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.npy", np.save),
        ("a.npy", lambda path, x: np.save(path, np.asfortranarray(x))),
        ("a.npy", lambda path, x: np.save(path, x.astype(">f8"))),
        ("a.npz", np.savez),
        ("a.npz", lambda path, x: np.savez_compressed(path, x=x)),
    ],
)
def test_arrays_as_numpy_saves_them(name, save, folder):
    save(name, np.load("x.npz")["x"])
    for source, result in (("x.npz", "clean.npz"), (name, "other.npz")):
        cli("run", "m.onnx", "--load-inputs", source, "--save-outputs", result)
    assert (folder / "clean.npz").read_bytes() == (folder / "other.npz").read_bytes()
    cut(folder / name, 0.7)
    assert "cut short" in refusal("run", "m.onnx", "--load-inputs", name)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data[:-1], "cut short"),
        (lambda data: data[:20], "cut short"),
        (lambda data: data[:9000] + bytes([data[9000] ^ 1]) + data[9001:], "damaged"),
        (lambda data: data[:8] + b"\x09" + data[9:], "newer octavo"),
        (lambda data: b"ftrt" + data[4:], "TensorRT engine"),
    ],
)
def test_bad_engines(spoil, message, folder):
    cli("convert", "m.onnx", "-o", "m.engine")
    (folder / "m.engine").write_bytes(spoil((folder / "m.engine").read_bytes()))
    for command in ("run", "inspect"):
        error = refusal(command, "m.engine")
        assert error.startswith("error: m.engine: ")
        assert message in error


@pytest.mark.parametrize(
    "arguments",
    [
        (),
        ("convert", "m.onnx"),
        ("convert", "m.onnx", "", "-o", "e"),
        ("run", "m.onnx", "--device", "tpu"),
        ("run", "m.onnx", "--input-shapes", "x:[1,a]"),
    ],
)
def test_wrong_usage_exits_with_2(arguments):
    assert "--help" in cli(*arguments, status=2).stderr


@pytest.mark.skipif(HAS_GPU, reason="a GPU would finish first")
def test_ctrl_c_leaves_nothing(folder):
    before = set(folder.iterdir())
    arguments = [
        "convert",
        "m.onnx",
        "--int8",
        "--calibration-cache",
        "c",
        "-o",
        "e",
        "--load-inputs",
        *["x.npz"] * 20000,
    ]
    # A shell's background jobs inherit the signal as ignored.
    with subprocess.Popen(
        ["env", "--default-signal=INT", BUILD / "bin" / "octavo", *arguments], stderr=subprocess.PIPE, text=True
    ) as process:
        while not process.stderr.readline().startswith("device:"):
            assert process.poll() is None
        time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        process.communicate()  # leaving the block would close the pipe under a program that still writes
    assert process.returncode == -signal.SIGINT
    assert set(folder.iterdir()) == before
