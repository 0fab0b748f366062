"""Building engines, and comparing them."""

import enum
import functools
import itertools
import json
import os
import threading
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from . import _arrays, _batches, _native, _photos
from ._engine import Engine, Path, with_device
from ._native import Error

Choice = TypeVar("Choice", bound=enum.Enum)
Reader = Callable[[list[str]], dict[str, Any] | None]
Samples = Iterable[Any] | Path
Shape = Sequence[int]
Profile = Mapping[str, Shape | tuple[Shape, Shape, Shape]]


def corners_of(name: str, given: Any) -> tuple[Shape, Shape, Shape]:
    try:
        corners = [given] * 3 if all(hasattr(size, "__index__") for size in given) else given
        smallest, usual, largest = ([size.__index__() for size in shape] for shape in corners)
        return smallest, usual, largest
    except (AttributeError, TypeError, ValueError) as error:
        raise Error(f"shapes['{name}'] must be one shape, or (smallest, usual, largest), not {given!r}") from error


def _batch_reader(batches: Iterable[Any]) -> Reader:
    batches = _batches.as_batches(batches)
    if not hasattr(batches, "__iter__") and not hasattr(batches, "__getitem__"):
        raise Error(f"calibration must be an iterable of batches or a path, not {type(batches).__name__}")
    # A loader is not even opened until its data is wanted.
    remaining, end = itertools.chain(batches), object()

    def read(names: list[str]) -> dict[str, Any] | None:
        batch: Any = next(remaining, end)
        if batch is end:
            return None
        return _arrays.on_default_stream(_arrays.by_name(names, _batches.without_labels(names, batch)))

    return read


def _set_samples(
    options: _native.DataOptions, samples: Samples | None, preprocess: str | _photos.Preprocess | None, most: int | None
) -> Reader | None:
    options.max_samples = most or 0
    if preprocess is not None:
        options.preprocess = _photos.to_native(preprocess)
    if not isinstance(samples, (str, os.PathLike)):
        return None if samples is None else _batch_reader(samples)
    if os.path.isfile(samples):
        options.input_files = [samples]
    else:
        options.images = samples
    return None


def _chosen(what: str, choices: type[Choice], name: str) -> Choice:
    if name not in choices.__members__:
        raise Error(f"{what} must be one of {', '.join(map(repr, choices.__members__))}, not {name!r}")
    return choices[name]


def as_list(given: str | Sequence[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


class Observer:
    """Does the long part of calibration for a share of the samples, on the device of the model's FP32 engine."""

    def __init__(self, engine: Engine) -> None:
        self._native = _native.Observer(engine._native)
        self._turn = threading.Lock()

    def observe(self, batches: Iterable[Any]) -> bytes:
        """Gives one of the `observations` that `build` takes. Only this release reads them."""
        with self._turn:
            return self._native.observe(_batch_reader(batches))


def build(
    model: Path,
    precision: str = "fp32",
    *,
    calibration: Samples | None = None,
    observations: Iterable[bytes] | None = None,
    preprocess: str | _photos.Preprocess | None = None,
    method: str | None = None,
    percentile: float | None = None,
    max_samples: int | None = None,
    cache: Path | None = None,
    cache_use: str = "replace",
    shapes: Profile | Sequence[Profile] | None = None,
    device: str | None = None,
    threads: int | None = None,
    targets: Sequence[str] = (),
    tune: bool = False,
    pixels: bool = False,
    max_error: float | None = _native.DEFAULT_MAX_ERROR,
    keep_float: str | Sequence[str] = (),
    html: Path | None = None,
    log: Callable[[str], None] | None = None,
) -> Engine:
    """Compiles an ONNX file to an "fp32", "fp16" or "int8" engine.

    `calibration` is any iterable of batches, read once: dicts by input name, arrays, or (x, label). It may also be a
    .npz, .npy or Polygraphy JSON file, or a folder of photos with `preprocess`. `method` is "minmax", "entropy",
    "percentile" or "mse". `cache` is written if there is data, and read if there is none. `shapes` maps inputs to
    (smallest, usual, largest); without it a dynamic dimension takes any size. Layers move to float until the error
    is within `max_error`; None skips that. `keep_float` names layers, with wildcards, that stay in float.
    `observations`, from an `Observer`, stand in for `calibration`.
    """
    options = with_device(_native.BuildOptions(), device, threads)
    options.log = log or options.log
    options.precision = _chosen("precision", _native.Precision, precision)
    reader = _set_samples(options, calibration, preprocess, max_samples)
    if observations is not None:
        options.set_observations(functools.partial(next, iter(observations), None))
    if method is not None or percentile is not None:
        options.set_method(method or "percentile", percentile)
    options.cache, options.cache_use = cache or "", _chosen("cache_use", _native.CacheUse, cache_use)
    options.max_error, options.keep_float, options.html = max_error, as_list(keep_float), html or ""
    options.targets, options.tune, options.takes_pixels = as_list(targets), tune, pixels
    profiles = [shapes] if isinstance(shapes, Mapping) else shapes or []
    options.profiles = [
        {name: _native.ShapeRange(*corners_of(name, given)) for name, given in each.items()}
        for each in profiles
        if each
    ]
    engine = Engine(_native.build(model, options, reader), device, threads)
    for warning in engine.report["warnings"]:
        warnings.warn(warning, stacklevel=2)
    return engine


def compare(
    reference: Path,
    candidate: Path,
    samples: Samples | None = None,
    *,
    preprocess: str | _photos.Preprocess | None = None,
    max_samples: int | None = None,
    max_error: float | None = _native.DEFAULT_MAX_ERROR,
    html: Path | None = None,
    device: str | None = None,
    threads: int | None = None,
) -> dict[str, Any]:
    """Runs two model or engine files on `samples`, given as to `build`, and says how far apart they are.

    The result has `passed`, `error`, `outputs`, `layers` and `worst_samples`.
    """
    options = with_device(_native.CompareOptions(), device, threads)
    options.max_error, options.html = max_error, html or ""
    reader = _set_samples(options, samples, preprocess, max_samples)
    result: dict[str, Any] = json.loads(_native.compare(reference, candidate, options, reader))
    return result
