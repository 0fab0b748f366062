"""Measures what a small call costs on the CPU, and the time and memory that each runtime needs for ResNet-50."""

import importlib
import multiprocessing
import time
import timeit
from pathlib import Path

import numpy as np

import peers
import tables

RUNTIMES = {".engine": "octavo", ".qdq": "onnxruntime", ".xml": "openvino"}


def peak_megabytes() -> float:
    [line] = (line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    return int(line.split()[1]) * 1024 / 1e6


def load_and_run(model: Path) -> list[float]:
    """In a new process, which imports only the runtime that it measures."""
    inputs, before = {"x": np.random.default_rng(0).random((1, 3, 224, 224), np.float32)}, peak_megabytes()
    runtime = importlib.import_module(RUNTIMES[model.suffix])
    start = time.perf_counter()
    if model.suffix == ".engine":
        run = runtime.load(model, "cpu", 1).run
    else:
        run = (peers.onnx_runtime if model.suffix == ".qdq" else peers.openvino)(model, 1)
    loaded = time.perf_counter()
    run(inputs)
    return [1000 * (loaded - start), 1000 * (time.perf_counter() - start), peak_megabytes() - before]


def small_call_microseconds(work: Path) -> float:
    import torch

    import octavo

    torch.onnx.export(torch.nn.Linear(8, 8), (torch.rand(1, 8),), work / "tiny.onnx", input_names=["x"], dynamo=False)
    engine, inputs = octavo.build(work / "tiny.onnx", device="cpu"), {"x": np.ones((1, 8), np.float32)}
    return min(timeit.repeat(lambda: engine.run(inputs), number=1000, repeat=20)) * 1000


def main() -> None:
    import cpu

    parser = tables.parser(__doc__)
    parser.add_argument("work", type=Path, help="as for cpu.py")
    options = parser.parse_args()
    model = cpu.prepare("ResNet-50", options.work)
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        tries = {
            name: pool.map(load_and_run, [model.with_suffix(suffix)] * 3, chunksize=1)
            for suffix, name in RUNTIMES.items()
        }
    rows = [[name, *(f"{min(column):.0f}" for column in zip(*each, strict=True))] for name, each in tries.items()]
    tiny = small_call_microseconds(options.work)
    caption = f"ResNet-50 in INT8 on one thread, least of three. `run` on a tiny model takes {tiny:.1f} microseconds."
    tables.publish(
        "footprint",
        caption,
        ["Runtime", "Load, ms", "To the first result, ms", "Peak MB, the library included"],
        rows,
        options.write,
    )


if __name__ == "__main__":
    main()
