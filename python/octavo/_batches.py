"""Finds a model's inputs in what a loader yields.

It needs only NumPy, since the octavo program embeds this file and runs it to serve --data-loader-script.
"""

import importlib.machinery
import importlib.util
import io
import os
import sys
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

# A type that engines lack, and a wider one that holds every value of it.
WIDER = {"uint32": np.int64}


def is_array(value: object) -> bool:
    return hasattr(value, "__dlpack__") or hasattr(value, "__array__")


def to_numpy(value: Any) -> Any:
    array = np.asarray(value)
    if array.dtype.kind not in "fiub":
        raise TypeError(f"it holds {array.dtype}, not numbers")
    return np.asarray(array, dtype=WIDER.get(array.dtype.name, array.dtype.newbyteorder("=")), order="C")


def by_name(names: Sequence[str], given: Any) -> Mapping[str, Any]:
    """Takes a dict by name, a lone array, or a sequence of arrays in the model's order."""
    if isinstance(given, Mapping):
        return given
    is_sequence = isinstance(given, (tuple, list)) and len(given) == len(names) and all(map(is_array, given))
    if is_sequence and (len(names) > 1 or isinstance(given, tuple)):
        return dict(zip(names, given, strict=True))
    return {names[0] if len(names) == 1 else "": given}


def without_labels(names: Sequence[str], batch: Any) -> Any:
    """Drops what follows the inputs in a tuple or list. A list of arrays of one shape is samples, though."""
    if not isinstance(batch, (tuple, list)) or not batch or not (isinstance(batch[0], Mapping) or is_array(batch[0])):
        return batch
    if isinstance(batch[0], Mapping):
        return batch[0]
    is_samples = isinstance(batch, list) and len(batch) > 1 and len({getattr(x, "shape", None) for x in batch}) == 1
    return batch if is_samples and len(names) == 1 else tuple(batch[: len(names)])


def as_batches(given: Any) -> Iterable[Any]:
    batches: Iterable[Any] = [given] if isinstance(given, Mapping) or is_array(given) else given
    return batches


def serve(path: str, function: str, names: Sequence[str]) -> None:
    """Sends each batch on descriptor 3 as its length and a .npz, and then a length of 0."""
    os.set_inheritable(3, False)
    sys.argv, sys.path[0] = [path], os.path.dirname(os.path.abspath(path))
    loader = importlib.machinery.SourceFileLoader("data_loader", path)
    module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(loader.name, loader, origin=path))
    module.__file__, sys.modules[loader.name] = path, module
    loader.exec_module(module)
    if not hasattr(module, function):
        sys.exit(f"{path} has no function {function}; name yours as {path}:function")

    with os.fdopen(3, "wb") as pipe:
        for batch in as_batches(getattr(module, function)()):
            arrays = by_name(names, without_labels(names, batch))
            with zipfile.ZipFile(archive := io.BytesIO(), "w") as members:
                for name, x in arrays.items():
                    with members.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.save(member, to_numpy(x.detach().cpu() if hasattr(x, "detach") else x))
            pipe.write(archive.tell().to_bytes(8, "little") + archive.getvalue())
            pipe.flush()
        pipe.write(bytes(8))


if __name__ == "__main__":
    serve(sys.argv[1], sys.argv[2], sys.argv[3:])
