"""The calibrators' base classes, and how a build reads one."""

import contextlib
import itertools
import os
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ... import Error, _native, inspect
from . import _addresses
from ._types import CalibrationAlgoType


class IInt8Calibrator:
    def get_algorithm(self) -> Any:
        return CalibrationAlgoType.ENTROPY_CALIBRATION_2

    def get_batch_size(self) -> int:
        return 1

    def get_batch(self, names: list[str]) -> Any:
        return None

    def read_calibration_cache(self) -> Any:
        return None

    def write_calibration_cache(self, cache: Any) -> None:
        pass


class IInt8EntropyCalibrator2(IInt8Calibrator):
    pass


class IInt8EntropyCalibrator(IInt8Calibrator):
    def get_algorithm(self) -> Any:
        return CalibrationAlgoType.ENTROPY_CALIBRATION


class IInt8MinMaxCalibrator(IInt8Calibrator):
    def get_algorithm(self) -> Any:
        return CalibrationAlgoType.MINMAX_CALIBRATION


class IInt8LegacyCalibrator(IInt8Calibrator):
    def get_algorithm(self) -> Any:
        return CalibrationAlgoType.LEGACY_CALIBRATION


def batches(
    calibrator: IInt8Calibrator, inputs: Mapping[str, tuple[str, Sequence[int] | None]]
) -> Iterator[dict[str, Any]]:
    """`inputs` has each one's type, and the shape that TensorRT would read."""
    names = list(inputs)
    for number in itertools.count(1):
        given, kept = _addresses.call_keeping_locals(calibrator.get_batch, names)
        if given is None or (isinstance(given, (tuple, list)) and not given):
            return
        given = [given[name] for name in names] if isinstance(given, Mapping) else given
        given = given if isinstance(given, (tuple, list)) else [given]
        if len(given) != len(names):
            raise Error(f"get_batch returned {len(given)} items for the inputs {names}; return one for each")
        batch = {}
        for item, (name, (dtype, shape)) in zip(given, inputs.items(), strict=True):
            if getattr(item, "ndim", 0) > 0:
                batch[name] = item
                continue
            most_rows = max(calibrator.get_batch_size() or 1, shape[0] if shape else 1)
            address = item.value if hasattr(item, "value") else int(item)
            try:
                batch[name] = _addresses.array_at(address, dtype, shape, kept, vars(calibrator), most_rows)
            except Error as error:
                raise Error(f"batch {number}, input '{name}': {error}") from None
        yield batch


def is_tensorrts(cache: Path) -> bool:
    with contextlib.suppress(Error):
        return bool(cache.is_file() and inspect(cache)["kind"] == "tensorrt cache")
    return False


class _Overwrites(threading.local):
    """Only the script knows where its cache lives, so this watches which files it opens for writing."""

    cache: bytes | None = None
    is_hooked = False

    def __init__(self) -> None:
        self.saved: list[str] = []

    def __call__(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open" or self.cache is None or isinstance(arguments[0], int):
            return
        path = Path(os.fsdecode(arguments[0]))
        if arguments[2] & os.O_TRUNC and is_tensorrts(path):
            self.saved.append(str(_native.replace_keeping_old(path, self.cache)))


_overwrites = _Overwrites()


def write_cache(calibrator: IInt8Calibrator, cache: bytes) -> list[str]:
    """Gives the names under which TensorRT's caches were saved first."""
    if not _Overwrites.is_hooked:
        _Overwrites.is_hooked = True
        sys.addaudithook(_overwrites)
    _overwrites.cache, _overwrites.saved = cache, []
    try:
        calibrator.write_calibration_cache(cache)
    finally:
        _overwrites.cache = None
    return _overwrites.saved
