"""Damage, kills, full disks, races and failing GPUs: one clear error, and old files stay whole."""

import ctypes
import json
import os
import resource
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import graphs
import octavo
from support import GPU_ENV, HAS_GPU, PROGRAM, ROOT, assert_close, cli, refusal

TRIALS = int(os.environ.get("OCTAVO_TEST_DAMAGE", "60"))
BUILD_INT8 = ("convert", "m.onnx", "--int8", "--calibration-cache", "m.cache", "-o", "m.engine", "--device", "cpu")
on_the_twin = pytest.mark.skipif(HAS_GPU, reason="only the twin can pose as another driver")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graphs.classifier(tmp_path / "m.onnx")
    for seed in range(6):
        np.savez(f"{seed}.npz", x=graphs.normal(2, 3, 32, 32, seed=seed))
    return tmp_path


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def damaged(whole, rng, where=None):
    """Cut short, or with a few bits flipped."""
    if rng.random() < 0.25:
        return whole[: rng.integers(len(whole))]
    spoilt = bytearray(whole)
    for at in rng.choice(len(whole) if where is None else where, rng.integers(1, 4), replace=False):
        spoilt[at] ^= 1 << rng.integers(8)
    return spoilt


def resealed(engine):
    """With the checksum of its present contents."""
    library = ctypes.CDLL("libxxhash.so.0")
    library.XXH3_128bits.restype = type(
        "Hash", (ctypes.Structure,), {"_fields_": [("low", ctypes.c_uint64), ("high", ctypes.c_uint64)]}
    )
    digest = library.XXH3_128bits(engine[56:], ctypes.c_size_t(len(engine) - 56))
    return engine[:24] + f"{digest.high:016x}{digest.low:016x}".encode() + engine[56:]


def test_damaged_engines_are_all_refused_by_name(folder):
    whole, rng = (ROOT / "tests/formats/1.engine").read_bytes(), np.random.default_rng(0)
    for trial in range(TRIALS):
        (folder / "bad.engine").write_bytes(damaged(whole, rng, where=56 if trial % 4 == 0 else None))
        assert refusal(("run", "inspect", "bench")[trial % 3], "bad.engine").startswith("error: bad.engine: ")


