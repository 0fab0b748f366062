"""Times calibration of ResNet-50 beside a plain FP32 run and the peers' quantizers, and measures its memory."""

import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import octavo
import tables

METHODS = ["minmax", "entropy", "percentile", "mse"]
PHOTOS = 256
Batches = list[dict[str, Any]]


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def noise(count: int, size: int) -> Iterator[Any]:
    random = np.random.default_rng(0)
    return (random.random((1, 3, size, size), np.float32) for _ in range(count))


def peak_megabytes(model: Path, samples: int, device: str) -> float:
    octavo.build(model, "int8", calibration=noise(samples, 64), method="entropy", device=device, max_error=None)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def peer_jobs(model: Path, batches: Batches) -> dict[str, Callable[[], object]]:
    import peers

    result = model.with_name("theirs.onnx")
    return {
        "ONNX Runtime, min-max": lambda: peers.quantize_with_onnx_runtime(model, iter(batches), result),
        "NNCF": lambda: peers.quantize_with_nncf(model, batches),
    }


def main() -> None:
    import models

    parser = tables.parser(__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    photos = sorted(options.photos.glob("*.jpg"))
    # Made first, while this process is small: a child's peak starts at its parent's size.
    with multiprocessing.get_context("forkserver").Pool(2) as pool, tempfile.TemporaryDirectory() as folder:
        model = models.export(models.make("resnet50"), Path(folder) / "model.onnx", any_size=True)
        few, many = pool.starmap(peak_megabytes, [(model, count, options.device) for count in (200, 5000)], 1)
        batches = [{"x": octavo.load_photo(photo, "imagenet")} for photo in photos[:PHOTOS]]
        build = partial(octavo.build, model, "int8", device=options.device, max_error=None)
        engine = octavo.build(model, device=options.device)
        engine.run(batches[0])
        jobs: dict[str, Callable[[], object]] = {"Running the FP32 engine": lambda: list(map(engine.run, batches))}
        jobs |= {f"octavo, {method}": partial(build, calibration=batches, method=method) for method in METHODS}
        jobs[f"octavo, {len(photos)} JPEG files"] = partial(build, calibration=options.photos, preprocess="imagenet")
        if options.device == "cpu":
            jobs |= peer_jobs(model, batches)
        times = {label: seconds(job) for label, job in jobs.items()}
    caption = (
        f"{engine.hardware}. Peak host memory with entropy ranges on 64x64 inputs: {few:.0f} MiB for 200 samples, "
        f"{many:.0f} MiB for 5,000."
    )
    rows = [[label, f"{taken:.1f}"] for label, taken in times.items()]
    tables.publish(f"calibration {options.device}", caption, ["Work", "Seconds"], rows, options.write)


if __name__ == "__main__":
    main()
