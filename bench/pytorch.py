"""Times what a call through PyTorch adds to the bare engine, and two ported models beside Inductor on a GPU."""

import contextlib
import copy
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch

import models
import octavo.torch
import tables
import timing

sys.path.append(str(Path(__file__).resolve().parent.parent / "examples"))
import video_decoder

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def microseconds(call: Callable[[], object], calls: int = 200) -> float:
    times = []
    for _ in range(30):
        start = time.perf_counter()
        for _ in range(calls):
            call()
        times.append((time.perf_counter() - start) / calls)
        if DEVICE == "cuda":
            torch.cuda.synchronize()
    return 1e6 * float(np.median(times))


def overheads() -> list[list[object]]:
    x = torch.rand(1, 8, device=DEVICE)
    compiled = octavo.torch.compile(torch.nn.Linear(8, 8).eval().to(DEVICE), x)
    [data] = (bytes(each.engine.numpy()) for each in compiled.modules() if isinstance(each, octavo.torch.EngineModule))
    engine, script = octavo.deserialize(data, DEVICE), torch.jit.script(compiled)
    context, arrays = engine.context(), ({engine.inputs[0].name: x}, {engine.outputs[0].name: torch.empty_like(x)})
    calls = {
        "A bare context": lambda: context.run(*arrays),
        "A module": lambda: compiled(x),
        "Its script": lambda: script(x),
    }
    return [[name, f"{microseconds(call):.1f}"] for name, call in calls.items()]


def beside_inductor() -> list[list[object]]:
    latents = {name: torch.tensor(x, device=DEVICE) for name, x in next(video_decoder.load_data()).items()}
    latents["y_hat"] = torch.randn(1, 256, 100, 160, device=DEVICE).round()
    rows: list[list[object]] = []
    for name, module, inputs in (
        ("ResNet-18, 768x1024", models.make("resnet18"), [torch.rand(1, 3, 768, 1024, device=DEVICE)]),
        ("Video decoder, 100x160", video_decoder.make_decoder(), list(latents.values())),
    ):
        ours = octavo.torch.compile(module.to(DEVICE), inputs, "int8", calibration=[inputs], max_error=None)
        theirs = timing.inductor_call(copy.deepcopy(module), inputs, contextlib.nullcontext())
        times = [timing.median_ms(call) for call in (theirs, partial(ours, *inputs))]
        rows.append([name, *(f"{each:.3f}" for each in times), f"{times[0] / times[1]:.2f}x"])
    return rows


def main() -> None:
    options = tables.parser(__doc__).parse_args()
    name = torch.cuda.get_device_name() if DEVICE == "cuda" else "The CPU"
    caption = f"{name}, PyTorch {torch.__version__}."
    tables.publish("calls", caption, ["A tiny model through", "Microseconds"], overheads(), options.write)
    if DEVICE == "cuda":
        tables.publish(
            "ported", caption, ["Model", "Inductor FP16", "octavo INT8", "Speed-up"], beside_inductor(), options.write
        )


if __name__ == "__main__":
    main()
