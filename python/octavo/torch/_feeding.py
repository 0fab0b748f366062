"""Hands each engine the calibration data that really reaches it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from .. import _batches
from .._native import Error
from ._calls import Call
from ._export import Inputs, resized

Batch = list[torch.Tensor]


class Pending(nn.Module):
    """Stands where an engine will, and runs in PyTorch until then."""

    def __init__(self, flat: nn.Module, inputs: Inputs, model: Path) -> None:
        super().__init__()
        self.flat, self.inputs, self.model = flat, inputs, model
        self.spool: list[Path] | None = None

    def forward(self, tensors: Batch) -> Batch:
        if self.spool is not None and all(x.numel() > 0 for x in tensors):
            self.spool.append(self.model.with_suffix(f".{len(self.spool)}.pt"))
            torch.save([x.cpu().clone() for x in tensors], self.spool[-1])
        return list(self.flat(*tensors))


def batches_of(calibration: Iterable[Any], call: Call) -> Iterator[list[Any]]:
    yield from map(call.tensors_of_batch, _batches.as_batches(calibration))


def _like_example(batch: Sequence[Any], example: Batch, is_batch_fixed: bool) -> Iterator[Batch]:
    """PyTorch has to run these, so each takes the example's device, type and, if that is fixed, batch size."""
    tensors = [torch.as_tensor(x).to(like.device, like.dtype) for x, like in zip(batch, example, strict=True)]
    tensors = [x[None] if x.dim() + 1 == like.dim() else x for x, like in zip(tensors, example, strict=True)]
    sizes = {x.shape[:1] for x in example}
    if not is_batch_fixed or len(sizes) > 1 or example[0].dim() < 2:
        yield tensors
        return
    rows = len(example[0])
    for part in zip(*(x.split(rows) for x in tensors), strict=True):
        yield [resized(x, (rows, *x.shape[1:])) for x in part]


class Spool:
    """Runs the data once through the float module, when it is first asked for, and keeps each part's inputs on disk."""

    def __init__(
        self, run: Callable[[Batch], object], inputs: Inputs, parts: Sequence[Pending], batches: Iterable[Any]
    ) -> None:
        self._run, self._inputs, self._parts, self._batches = run, inputs, parts, batches
        self._is_filled = False

    def _fill(self, most: int | None) -> None:
        for part in self._parts:
            part.spool = []
        samples, example = 0, self._inputs.examples[0]
        for batch in self._batches:
            for tensors in _like_example(batch, example, 0 not in self._inputs.dynamic[0]):
                with torch.no_grad():
                    self._run(tensors)
                samples += len(tensors[0]) if tensors[0].dim() > 1 else 1
            if most and samples >= most:
                break
        if samples == 0:
            raise Error("the calibration data has no samples")
        self._is_filled = True

    def reaching(self, part: Pending, most: int | None) -> Iterator[Batch]:
        if not self._is_filled:
            self._fill(most)
        if not part.spool:
            raise NotReachedError
        yield from map(torch.load, part.spool)


class NotReachedError(Exception):
    """No calibration sample took the branch that holds the part."""
