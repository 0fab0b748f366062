"""Checks and times models of many kinds: beside ONNX Runtime on one CPU thread, or beside Inductor on the GPU.

Each engine is saved and loaded again. A network is held to ONNX Runtime at its smallest, usual and largest shape, and
timed at the usual one. Further ONNX files are only timed.
"""

import multiprocessing
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import octavo
import peers
import tables
import timing
import zoo

Arrays = dict[str, Any]
PRECISIONS = {"cpu": ["fp32", "int8"], "cuda": ["fp32", "fp16", "int8"]}
# Otherwise an open size is 1 on the first axis, and 320 on others.
SPECIAL_INPUTS = {
    "silero_vad": {"input": np.ones((1, 576), "f"), "state": np.zeros((2, 1, 128), "f"), "sr": np.array(16000)}
}


def decibels(actual: Arrays, expected: Arrays) -> float:
    """Of the worst output."""
    ratios = (
        np.square(y, dtype=float).sum() / np.square(actual[name] - y, dtype=float).sum() for name, y in expected.items()
    )
    return float(10 * np.log10(min(ratios)))


def inputs_for(model: Path) -> Arrays:
    random = np.random.default_rng(0)
    return SPECIAL_INPUTS.get(model.stem) or {
        info.name: random.random([size or (320 if axis else 1) for axis, size in enumerate(info.shape or ())]).astype(
            info.dtype
        )
        for info in octavo.build(model, device="cpu").inputs
    }


def engines_for(model: Path, samples: list[Arrays], device: str) -> list[octavo.Engine]:
    engines = []
    for precision in PRECISIONS[device]:
        with tempfile.NamedTemporaryFile() as file:
            octavo.build(
                model,
                precision,
                calibration=samples if precision == "int8" else None,
                device="cpu",
                threads=2,
                max_error=None,
            ).save(file.name)
            engines.append(octavo.load(file.name, device, threads=1))
    return engines


def prepare(name: str, device: str, folder: Path) -> tuple[Path, list[octavo.Engine], Arrays, list[str]]:
    """The model, its engines, the inputs to time, and each engine's least agreement with ONNX Runtime."""
    if name not in zoo.NETWORKS:
        inputs = inputs_for(Path(name))
        return Path(name), engines_for(Path(name), [inputs], device), inputs, [""] * len(PRECISIONS[device])
    network = zoo.NETWORKS[name]
    model = network.export(folder / f"{list(zoo.NETWORKS).index(name)}.onnx")
    shapes = [network.smallest, network.largest, *[network.usual] * 4, *[network.smallest] * 4]
    cases = [{key: x.numpy() for key, x in network.inputs(shape, seed).items()} for seed, shape in enumerate(shapes)]
    engines, checked = engines_for(model, cases[3:], device), cases[:3]
    expected = list(map(peers.onnx_runtime(model, 2), checked))
    agreement = [min(map(decibels, map(engine.run, checked), expected)) for engine in engines]
    return model, engines, cases[2], [f"{value:.0f}" for value in agreement]


def row_of(
    name: str, inputs: Arrays, peer: float | None, times: list[float], compared: int, agreement: list[str]
) -> list[str]:
    shape = "x".join(map(str, next(iter(inputs.values())).shape))
    ratio = [f"{peer:.3f}", f"{times[compared] / peer:.2f}"] if peer else ["", ""]
    label = name if name in zoo.NETWORKS else Path(name).stem
    return [label, shape, *(f"{taken:.3f}" for taken in times), *ratio, " / ".join(filter(None, agreement))]


def measure_on_cpu(name: str, folder: Path) -> list[str]:
    model, engines, inputs, agreement = prepare(name, "cpu", folder)
    runs = [peers.onnx_runtime(model, 1), *(engine.run for engine in engines)]
    peer, *times = timing.least_ms([partial(run, inputs) for run in runs])
    return row_of(name, inputs, peer, times, 0, agreement)


def measure_on_gpu(name: str, folder: Path, ready: Any, turn: Any) -> list[str]:
    """Each model has a process. They compile side by side, then take turns on the GPU."""
    try:
        torch.set_num_threads(2)
        _, engines, inputs, agreement = prepare(name, "cuda", folder)
        on_gpu = {key: torch.from_numpy(x).cuda() for key, x in inputs.items()}
        calls = [timing.octavo_call(engine, on_gpu) for engine in engines]
        peer = (
            timing.inductor_call(zoo.NETWORKS[name].make(), list(on_gpu.values()), turn)
            if name in zoo.NETWORKS
            else None
        )
        torch.cuda.synchronize()
    except Exception as error:
        return [name, f"failed: {error!r}"]
    finally:
        ready.wait()
    with turn:
        return row_of(
            name, inputs, timing.median_ms(peer) if peer else None, list(map(timing.median_ms, calls)), 1, agreement
        )


def main() -> None:
    parser = tables.parser(__doc__)
    parser.add_argument("files", nargs="*", help="further ONNX files")
    parser.add_argument("--device", choices=PRECISIONS, default="cpu")
    parser.add_argument("--networks", nargs="*", choices=zoo.NETWORKS, default=list(zoo.NETWORKS))
    options = parser.parse_args()
    names, spawn = [*options.networks, *options.files], multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder:
        if options.device == "cpu":
            rows = [measure_on_cpu(name, Path(folder)) for name in names]
            caption = (
                f"{octavo.build(next(Path(folder).iterdir()), device='cpu', threads=1).hardware}. {peers.versions()}."
            )
        else:
            with spawn.Manager() as manager, spawn.Pool(len(names)) as pool:
                shared = (Path(folder), manager.Barrier(len(names)), manager.Lock())
                rows = pool.starmap(measure_on_gpu, [(name, *shared) for name in names], chunksize=1)
            caption = f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}."
    peer = ["ONNX Runtime FP32", "FP32 over it"] if options.device == "cpu" else ["Inductor FP16", "FP16 over it"]
    header = ["Model", "Input", *map(str.upper, PRECISIONS[options.device]), *peer, "Least dB"]
    tables.publish(f"breadth {options.device}", f"{caption} Milliseconds per run.", header, rows, options.write)


if __name__ == "__main__":
    main()
