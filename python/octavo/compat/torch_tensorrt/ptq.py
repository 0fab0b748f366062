"""Calibrators. They only hold their settings, so they pickle and copy."""

import enum
import os
from collections.abc import Iterable
from typing import Any

from ... import Error


class CalibrationAlgo(enum.Enum):
    LEGACY_CALIBRATION = 0
    ENTROPY_CALIBRATION = 1
    ENTROPY_CALIBRATION_2 = 2
    MINMAX_CALIBRATION = 3


class DataLoaderCalibrator:
    """With `use_cache`, a cache that fits is used and no data is read. Otherwise it calibrates and writes the cache."""

    def __init__(
        self,
        dataloader: Iterable[Any],
        *,
        algo_type: CalibrationAlgo = CalibrationAlgo.ENTROPY_CALIBRATION_2,
        cache_file: str | os.PathLike[str] | None = None,
        use_cache: bool = False,
        device: Any = None,
    ) -> None:
        if use_cache and not cache_file:
            raise Error("use_cache=True needs a cache_file; give one, or leave use_cache out")
        self.dataloader, self.algo_type, self.device = dataloader, algo_type, device
        self.cache_file, self.use_cache = cache_file, use_cache


class CacheCalibrator:
    """Builds from a cache, ours or TensorRT's, with no data."""

    def __init__(
        self, cache_file: str | os.PathLike[str], algo_type: CalibrationAlgo = CalibrationAlgo.ENTROPY_CALIBRATION_2
    ) -> None:
        if not os.path.isfile(cache_file):
            raise Error(f"the cache {os.fspath(cache_file)} does not exist; make it with a DataLoaderCalibrator")
        self.cache_file, self.algo_type = cache_file, algo_type
