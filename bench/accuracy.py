"""Measures what INT8 loses with default settings, in octavo and in NNCF, on trained models.

DATA is the public test data. Exported models and drawn photos are kept in WORK.
"""

import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import octavo
import peers
import tables
from tasks import TASKS, Task, drawn


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def shown(values: Sequence[float]) -> str:
    mean = np.mean(values)
    text = "" if np.isinf(mean) else f"{mean:.4f}" if mean < 1 else f"{mean:.1f}"
    return text if len(values) == 1 else f"{text} ({', '.join(f'{value:.1f}' for value in values)})"


def measure(name: str, task: Task, device: str | None) -> list[list[object]]:
    def results(run: peers.Run) -> list[Any]:
        return [run(inputs) for inputs in task.evaluation]

    count = len(task.calibration) * 2 // 3 if task.draws > 1 else len(task.calibration)
    draws = [drawn(task.calibration, count, seed) for seed in range(task.draws)]
    exact = results(peers.onnx_runtime(task.model))
    builds = [timed(partial(octavo.build, task.model, "int8", calibration=draw, device=device)) for draw in draws]
    ours = [results(engine.run) for engine, _ in builds]
    share = min(engine.report["int8_share"] for engine, _ in builds)
    seconds, theirs = f"{np.mean([each for _, each in builds]):.0f}", []
    if task.draws == 1:
        network, their_seconds = timed(lambda: peers.quantize_with_nncf(task.model, draws[0], task.is_transformer))
        seconds, theirs = f"{seconds} / {their_seconds:.0f}", [results(peers.openvino(network))]

    rows: list[list[object]] = []
    for label, score in task.scores.items():
        figures = [shown([score(each, exact) for each in runs]) if runs else "" for runs in ([exact], ours, theirs)]
        rows.append([name, label, *figures, *(("", "") if rows else (f"{share:.0%}", seconds))])
        print(*rows[-1], flush=True)
    return rows


def main() -> None:
    parser = tables.parser(__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--models", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--device")
    options = parser.parse_args()
    options.work.mkdir(exist_ok=True)
    rows = []
    with np.errstate(divide="ignore"):
        for name in options.models:
            rows += measure(name, TASKS[name](options.data, options.work), options.device)
    hardware = octavo.build(options.data / "models" / "mnist_cntk.onnx", device=options.device).hardware
    header = ["Model", "Measure", "FP32", "octavo", "NNCF", "In INT8", "Seconds to build, octavo / NNCF"]
    tables.publish("accuracy", f"{hardware}; {peers.versions('nncf', 'openvino')}.", header, rows, options.write)


if __name__ == "__main__":
    main()
