"""Running octavo's programs, and comparing with ONNX Runtime."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("OCTAVO_BUILD", ROOT / "build")).resolve()
PROGRAM = BUILD / "bin" / "octavo"
DATA = Path(os.environ.get("OCTAVO_DATA", ROOT.parent / "shared" / "data"))


def _has_gpu():
    try:
        return ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
    except OSError:
        return False


HAS_GPU = _has_gpu()
DEVICES = ["cpu", "cuda"]
# The environment in which "cuda" works: the GPU, or else its host twin.
GPU_ENV = {} if HAS_GPU else {"LD_LIBRARY_PATH": str(BUILD / "tests" / "twin"), "OCTAVO_NVRTC": ""}
NO_GPU_ENV = {"CUDA_VISIBLE_DEVICES": ""}


os.environ["OCTAVO_PYTHON"] = sys.executable


def call(program, *arguments, env=None, status=0, cwd=None):
    command = [str(BUILD / "bin" / program), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | (env or {}), cwd=cwd, check=False)
    assert done.returncode == status, done.stderr
    return done


def cli(*arguments, **options):
    return call("octavo", *arguments, **options)


def refusal(*arguments, **options):
    """The one error that the command must print."""
    done = cli(*arguments, status=1, **options)
    errors = [line for line in done.stderr.splitlines() if line.startswith("error: ")]
    assert len(errors) == 1, done.stderr
    return errors[0]


def run_on(device, model, inputs, precision="fp32", **options):
    """Outputs by name, from a saved engine in a process of its own, where the twin can stand in for a GPU."""
    import octavo

    engine, given, results = (model.with_suffix(suffix) for suffix in (".engine", ".in.npz", ".out.npz"))
    octavo.build(model, precision, device="cpu", **options).save(engine)
    np.savez(given, **inputs)
    command = [
        PROGRAM,
        "run",
        engine,
        "--load-inputs",
        given,
        "--save-outputs",
        results,
        "--device",
        device,
    ]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | GPU_ENV, check=False)
    if done.returncode == 1:
        raise octavo.Error(done.stderr)
    assert done.returncode == 0, done.stderr
    return dict(np.load(results))


def onnx_runtime(model, inputs):
    """Outputs by name, from the graph as written: fused INT8 kernels saturate on some processors."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(str(model), options, providers=["CPUExecutionProvider"])
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, inputs), strict=True))


def decibels(actual, expected):
    """Signal to noise; infinite if the two are equal."""
    assert actual.shape == expected.shape
    assert actual.dtype == expected.dtype
    signal = np.square(expected.astype(np.float64)).sum()
    noise = np.square(actual.astype(np.float64) - expected).sum()
    return np.inf if noise == 0 else 10 * np.log10(signal / noise)


def assert_close(actual, expected, least):
    assert sorted(actual) == sorted(expected)
    for name in expected:
        assert decibels(actual[name], expected[name]) >= least, name
