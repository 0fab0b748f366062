"""`octavo::run`, the one operator through which PyTorch calls engines. libtorch/octavo_torch.cc is its twin."""

import hashlib
import json
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import torch

from .. import _native
from .._engine import Engine, deserialize
from .._native import Error

Shapes = tuple[Sequence[int], ...]
MOST_REMEMBERED_SHAPES = 256

_library = torch.library.Library("octavo", "DEF")
_library.define("run(Tensor engine, str signature, Tensor[] inputs) -> Tensor[]")


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.by_stream: dict[int, _native.AddressContext] = {}
        self.latest: _native.AddressContext | None = None


class Runner:
    """One engine on one device. Each thread and stream has scratch memory of its own."""

    def __init__(self, engine: Engine, device: torch.device) -> None:
        self._engine, self._device = engine, device
        self._input_types, self._output_types = (
            [getattr(torch, info.dtype) for info in infos] for infos in (engine.inputs, engine.outputs)
        )
        self._output_shapes: dict[Shapes, Sequence[Sequence[int]] | None] = {}
        self._threads = _ThreadState()
        self._captured: set[_native.AddressContext] = set()

    def __call__(self, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        device = self._device
        if [x.dtype for x in inputs] != self._input_types or any(x.device != device for x in inputs):
            inputs = self._conformed(inputs)
        inputs = [x.contiguous() for x in inputs]
        stream = 0 if device.index is None else torch._C._cuda_getCurrentRawStream(device.index)
        context, shapes = self._context_for(stream), tuple([x.shape for x in inputs])
        if shapes not in self._output_shapes:
            if len(self._output_shapes) > MOST_REMEMBERED_SHAPES:
                self._output_shapes = {}
            self._output_shapes[shapes] = context.output_shapes(shapes)
        if (output_shapes := self._output_shapes.get(shapes)) is None:
            results = self._engine.run(dict(zip((info.name for info in self._engine.inputs), inputs, strict=True)))
            return [torch.as_tensor(result, device=device) for result in results.values()]
        outputs = [
            torch.empty(s, dtype=t, device=device) for s, t in zip(output_shapes, self._output_types, strict=True)
        ]
        context.run([x.data_ptr() for x in inputs], shapes, [y.data_ptr() for y in outputs], output_shapes, stream)
        return outputs

    def _context_for(self, stream: int) -> _native.AddressContext:
        state = self._threads
        # A graph keeps its scratch memory for good, and a capture cannot allocate: it takes over the warm-up's.
        if stream != 0 and state.latest is not None and torch.cuda.is_current_stream_capturing():
            self._captured.add(state.latest)
            state.by_stream = {key: each for key, each in state.by_stream.items() if each is not state.latest}
            return state.latest
        if stream not in state.by_stream:
            state.by_stream[stream] = _native.AddressContext(self._engine._native)
        state.latest = state.by_stream[stream]
        return state.latest

    def _conformed(self, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        for x, info, dtype in zip(inputs, self._engine.inputs, self._input_types, strict=True):
            widens = not dtype.is_floating_point and torch.promote_types(x.dtype, dtype) == dtype
            if x.dtype != dtype and not widens:
                raise Error(f"input '{info.name}' is {x.dtype}, but was compiled as {dtype}; call .to({dtype}) on it")
            if x.device != self._device and x.dim() > 0:
                raise Error(f"input '{info.name}' is on {x.device}, but the module runs on {self._device}; move it")
        return [x.to(self._device, dtype) for x, dtype in zip(inputs, self._input_types, strict=True)]


_runners: dict[tuple[str, torch.device], Runner] = {}
_loading = threading.Lock()


def device_of(inputs: Sequence[torch.Tensor]) -> torch.device:
    """PyTorch lets a scalar on the CPU join tensors anywhere."""
    return (
        inputs[0].device if inputs[0].dim() > 0 else next((x.device for x in inputs if x.dim() > 0), inputs[0].device)
    )


def register(engine: Engine, data: torch.Tensor, signature: str) -> Runner:
    """Keeps the engine for as long as its bytes live."""
    device = torch.device(engine.device)
    runner = _runners[signature, device] = Runner(engine, device)
    weakref.finalize(data.untyped_storage(), _runners.pop, (signature, device), None)
    return runner


def run(engine: torch.Tensor, signature: str, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    device = device_of(inputs)
    if (runner := _runners.get((signature, device))) is None:
        if device.type not in ("cpu", "cuda"):
            raise Error(f"the inputs are on {device}; move them to the CPU or an NVIDIA GPU")
        with _loading:
            data, threads = engine.cpu().numpy().tobytes(), json.loads(signature)["threads"]
            runner = _runners.get((signature, device)) or register(
                deserialize(data, str(device), threads or torch.get_num_threads()), engine, signature
            )
    return runner(inputs)


def signature_of(engine: Engine, data: bytes, tried: Sequence[Shapes], threads: int | None) -> str:
    """What a tracer must know without reading the bytes. An output's size is a number, [input, axis], or null."""
    context = _native.AddressContext(engine._native)
    results = [context.output_shapes(shapes) for shapes in tried]
    axes = [[i, axis] for i, shape in enumerate(tried[0]) for axis in range(len(shape))]

    def size_of(output: int, axis: int, declared: int | None) -> Any:
        seen = [None if shapes is None else shapes[output][axis] for shapes in results]
        if declared is not None or None in seen:
            return declared
        if len(set(seen)) == 1:
            return seen[0] if all(None not in (info.shape or ()) for info in engine.inputs) else None
        return next(([i, n] for i, n in axes if seen == [shapes[i][n] for shapes in tried]), None)

    outputs = [
        [info.dtype, [size_of(i, axis, size) for axis, size in enumerate(info.shape or ())]]
        for i, info in enumerate(engine.outputs)
    ]
    identity = hashlib.blake2b(data, digest_size=16).hexdigest()
    return json.dumps({"id": identity, "threads": threads, "outputs": outputs}, separators=(",", ":"))


def _run_fake(engine: torch.Tensor, signature: str, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    def resolved(size: Any) -> Any:
        if size is None:
            return torch.library.get_ctx().new_dynamic_size()
        return size if isinstance(size, int) else inputs[size[0]].shape[size[1]]

    return [
        torch.empty([resolved(size) for size in shape], dtype=getattr(torch, dtype), device=device_of(inputs))
        for dtype, shape in json.loads(signature)["outputs"]
    ]


for _key, _kernel in (("CompositeExplicitAutograd", run), ("Autograd", torch.library.fallthrough_kernel)):
    _library.impl("run", _kernel, _key)
torch.library.register_fake("octavo::run", _run_fake, lib=_library)
