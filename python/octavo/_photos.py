"""How photos become inputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from . import _native
from ._engine import Path


@dataclass(frozen=True)
class Preprocess:
    """Fits a photo to the input, then computes (pixel / divisor - mean) / std. Parts override the named `base`."""

    base: str | None = None
    size: int | tuple[int, int] | None = None
    resize: str | None = None
    crop: float | None = None
    pad: float | None = None
    divisor: float | None = None
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    bgr: bool | None = None


def to_native(recipe: str | Preprocess) -> _native.Preprocess:
    if isinstance(recipe, str):
        recipe = Preprocess(recipe)
    if recipe.divisor == 0 or (recipe.base is None and recipe.divisor is None):
        raise _native.Error("say what pixels are divided by: divisor=255 for 0 to 1, or 1 for 0 to 255")
    native = _native.Preprocess.named(recipe.base) if recipe.base else _native.Preprocess()
    if recipe.size is not None:
        native.height, native.width = (recipe.size, recipe.size) if isinstance(recipe.size, int) else recipe.size
    if recipe.resize is not None:
        native.set_fit(recipe.resize)
    if recipe.divisor is not None:
        native.scale = 1 / recipe.divisor
    for part in ("crop", "pad", "mean", "std", "bgr"):
        if (value := getattr(recipe, part)) is not None:
            setattr(native, part, value)
    return native


def load_photo(path: Path, preprocess: str | Preprocess, shape: Sequence[int | None] = (1, 3, None, None)) -> Any:
    """One photo as calibration sees it: a float32 batch of one for an input of `shape`, NCHW or NHWC."""
    return _native.load_photo(path, to_native(preprocess), [-1 if size is None else size for size in shape])
