"""From what users pass as inputs to dense arrays by name, and back."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ._native import Error

DLPACK_CUDA = 2
LEGACY_DEFAULT_STREAM = 1
# Types that engines lack, and wider ones that hold every value of them.
WIDER = {"float16": np.float32, "int16": np.int32, "uint16": np.int32, "uint32": np.int64}


def is_array(value: object) -> bool:
    return hasattr(value, "__dlpack__") or hasattr(value, "__array__")


def is_on_gpu(value: Any) -> bool:
    return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] == DLPACK_CUDA


def dense(name: str, value: Any) -> Any:
    """A C-ordered array of the same values, on the same device."""
    if hasattr(value, "detach"):
        value = value.detach().contiguous()
    if is_on_gpu(value):
        return value
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise Error(f"input '{name}' is not an array of numbers: {error}") from error
    if array.dtype.kind not in "fiub":
        raise Error(f"input '{name}' holds {array.dtype}, not numbers")
    dtype = WIDER.get(array.dtype.name, array.dtype.newbyteorder("="))
    return np.asarray(array, dtype=dtype, order="C")


def by_name(names: Sequence[str], given: Any) -> dict[str, Any]:
    """Takes a dict by name, a lone array, or a sequence of arrays in the model's order."""
    if not isinstance(given, Mapping):
        is_sequence = isinstance(given, (tuple, list)) and len(given) == len(names) and all(map(is_array, given))
        if is_sequence and (len(names) > 1 or isinstance(given, tuple)):
            given = dict(zip(names, given, strict=True))
        else:
            given = {names[0] if len(names) == 1 else "": given}
    return {name: dense(name, value) for name, value in given.items()}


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
