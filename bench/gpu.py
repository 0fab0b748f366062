"""Times octavo's INT8 engines beside PyTorch Inductor in FP16, with inputs already on the GPU.

Each case has a process of its own. They compile side by side, then take turns on the GPU.
"""

import multiprocessing
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import models
import octavo
import tables
import timing

Shape = tuple[int, ...]
# One engine serves all of a model's shapes.
CASES: dict[str, list[Shape]] = {
    "resnet50": [(1, 3, 224, 224), (8, 3, 224, 224), (128, 3, 224, 224)],
    "resnet18": [(1, 3, 768, 1024)],
    "yolov8n": [(1, 3, 640, 640), (8, 3, 640, 640)],
    "yolov8s": [(1, 3, 640, 640), (8, 3, 640, 640)],
    "mobilenet_v2": [(1, 3, 224, 224), (128, 3, 224, 224)],
}


def build_engine(name: str, folder: Path) -> None:
    shape = CASES[name][0]
    model = models.export(models.make(name), folder / f"{name}.onnx", any_size=shape[2:] != (224, 224))
    batches = (models.images((2, *shape[1:]), seed) for seed in range(2))
    octavo.build(model, "int8", calibration=batches, device="cpu", threads=2, max_error=None).save(
        folder / f"{name}.engine"
    )


def octavo_call(engine_file: Path, x: torch.Tensor, kernels: str) -> Callable[[], None]:
    os.environ["OCTAVO_CUDA_KERNELS"] = kernels
    return timing.octavo_call(octavo.load(engine_file, device="cuda"), {"x": x})


def measure(name: str, shape: Shape, folder: Path, ready: Any, turn: Any) -> list[object]:
    try:
        if shape == CASES[name][0]:
            build_engine(name, folder)
        x = models.images(shape, seed=9).cuda()
        inductor = timing.inductor_call(models.make(name), [x], turn)
        ready.wait()
        calls = [inductor, *(octavo_call(folder / f"{name}.engine", x, kernels) for kernels in ("", "sm_80"))]
        torch.cuda.synchronize()
        ready.wait()
    except Exception:
        ready.abort()
        raise
    with turn:
        peer, best, portable = map(timing.median_ms, calls)
    times = [f"{peer:.3f}", f"{best:.3f}", f"{peer / best:.2f}x", f"{portable:.3f}", f"{peer / portable:.2f}x"]
    return [name, "x".join(map(str, shape)), *times]


def main() -> None:
    parser = tables.parser(__doc__)
    parser.add_argument("--models", nargs="+", choices=CASES, default=list(CASES))
    options = parser.parse_args()
    cases = [(name, shape) for name in options.models for shape in CASES[name]]
    spawn = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, spawn.Manager() as manager, spawn.Pool(len(cases)) as pool:
        shared = (Path(folder), manager.Barrier(len(cases)), manager.Lock())
        rows = pool.starmap(measure, [(*case, *shared) for case in cases], chunksize=1)
    caption = f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}. Milliseconds per run."
    header = ["Model", "Input", "Inductor FP16", "octavo INT8", "Speed-up", "`mma.sync` only", "Speed-up"]
    tables.publish("gpu", caption, header, rows, options.write)


if __name__ == "__main__":
    main()
