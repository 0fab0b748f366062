"""Turns the bare addresses that `get_batch` returns into arrays."""

import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any

import numpy as np

from ... import Error
from . import _cuda

MOST_ITEMS_SEARCHED = 64


@dataclass(frozen=True)
class Extent:
    """Where an array lies."""

    address: int
    shape: tuple[int, ...]
    dtype: str
    owner: Any

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


def _extent_of(value: Any) -> Extent | None:
    kind = type(value)
    if hasattr(kind, "data_ptr") and hasattr(kind, "is_contiguous"):
        dtype = str(value.dtype).removeprefix("torch.")
        is_plain = str(value.layout) == "torch.strided" and hasattr(np, dtype)
        return Extent(value.data_ptr(), tuple(value.shape), dtype, value) if is_plain else None
    for protocol in ("__array_interface__", "__cuda_array_interface__"):
        if hasattr(kind, protocol) and hasattr(kind, "shape") and not isinstance(value, np.generic):
            interface = getattr(value, protocol)
            return Extent(interface["data"][0], tuple(interface["shape"]), np.dtype(interface["typestr"]).name, value)
    return None


def _extents_in(values: Sequence[Any]) -> Iterator[Extent]:
    for value in values:
        items = list(value.values()) if isinstance(value, dict) else value
        for item in items[:MOST_ITEMS_SEARCHED] if isinstance(items, (tuple, list)) else [value]:
            if extent := _extent_of(item):
                yield extent


def call_keeping_locals(function: Callable[..., Any], *arguments: Any) -> tuple[Any, list[Any]]:
    """The result, and what the call would have freed: first whatever was asked for its address, then the locals."""
    asked: list[Any] = []
    local: list[Any] = []

    def watch(frame: FrameType, event: str, argument: Any) -> None:
        if event == "c_call" and argument.__name__ == "data_ptr":
            asked.append(argument.__self__)
        elif event == "return" and frame.f_code.co_name != "<module>":
            local.extend(
                each
                for each in frame.f_locals.values()
                if isinstance(each, (tuple, list, dict)) or hasattr(type(each), "shape")
            )

    previous = sys.getprofile()
    sys.setprofile(watch)
    try:
        result = function(*arguments)
    finally:
        sys.setprofile(previous if callable(previous) else None)
    return result, asked[::-1] + local[::-1]


def _read(address: int, dtype: str, shape: Sequence[int]) -> Any:
    return np.frombuffer(_cuda.read(address, math.prod(shape) * np.dtype(dtype).itemsize), dtype).reshape(shape)


def _values_of(extent: Extent) -> Any:
    owner = extent.owner
    if hasattr(owner, "is_contiguous") and not (owner.is_cuda and owner.is_contiguous()):
        if owner.is_cuda:
            sys.modules["torch"].cuda.synchronize(owner.device)
        return owner.detach().cpu().numpy()
    return owner if isinstance(owner, np.ndarray) else _read(extent.address, extent.dtype, extent.shape)


def array_at(
    address: int, dtype: str, shape: Sequence[int] | None, kept: Sequence[Any], held: Mapping[str, Any], most_rows: int
) -> Any:
    """`shape` is what TensorRT would read. `kept` came from the call, and `held` are the calibrator's attributes."""
    lasting = list(_extents_in(list(held.values())))
    # A lasting array with more rows than a batch is the whole data set.
    too_long = [each for each in lasting if len(each.shape) > 1 and each.shape[0] > most_rows]
    extents = [*_extents_in(kept), *lasting]
    for extent in extents:
        is_data_set = any(extent.owner is each.owner for each in too_long)
        if extent.address == address and not is_data_set and (shape is None or len(extent.shape) >= len(shape) - 1 > 0):
            values = _values_of(extent)
            return values.reshape(-1, *values.shape[1 - len(shape) :]) if shape and values.ndim > len(shape) else values
    if shape is None:
        raise Error("get_batch gave an address for an input of unknown size; add a profile, or return the array itself")

    around = [each for each in extents if each.address <= address < each.address + each.bytes]
    room = max((each.address + each.bytes - address for each in around), default=_cuda.bytes_left(address))
    rows, row_bytes = (shape[0] if shape else 1), math.prod(shape[1:]) * np.dtype(dtype).itemsize
    is_flat_owner = any(
        each.address == address and len(each.shape) == 1 and each.bytes % row_bytes == 0 for each in around
    )
    if room is not None:
        rows = room // row_bytes if is_flat_owner and room // row_bytes <= most_rows else min(rows, room // row_bytes)
    if rows == 0:
        raise Error(f"get_batch gave {room} bytes for an input of shape {list(shape)}; return whole samples")
    return _read(address, dtype, (rows, *shape[1:]) if shape else ())
