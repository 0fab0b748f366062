"""Building engines."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from . import _arrays, _batches, _native, _photos
from ._engine import Engine, Path, with_device
from ._native import Error

Shape = Sequence[int]
Profile = Mapping[str, Shape | tuple[Shape, Shape, Shape]]


def _to_range(name: str, given: Any) -> _native.ShapeRange:
    try:
        corners = [given] * 3 if all(hasattr(size, "__index__") for size in given) else given
        smallest, usual, largest = ([size.__index__() for size in shape] for shape in corners)
        return _native.ShapeRange(smallest, usual, largest)
    except (AttributeError, TypeError, ValueError) as error:
        raise Error(f"shapes['{name}'] must be one shape, or (smallest, usual, largest), not {given!r}") from error


def _batch_reader(batches: Iterable[Any]) -> Callable[[list[str]], dict[str, Any] | None]:
    batches = _batches.as_batches(batches)
    if not hasattr(batches, "__iter__") and not hasattr(batches, "__getitem__"):
        raise Error(f"calibration must be an iterable of batches or a path, not {type(batches).__name__}")
    remaining, end = iter(batches), object()

    def read(names: list[str]) -> dict[str, Any] | None:
        batch: Any = next(remaining, end)
        if batch is end:
            return None
        return _arrays.on_default_stream(_arrays.by_name(names, _batches.without_labels(names, batch)))

    return read


def build(
    model: Path,
    precision: str = "fp32",
    *,
    calibration: Iterable[Any] | Path | None = None,
    preprocess: str | _photos.Preprocess | None = None,
    method: str | None = None,
    percentile: float | None = None,
    max_samples: int | None = None,
    cache: Path | None = None,
    shapes: Profile | Sequence[Profile] | None = None,
    device: str | None = None,
    threads: int | None = None,
    targets: Sequence[str] = (),
    max_error: None = None,
) -> Engine:
    """Compiles an ONNX file to an "fp32", "fp16" or "int8" engine.

    `calibration` is any iterable of batches, read once: dicts by input name, arrays, or (x, label). It may also be a
    .npz, .npy or Polygraphy JSON file, or a folder of photos with `preprocess`. `method` is "minmax", "entropy",
    "percentile" or "mse". `cache` is written if there is data, and read if there is none. `shapes` maps inputs to
    (smallest, usual, largest); without it a dynamic dimension takes any size.
    """
    if precision not in ("fp32", "fp16", "int8"):
        raise Error(f'precision must be "fp32", "fp16" or "int8", not {precision!r}')
    if max_error is not None:
        raise Error("this release has no accuracy budget; leave max_error out")
    options = with_device(_native.BuildOptions(), device, threads)
    if precision == "fp16":
        options.set_fp16()
    if precision == "int8":
        options.set_int8()
    reader = None
    if isinstance(calibration, (str, os.PathLike)):
        if os.path.isfile(calibration):
            options.input_files = [calibration]
        else:
            options.images = calibration
    elif calibration is not None:
        reader = _batch_reader(calibration)
    if preprocess is not None:
        options.preprocess = _photos.to_native(preprocess)
    if method is not None or percentile is not None:
        options.set_method(method or "percentile", percentile)
    if cache is not None:
        options.cache = cache
    options.max_samples = max_samples or 0
    options.targets = [targets] if isinstance(targets, str) else list(targets)
    profiles = [shapes] if isinstance(shapes, Mapping) else shapes or []
    options.profiles = [{name: _to_range(name, given) for name, given in each.items()} for each in profiles if each]
    return Engine(_native.build(model, options, reader), device, threads)
