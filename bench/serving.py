"""Times what surrounds a GPU engine's kernels: building, loading, tuning, new sizes, and inputs in host memory."""

import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import octavo
import tables
import timing
import zoo

Rows = Iterator[tuple[str, str]]


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def calibrated(name: str, folder: Path) -> Callable[..., octavo.Engine]:
    """Gives a function that builds the model from its cache."""
    model = zoo.ALL[name].export(folder / f"{name}.onnx")
    build = partial(octavo.build, model, "int8", cache=model.with_suffix(".cache"), max_error=None)
    build(calibration=[zoo.ALL[name].arrays(1)], device="cpu")
    return build


def gpu_ms(engine: octavo.Engine, shape: zoo.Shape) -> float:
    x = torch.rand(shape, device="cuda")
    return timing.median_ms(
        timing.octavo_call(engine, {"x": (x * 255).byte() if engine.inputs[0].dtype == "uint8" else x})
    )


def start_up(folder: Path) -> Rows:
    engine, flags = (
        folder / "r.engine",
        ["--int8", "--max-error", "none", "--calibration-cache", folder / "ResNet-50.cache", "--quiet"],
    )
    built = seconds(
        lambda: subprocess.run(["octavo", "convert", folder / "ResNet-50.onnx", *flags, "-o", engine], check=True)
    )
    yield "ResNet-50: `convert` with a cache, in a new process", f"{built:.1f} s"
    x = torch.rand(1, 3, 224, 224, device="cuda")
    yield (
        "Load it; load it and run once",
        f"{seconds(lambda: octavo.load(engine)):.2f} s; {seconds(lambda: octavo.load(engine).run(x)):.2f} s",
    )
    report = subprocess.check_output(
        ["octavo", "bench", engine, "--input-shapes", "x:[128,3,224,224]", "--seconds", "0.2", "--json", "--quiet"]
    )
    yield "Its activations at batch 128", f"{json.loads(report)['scratch_bytes'] / 1e6:.0f} MB"


def from_the_host(engine: octavo.Engine, kind: str) -> Rows:
    info = engine.inputs[0]
    batches = [np.random.default_rng(0).integers(0, 2, (128, *(info.shape or ())[1:])).astype(info.dtype)] * 20  # type: ignore[arg-type]
    ways: list[Callable[..., Any]] = [partial(map, engine.run), engine.map]
    one, many = (min(seconds(partial(list, way(batches))) for _ in range(3)) * 1000 / len(batches) for way in ways)
    yield f"Batch 128 from NumPy as {kind}: `run`; `map`", f"{one:.2f} ms; {many:.2f} ms"


def resnet(folder: Path) -> Rows:
    build = calibrated("ResNet-50", folder)
    yield from start_up(folder)
    yield from from_the_host(build(), "floats")
    pixels = build(pixels=True, preprocess=octavo.Preprocess(divisor=255))
    yield from from_the_host(pixels, "pixels")
    rate, batch = max((batch * 1000 / gpu_ms(pixels, (batch, 224, 224, 3)), batch) for batch in (128, 256, 512, 1024))
    yield "Pixels on the GPU, at the best batch", f"{rate:,.0f} images/s at {batch}"
    shape = (128, 3, 224, 224)
    default, tuned = (gpu_ms(build(shapes={"x": shape}, tune=tune), shape) for tune in (False, True))
    yield "Batch 128: default; `--tune`", f"{default:.3f} ms; {tuned:.3f} ms"


def detector(folder: Path) -> Rows:
    network = zoo.ALL["YOLOv8n"]
    engine = calibrated("YOLOv8n", folder)(shapes={"x": (network.smallest, network.usual, network.largest)})
    model = network.export(folder / "fixed.onnx", fixed_batch=1)
    fixed = octavo.build(model, "int8", calibration=[network.arrays(1)], device="cpu", max_error=None)
    times = (gpu_ms(each, network.usual) for each in (octavo.deserialize(fixed.serialize()), engine))
    yield "YOLOv8n at batch 1: fixed engine; dynamic", "; ".join(f"{each:.3f} ms" for each in times)

    context, flat, added = engine.context(), {engine.outputs[0].name: torch.empty(1 << 25, device="cuda")}, []
    for shape in [
        network.largest,
        network.smallest,
        network.usual,
        *((1 + i % 5, 3, 96 + 32 * (7 * i % 27), 96 + 32 * (11 * i % 27)) for i in range(27)),
    ]:
        run = partial(context.run, {"x": torch.rand(shape, device="cuda")}, flat)
        first, second, third = (seconds(run) for _ in range(3))
        added.append(1000 * (max(first, second) - third))
    yield (
        "What a new size adds, once the profile's three have run: median; most",
        f"{statistics.median(added[3:]):.1f} ms; {max(added[3:]):.1f} ms",
    )


def main() -> None:
    options = tables.parser(__doc__).parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for part in (resnet, detector):
            for row in part(Path(folder)):
                print(*row)
                rows.append(row)
    tables.publish("serving", f"{torch.cuda.get_device_name()}.", ["What", "Figure"], rows, options.write)


if __name__ == "__main__":
    main()