@pytest.mark.parametrize("make", [graphs.detector, graphs.mobile, graphs.transformer, graphs.irregular])
def test_damaged_models_run_or_are_refused(make, folder):
    whole, rng = make(folder / "m.onnx").read_bytes(), np.random.default_rng(0)
    # A flipped weight is still a good model.
    is_structure = np.ones(len(whole), bool)
    for tensor in onnx.load("m.onnx").graph.initializer:
        if len(tensor.raw_data) > 32:
            is_structure[whole.index(tensor.raw_data) :][: len(tensor.raw_data)] = False
    shape = [dim.dim_value or 16 for dim in onnx.load("m.onnx").graph.input[0].type.tensor_type.shape.dim]
    np.save("x.npy", graphs.normal(*shape))
    cli(*(command := ("run", "m.onnx", "--load-inputs", "x.npy", "--device", "cpu")))
    statuses = []
    for _ in range(TRIALS // 4):
        (folder / "m.onnx").write_bytes(damaged(whole, rng, np.flatnonzero(is_structure)))
        done = subprocess.run([PROGRAM, *command], capture_output=True, timeout=60, check=False)
        assert done.returncode == 0 or (done.returncode == 1 and b"error: " in done.stderr), done.stderr
        statuses.append(done.returncode)
    assert 1 in statuses


def test_a_kill_at_any_moment_leaves_the_old_file_or_the_new(folder):
    start = time.perf_counter()
    cli(*BUILD_INT8, "--load-inputs", "1.npz")
    whole_run, new = time.perf_counter() - start, contents(folder)
    cli(*BUILD_INT8, "--load-inputs", "0.npz")
    old = contents(folder)
    for share in np.linspace(0.3, 1.2, 20):
        with subprocess.Popen([PROGRAM, *BUILD_INT8, "--load-inputs", "1.npz", "--json", "--quiet"]) as process:
            time.sleep(share * whole_run)
            process.send_signal(signal.SIGKILL)
        now = contents(folder)
        assert set(now.values()) <= {*old.values(), *new.values()}
        assert old["m.cache"] in now.values()
        for name in ("m.cache", "m.engine"):
            (folder / name).write_bytes(old[name])


@pytest.mark.parametrize("room", [0, 1000, 40_000])
def test_a_full_disk_changes_no_file(room, folder):
    cli(*BUILD_INT8, "--load-inputs", "0.npz")
    before = contents(folder)
    done = subprocess.run(
        [PROGRAM, *BUILD_INT8, "--load-inputs", "1.npz"],
        capture_output=True,
        text=True,
        check=False,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
    )
    assert done.returncode == 1
    assert "error: cannot write m." in done.stderr
    after = contents(folder)
    if room > len(before["m.cache"]):
        assert octavo.read_cache("m.cache").scales
        after["m.cache"] = after.pop("m.cache.old")
    assert after == before


def test_builds_that_write_one_cache_lose_none(folder):
    with ThreadPoolExecutor(6) as builds:
        list(builds.map(lambda seed: cli(*BUILD_INT8, "--load-inputs", f"{seed}.npz"), range(6)))
    caches = {json.loads(path.read_text())["input_ranges"]["x"]["max"] for path in folder.glob("m.cache*")}
    assert caches == {float(np.load(f"{seed}.npz")["x"].max()) for seed in range(6)}
    assert octavo.load("m.engine", "cpu").report["samples"] == 2


@pytest.fixture
def gpu_engine(folder):
    g = graphs.Graph()
    g.save(folder / "m.onnx", g.Relu(g.input("x", ["batch", 3, 32, 32])))
    cli("convert", "m.onnx", "-o", "m.engine", "--device", "cuda", env=GPU_ENV)
    return folder / "m.engine"


def test_kernels_that_the_driver_rejects_are_compiled_afresh(gpu_engine):
    [size] = json.JSONDecoder().raw_decode(gpu_engine.read_bytes()[56:].decode("latin-1"))[0]["kernels"].values()
    gpu_engine.write_bytes(resealed(gpu_engine.read_bytes()[:-size] + b"?" * (size - 1) + b"\0"))
    cli("run", gpu_engine, "--load-inputs", "0.npz", "--save-outputs", "y.npz", env=GPU_ENV)
    assert_close(dict(np.load("y.npz")), {"relu0_0": np.maximum(np.load("0.npz")["x"], 0)}, np.inf)
    error = refusal("run", gpu_engine, env=GPU_ENV | {"OCTAVO_NVRTC": "/none"})
    assert "m.engine: this driver cannot load the engine's kernels" in error


@on_the_twin
def test_an_old_driver(gpu_engine):
    old = GPU_ENV | {"TWIN_CUDA_VERSION": "11080"}
    assert "older than version 525" in refusal("run", gpu_engine, env=old)
    assert "older than version 525" in cli("run", "m.onnx", env=old).stderr
    cli("run", gpu_engine, "--device", "cpu", env=old)


def test_a_gpu_out_of_memory(folder):
    g = graphs.Graph()
    wide = g.Expand(g.input("x", [1, 1]), [40_000, 50_000] if HAS_GPU else [1000, 1000])
    sums = [g.CumSum(g.Add(wide, float(i)), 0) for i in range(24 if HAS_GPU else 1)]
    g.save(folder / "m.onnx", *sums)
    full = GPU_ENV | {"TWIN_LARGEST_ALLOCATION": "100000"}
    error = refusal("bench", "m.onnx", "--device", "cuda", env=full)
    assert "the GPU ran out of memory" in error
    assert "smaller batch" in error


def test_inspect_gives_the_oldest_driver(gpu_engine, folder):
    cli("convert", "m.onnx", "-o", "e", "--device", "cpu", "--target", "sm_75", "--target", "sm_120")
    drivers = octavo.inspect("e")["oldest_driver"]
    is_cuda_13 = b"release 13." in (folder / "e").read_bytes()
    assert drivers == ({"sm_120": 580, "sm_75": 580} if is_cuda_13 else {"sm_120": 570, "sm_75": 525})
    assert f"oldest driver for sm_75: {drivers['sm_75']}" in cli("inspect", "e").stdout
