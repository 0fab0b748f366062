"""Running, saving and loading engines."""

import json
import logging
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from . import _arrays, _native

Path = str | os.PathLike[str]
Options = TypeVar("Options", bound=_native.LoadOptions)


@dataclass(frozen=True)
class TensorInfo:
    """What a model declares about an input or output. A dynamic size is None, as is a shape of unknown rank."""

    name: str
    dtype: str
    shape: tuple[int | None, ...] | None


def _describe(info: _native.TensorInfo) -> TensorInfo:
    shape = None if info.shape is None else tuple(None if size < 0 else size for size in info.shape)
    return TensorInfo(info.name, info.dtype, shape)


class Context:
    """Runs an engine on the caller's buffers and stream. Each thread needs its own."""

    def __init__(self, native: _native.Context) -> None:
        self._native = native

    def output_shapes(self, input_shapes: Mapping[str, Sequence[int]]) -> dict[str, tuple[int, ...]]:
        shapes = self._native.output_shapes({name: list(shape) for name, shape in input_shapes.items()})
        return {name: tuple(shape) for name, shape in shapes.items()}

    def run(self, inputs: Mapping[str, Any], outputs: Mapping[str, Any], stream: int = 0) -> dict[str, tuple[int, ...]]:
        """Fills `outputs`, which have their exact shapes or are flat and large enough, and returns their shapes.

        With every array on the GPU this only enqueues work on `stream`, a cudaStream_t.
        """
        return {name: tuple(shape) for name, shape in self._native.run(dict(inputs), dict(outputs), stream).items()}

    def synchronize(self, stream: int = 0) -> None:
        """Waits for `stream`, and raises if a run on it met a fault such as an index out of range."""
        self._native.synchronize(stream)


class Engine:
    """A compiled model, from `build` or `load`. Threads may share one, and it pickles and copies."""

    def __init__(self, native: _native.Engine, device: str | None, threads: int | None) -> None:
        self._native = native
        self._asked_for = (device, threads)
        self.inputs = tuple(map(_describe, native.inputs()))
        self.outputs = tuple(map(_describe, native.outputs()))
        self._has_run = False
        self._input_names = [info.name for info in self.inputs]
        self._input_set = set(self._input_names)

    @property
    def device(self) -> str:
        """Either "cpu" or "cuda:N"."""
        return self._native.device()

    @property
    def hardware(self) -> str:
        """The processor's name and the kernels in use."""
        return self._native.hardware()

    @property
    def metadata(self) -> dict[str, str]:
        """The model's own metadata, such as class names."""
        return self._native.metadata()

    @property
    def profiles(self) -> list[dict[str, list[list[int]]]]:
        """For each profile, each input's smallest, usual and largest shape."""
        return [{name: list(ends.values()) for name, ends in profile.items()} for profile in self.report["profiles"]]

    @property
    def report(self) -> dict[str, Any]:
        """`precision`, `int8_share`, `samples`, and `layers` with each one's precision and the reason for it."""
        report: dict[str, Any] = json.loads(self._native.report())
        return report

    def run(self, inputs: Any) -> dict[str, Any]:
        """Takes a dict by name, or the one input. Outputs are NumPy arrays, or stay on the GPU if an input is there."""
        if self._has_run and _arrays.are_ready(self._input_set, inputs):
            return self._native.run(inputs)
        arrays = self._checked(inputs)
        return _arrays.like_inputs(self._native.run(_arrays.on_default_stream(arrays)), arrays)

    def map(self, batches: Iterable[Any]) -> Iterator[dict[str, Any]]:
        """Runs batches from host memory, in order. On a GPU it copies each while the one before is computed."""
        waiting: list[Callable[[], dict[str, Any]]] = []
        for batch in batches:
            waiting.append(self._native.start(self._checked(batch)))
            if len(waiting) > 1:
                yield waiting.pop(0)()
        yield from (finish() for finish in waiting)

    def _checked(self, inputs: Any) -> dict[str, Any]:
        arrays = _arrays.by_name(self._input_names, inputs)
        if not self._has_run:
            self._has_run = True
            if warning := self._native.range_warning(arrays):
                warnings.warn(warning, stacklevel=3)
        return arrays

    def context(self) -> Context:
        return Context(self._native.context())

    def serialize(self) -> bytes:
        """The bytes of the engine file."""
        return self._native.serialize()

    def save(self, path: Path) -> None:
        self._native.save(path)

    def export_onnx(
        self, path: Path, signed: bool = False, max_error: float | None = _native.DEFAULT_MAX_ERROR
    ) -> None:
        """Writes the model that the engine runs: Q/DQ ONNX if it is quantized. `signed` is the form for TensorRT."""
        self._native.export_onnx(path, signed, max_error)

    def export_tensorrt_cache(self, path: Path, max_error: float | None = _native.DEFAULT_MAX_ERROR) -> None:
        """Writes one scale per tensor of the original model. Like `signed`, it refuses past `max_error`."""
        self._native.export_tensorrt_cache(path, max_error)

    def __reduce__(self) -> tuple[Callable[..., "Engine"], tuple[Any, ...]]:
        return deserialize, (self._native.serialize(), *self._asked_for)

    def __repr__(self) -> str:
        return f"<octavo.Engine {self.report['precision']} on {self.device}>"


def with_device(options: Options, device: object, threads: int | None, recompile: bool = False) -> Options:
    if device is not None:
        options.set_device(str(device))
    options.threads, options.recompile = threads or 0, recompile
    options.log = logging.getLogger("octavo").info
    return options


def load(path: Path, device: str | None = None, threads: int | None = None, *, recompile: bool = False) -> Engine:
    """Opens an engine file, by default on the GPU if one is usable. `recompile` ignores the GPU code in it."""
    return Engine(_native.load(path, with_device(_native.LoadOptions(), device, threads, recompile)), device, threads)


def deserialize(
    data: bytes, device: str | None = None, threads: int | None = None, *, recompile: bool = False
) -> Engine:
    """The same, from the bytes of an engine file."""
    return Engine(
        _native.deserialize(data, with_device(_native.LoadOptions(), device, threads, recompile)), device, threads
    )
