"""Looking into models, engines and calibration caches."""

import json
from dataclasses import dataclass
from typing import Any

from . import _native
from ._engine import Path


@dataclass(frozen=True)
class Cache:
    """One signed scale per tensor, by name. A tensor's range is 127 times its scale."""

    method: str
    scales: dict[str, float]


def read_cache(path: Path) -> Cache:
    """Reads a calibration cache, octavo's or TensorRT's."""
    return Cache(*_native.read_cache(path))


def inspect(path: Path, model: Path | None = None) -> dict[str, Any]:
    """Describes a model, an engine or a cache. With a cache and a `model`, it also says how well they match."""
    description: dict[str, Any] = json.loads(_native.inspect(path, model))
    return description
