"""How the benchmarks time a call, on each device."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch

import octavo

ROUNDS = 12


def least_ms(calls: Sequence[Callable[[], Any]], rounds: int = ROUNDS) -> list[float]:
    """On the CPU, where they take turns so that all meet the same noise."""
    least = [float("inf")] * len(calls)
    for _ in range(rounds):
        for i, call in enumerate(calls):
            for _ in range(2):  # the second finds its weights in the cache
                start = time.perf_counter()
                call()
                least[i] = min(least[i], 1000 * (time.perf_counter() - start))
    return least


def median_ms(call: Callable[[], Any]) -> float:
    times = []
    for _ in range(9):
        start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        call()
        start.record()
        for _ in range(20):
            call()
        stop.record()
        stop.synchronize()
        times.append(start.elapsed_time(stop) / 20)
    return statistics.median(times)


def octavo_call(engine: octavo.Engine, inputs: dict[str, torch.Tensor]) -> Callable[[], Any]:
    context, outputs = engine.context(), engine.run(inputs)
    return lambda: context.run(inputs, outputs)


def inductor_call(model: torch.nn.Module, inputs: Sequence[torch.Tensor], turn: Any) -> Callable[[], None]:
    """FP16 with frozen weights, channels last, replayed as a CUDA graph. `turn` is a lock on the GPU."""
    torch.backends.cudnn.benchmark = True
    torch._inductor.config.freezing = True
    torch._inductor.config.compile_threads = 2
    model = model.cuda().half().to(memory_format=torch.channels_last)
    halves = [x.half() if x.is_floating_point() else x for x in inputs]
    halves = [x.to(memory_format=torch.channels_last) if x.dim() == 4 else x for x in halves]
    with torch.no_grad():
        with turn:  # cuDNN picks its algorithms with the GPU to itself
            model(*halves)
            torch.cuda.synchronize()
        compiled = torch.compile(model, dynamic=False)
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(3):
                compiled(*halves)
        torch.cuda.synchronize()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            compiled(*halves)
    return lambda keep=(compiled, halves): graph.replay()
