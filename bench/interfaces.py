"""Times each feature through each interface, on a small and a large model, beside the fastest peer."""

import contextlib
import copy
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import models
import octavo
import octavo.torch
import peers
import tables
import timing

# No kernel or cost was fitted to these.
MODELS = {"MnasNet-0.5": ("mnasnet0_5", (1, 3, 128, 128)), "ResNeXt-50": ("resnext50_32x4d", (8, 3, 224, 224))}
FEATURES = {
    "fp32": "Build in FP32",
    "fp16": "Build in FP16",
    "calibrate": "Calibrate on 16 samples and build",
    "cached": "Build from the cache",
    "start": "Load and run once",
    "run": "Run, from host memory",
    "compare": "Compare with FP32",
    "export": "Load and export Q/DQ",
    "inspect": "Inspect",
}
Calls = dict[str, Callable[[], Any]]


def least_ms(call: Callable[[], Any]) -> float:
    """Of as many calls as start within a second."""
    times, end = [], time.perf_counter() + 1
    while (start := time.perf_counter()) < end:
        call()
        times.append(time.perf_counter() - start)
    return 1000 * min(times)


def output_of(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def command_line(device: str) -> Calls:
    on, int8 = f"--device {device}", "--int8 --max-error none --calibration-cache m.cache"
    lines = {
        "fp32": f"convert m.onnx -o new.engine {on}",
        "fp16": f"convert m.onnx --fp16 -o new.engine {on}",
        "calibrate": f"convert m.onnx {int8} --load-inputs samples.npz -o new.engine {on}",
        "cached": f"convert m.onnx {int8} -o new.engine {on}",
        "start": f"run m.engine --load-inputs x.npz {on}",
        "compare": f"compare m.onnx m.engine --load-inputs x.npz --max-error none {on}",
        "export": "export m.engine --qdq q.onnx",
        "inspect": "inspect m.engine",
    }
    return {feature: partial(output_of, "octavo", *line.split()) for feature, line in lines.items()}


def python(device: str, x: np.ndarray, samples: np.ndarray) -> Calls:
    def build(precision: str, **options: Any) -> None:
        octavo.build("m.onnx", precision, device=device, **options).save("new.engine")

    int8 = partial(build, "int8", cache="m.cache", max_error=None)
    return {
        "fp32": partial(build, "fp32"),
        "fp16": partial(build, "fp16"),
        "calibrate": partial(int8, calibration=samples),
        "cached": int8,
        "start": lambda: octavo.load("m.engine", device).run({"x": x}),
        "run": partial(octavo.load("m.engine", device).run, {"x": x}),
        "compare": partial(octavo.compare, "m.onnx", "m.engine", x, device=device),
        "export": lambda: octavo.load("m.engine", device).export_onnx("q.onnx"),
        "inspect": partial(octavo.inspect, "m.engine"),
    }


def pytorch(module: torch.nn.Module, device: str, x: torch.Tensor, samples: torch.Tensor) -> Calls:
    build = partial(octavo.torch.compile, module.to(device), x.to(device))
    int8 = partial(build, "int8", cache="t.cache", max_error=None)
    compiled = int8(calibration=samples.split(len(x)))
    torch.jit.save(torch.jit.script(compiled), "m.ts")
    return {
        "fp32": build,
        "fp16": partial(build, "fp16"),
        "calibrate": partial(int8, calibration=samples.split(len(x))),
        "cached": int8,
        "start": lambda: torch.jit.load("m.ts")(x.to(device)).cpu(),
        "run": lambda: compiled(x.to(device)).cpu(),
    }


def cpu_peers(x: np.ndarray, samples: np.ndarray) -> dict[str, Calls]:
    import openvino

    batches = [{"x": batch} for batch in np.split(samples, len(samples) // len(x))]
    calibrations = {
        "ONNX Runtime": lambda: peers.quantize_with_onnx_runtime(Path("m.onnx"), iter(batches), Path("ort.onnx")),
        "OpenVINO": lambda: openvino.save_model(peers.quantize_with_nncf(Path("m.onnx"), batches), "ov.xml"),
    }
    calls = {}
    for name, load, file in (("ONNX Runtime", peers.onnx_runtime, "ort.onnx"), ("OpenVINO", peers.openvino, "ov.xml")):
        calibrations[name]()
        calls[name] = {
            "fp32": partial(load, Path("m.onnx")),
            "calibrate": calibrations[name],
            "start": lambda load=load, file=file: load(Path(file))({"x": x}),
            "run": partial(load(Path(file)), {"x": x}),
        }
    return calls


def gpu_peer_times(module: torch.nn.Module, x: torch.Tensor) -> dict[str, float]:
    """Inductor compiles once, since it would find its own cache the second time."""
    start = time.perf_counter()
    replay = timing.inductor_call(copy.deepcopy(module), [x.cuda()], contextlib.nullcontext())
    compiling, on_gpu = time.perf_counter() - start, x.cuda()
    return {"fp16": 1000 * compiling, "run": least_ms(lambda: (on_gpu.copy_(x), replay(), torch.cuda.synchronize()))}


def measure(name: str, device: str) -> list[list[str]]:
    module, shape = models.make(MODELS[name][0]), MODELS[name][1]
    x, samples = models.images(shape), models.images((16, *shape[1:]), 1)
    torch.onnx.export(module, (x,), "m.onnx", input_names=["x"], dynamo=False)
    np.savez("x.npz", x=x.numpy())
    np.savez("samples.npz", x=samples.numpy())
    octavo.build("m.onnx", "int8", calibration="samples.npz", cache="m.cache", max_error=None, device=device).save(
        "m.engine"
    )

    rivals = {} if device == "cuda" else cpu_peers(x.numpy(), samples.numpy())
    inductor = gpu_peer_times(module, x) if device == "cuda" else {}
    ours = [command_line(device), python(device, x.numpy(), samples.numpy()), pytorch(module, device, x, samples)]
    rows = []
    for feature, title in FEATURES.items():
        if feature == "fp16" and device == "cpu":
            continue
        times = [least_ms(calls[feature]) if feature in calls else None for calls in ours]
        times.append(float(output_of("time_feature", feature, device)))
        theirs = [(least_ms(calls[feature]), peer) for peer, calls in rivals.items() if feature in calls]
        theirs += [(inductor[feature], "Inductor FP16")] if feature in inductor else []
        best = f"{text(min(theirs)[0])}, {min(theirs)[1]}" if theirs else ""
        rows.append([name, title, *map(text, times), best])
    return rows


def text(ms: float | None) -> str:
    return "" if ms is None else f"{ms:,.0f}" if ms >= 100 else f"{ms:.3g}"


def main() -> None:
    parser = tables.parser(__doc__)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--models", nargs="+", default=list(MODELS), choices=list(MODELS))
    options, rows = parser.parse_args(), []
    for name in options.models:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            rows += measure(name, options.device)
            hardware = octavo.load("m.engine", options.device).hardware
    header = ["Model", "Feature", "Command line", "Python", "PyTorch", "C++", "Fastest peer"]
    tables.publish(f"interfaces {options.device}", f"{hardware}. Milliseconds.", header, rows, options.write)


if __name__ == "__main__":
    main()
