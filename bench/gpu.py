"""Times octavo's INT8 engines beside PyTorch Inductor in FP16, with inputs already on the GPU.

Each case has a process of its own. They compile side by side, then take turns on the GPU.
"""

import multiprocessing
import os
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import octavo
import tables
import timing
import zoo

# Batch sizes. One dynamic engine serves all of a model's.
TUNED_ON = {
    "ResNet-50": (1, 8, 128),
    "ResNet-18": (1,),
    "MobileNetV2": (1, 128),
    "YOLOv8n": (1, 16),
    "YOLO11s": (1, 16),
    "BERT-base": (1, 32),
    "ViT-B/16": (1, 32),
}
OTHERS = {
    "RegNetY-1.6GF": (1, 64),
    "EfficientNet-B0": (1, 64),
    "U-Net": (1, 16),
    "ConvNeXt-T": (1, 64),
    "DETR": (1, 8),
    "Whisper-tiny encoder": (1, 16),
}
ON_OLDER_KERNELS = ("ResNet-50", "YOLOv8n")


def build_engines(name: str, folder: Path) -> None:
    network = zoo.ALL[name]
    model, samples = (
        network.export(folder / f"{zoo.file_name(name)}.onnx"),
        [network.arrays(1, seed) for seed in range(2)],
    )
    octavo.build(model, "int8", calibration=samples, device="cpu", threads=2, max_error=None).save(
        model.with_suffix(".int8")
    )
    if name in OTHERS:
        octavo.build(model, "fp16", device="cpu").save(model.with_suffix(".fp16"))


def octavo_call(engine_file: Path, inputs: dict[str, torch.Tensor], kernels: str = "") -> Callable[[], None]:
    os.environ["OCTAVO_CUDA_KERNELS"] = kernels
    return timing.octavo_call(octavo.load(engine_file, device="cuda"), inputs)


def measure(name: str, batch: int, folder: Path, ready: Any, turn: Any) -> list[float]:
    """Inductor's time, INT8's, and that of FP16 or of the older kernels."""
    try:
        if batch == 1:
            build_engines(name, folder)
        inputs = {key: x.cuda() for key, x in zoo.ALL[name].batch(batch, seed=9).items()}
        calls = [timing.inductor_call(zoo.ALL[name].make(), list(inputs.values()), turn)]
    finally:
        ready.wait()
    try:
        engine = folder / f"{zoo.file_name(name)}.int8"
        calls.append(octavo_call(engine, inputs))
        if name in OTHERS:
            calls.append(octavo_call(engine.with_suffix(".fp16"), inputs))
        if name in ON_OLDER_KERNELS:
            calls.append(octavo_call(engine, inputs, "sm_80"))
        torch.cuda.synchronize()
    finally:
        ready.wait()
    with turn:
        times = list(map(timing.median_ms, calls))
    print(name, batch, *(f"{each:.3f}" for each in times))
    return times


def rows_for(times: dict[tuple[str, int], list[float]]) -> list[list[object]]:
    rows: list[list[object]] = []
    for (name, batch), (peer, *ours) in times.items():
        cells = [cell for each in ours for cell in (f"{each:.3f}", f"{peer / each:.2f}x")]
        rows.append([name, "x".join(map(str, (batch, *zoo.ALL[name].usual[1:]))), f"{peer:.3f}", *[*cells, "", ""][:4]])
    return rows


def main() -> None:
    parser = tables.parser(__doc__)
    parser.add_argument("--models", nargs="+", choices=TUNED_ON | OTHERS, default=list(TUNED_ON | OTHERS))
    options = parser.parse_args()
    cases = [(name, batch) for name in options.models for batch in (TUNED_ON | OTHERS)[name]]
    spawn = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, spawn.Manager() as manager, spawn.Pool(len(cases)) as pool:
        shared = (Path(folder), manager.Barrier(len(cases)), manager.Lock())
        times = dict(zip(cases, pool.starmap(measure, [(*case, *shared) for case in cases], chunksize=1), strict=True))

    caption = f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}. Milliseconds per run."
    header = ["Model", "Input", "Inductor FP16", "octavo INT8", "Speed-up"]
    tuned_on, others = (
        {case: each for case, each in times.items() if case[0] in group} for group in (TUNED_ON, OTHERS)
    )
    tables.publish("gpu", caption, [*header, "`mma.sync` only", "Speed-up"], rows_for(tuned_on), options.write)
    if others:
        leads = [
            [each[0] / each[1] for case, each in others.items() if (case[1] == 1) == small] for small in (True, False)
        ]
        small, large = map(statistics.geometric_mean, leads)
        caption += f" INT8's geometric mean is {small:.2f}x at batch 1 and {large:.2f}x at the large batches."
        tables.publish("gpu others", caption, [*header, "octavo FP16", "Speed-up"], rows_for(others), options.write)


if __name__ == "__main__":
    main()
