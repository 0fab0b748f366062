"""From what users pass as inputs to dense arrays by name, and back."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from . import _batches
from ._native import Error

PLAIN_TYPES = frozenset(map(np.dtype, ("float32", "int64", "int32", "uint8")))
DLPACK_CUDA = 2
LEGACY_DEFAULT_STREAM = 1


def is_on_gpu(value: Any) -> bool:
    return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] == DLPACK_CUDA


def dense(name: str, value: Any) -> Any:
    """A C-ordered array of the same values, on the same device."""
    if hasattr(value, "detach"):
        value = value.detach().contiguous()
    if is_on_gpu(value):
        return value
    try:
        return _batches.to_numpy(value)
    except (TypeError, ValueError) as error:
        raise Error(f"input '{name}' is not an array of numbers: {error}") from error


def are_ready(names: set[str], given: Any) -> bool:
    """Whether the inputs need none of the work below, which would be most of a small model's time."""
    if type(given) is not dict or given.keys() != names:
        return False
    for value in given.values():
        if type(value) is not np.ndarray or not value.flags.carray or value.dtype not in PLAIN_TYPES:
            return False
    return True


def by_name(names: Sequence[str], given: Any) -> dict[str, Any]:
    return {name: dense(name, value) for name, value in _batches.by_name(names, given).items()}


def on_default_stream(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Has the default stream, on which `Engine.run` works, wait for whatever is still writing the GPU arrays."""
    return {
        name: array.__dlpack__(stream=LEGACY_DEFAULT_STREAM) if is_on_gpu(array) else array
        for name, array in arrays.items()
    }


def like_inputs(outputs: dict[str, Any], inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Gives GPU results to the library that the GPU inputs came from, such as PyTorch or CuPy."""
    for array in filter(is_on_gpu, inputs.values()):
        for kind in type(array).__mro__:
            library = sys.modules.get(kind.__module__.partition(".")[0])
            if from_dlpack := getattr(library, "from_dlpack", None):
                return {name: from_dlpack(output) for name, output in outputs.items()}
    return outputs
