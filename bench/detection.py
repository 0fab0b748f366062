"""Decodes detectors' outputs, and measures mAP."""

import csv
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torchvision import ops

Outputs = Mapping[str, Any]
STRIDES = (8, 16, 32)
OVERLAPS = np.linspace(0.5, 0.95, 10)
# COCO numbers its 80 classes from 1 to 90.
COCO_NUMBERS = [number for number in range(1, 91) if number not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]


class Found(NamedTuple):
    """One photo's objects. Boxes are corners, as fractions of the photo."""

    boxes: torch.Tensor
    scores: torch.Tensor
    labels: torch.Tensor

    def where(self, chosen: torch.Tensor) -> "Found":
        return Found(*(part[chosen] for part in self))

    def suppressed(self, overlap: float) -> "Found":
        likely = self.where(self.scores > 0.001)
        return likely.where(ops.batched_nms(*likely, overlap)[:100])


def corners(centred: torch.Tensor) -> torch.Tensor:
    return ops.box_convert(centred, "cxcywh", "xyxy")


def on_grid(rows: torch.Tensor, size: int) -> torch.Tensor:
    """Offsets from each cell and logarithms of sizes, to fractions of the input."""
    cells = [(x, y, step) for step in STRIDES for y in range(size // step) for x in range(size // step)]
    origins, steps = torch.tensor(cells).split([2, 1], 1)
    return corners(torch.cat([rows[:, :2] + origins, rows[:, 2:4].exp()], 1) * steps / size)


def yolox(outputs: Outputs, photo: Path) -> Found:
    rows = torch.tensor(outputs["output"][0])
    extent = torch.tensor(Image.open(photo).size * 2)
    return Found(on_grid(rows, 416) * extent.max() / extent, *(rows[:, 4:5] * rows[:, 5:]).max(1)).suppressed(0.65)


def deim(outputs: Outputs, _: Path) -> Found:
    boxes, scores, labels = (torch.tensor(outputs[name][0][:100]) for name in ("boxes", "scores", "labels"))
    return Found(boxes / 320, scores, labels)


def detr(outputs: Outputs, _: Path) -> Found:
    probabilities = torch.tensor(outputs["logits"][0]).softmax(1)[:, COCO_NUMBERS]
    return Found(corners(torch.tensor(outputs["pred_boxes"][0])), *probabilities.max(1))


def faces(boxes: torch.Tensor, scores: torch.Tensor) -> Found:
    return Found(boxes, scores, torch.zeros(len(scores), dtype=torch.int64)).suppressed(0.3)


def ultraface(outputs: Outputs, _: Path) -> Found:
    return faces(torch.tensor(outputs["boxes"][0]), torch.tensor(outputs["scores"][0, :, 1]))


def yunet(outputs: Outputs, _: Path) -> Found:
    rows, face, thing = (
        torch.cat([torch.tensor(outputs[f"{name}_{step}"][0]) for step in STRIDES]) for name in ("bbox", "cls", "obj")
    )
    return faces(on_grid(rows, 320), (face * thing).sqrt()[:, 0])


def labelled(coco: Path, photos: Sequence[Path]) -> list[Found]:
    """boxes.tsv has a photo, a class, and a centre and size as fractions of the photo."""
    rows = defaultdict(list)
    with open(coco / "boxes.tsv") as lines:
        for photo, *numbers in list(csv.reader(lines, delimiter="\t"))[1:]:
            rows[Path(photo).name].append([float(number) for number in numbers])
    tables = (torch.tensor(rows[photo.name]).reshape(-1, 5) for photo in photos)
    return [Found(corners(table[:, 1:]), torch.ones(len(table)), table[:, 0].long()) for table in tables]


def average_precision(found: Sequence[Found], truth: Sequence[Found]) -> float:
    """Over COCO's ten overlaps and 101 recalls."""
    scores, hits = [-1.0], [np.zeros(len(OVERLAPS))]
    for ours, theirs in zip(found, truth, strict=True):
        ours = ours.where(ours.scores.argsort(descending=True))
        taken = np.zeros((len(OVERLAPS), len(theirs.boxes)), bool)
        for score, overlaps in zip(ours.scores, ops.box_iou(ours.boxes, theirs.boxes).numpy(), strict=True):
            free = np.where(taken, 0, overlaps)
            scores.append(float(score))
            hits.append(free.max(1, initial=0) >= OVERLAPS)
            for level in np.flatnonzero(hits[-1]):
                taken[level, free[level].argmax()] = True
    right = np.array(hits)[np.argsort(scores)[::-1]].T.cumsum(1)
    recall, precision = right / sum(len(each.boxes) for each in truth), right / np.arange(1, len(scores) + 1)
    return float(np.mean([np.where(recall >= least, precision, 0).max(1) for least in np.linspace(0, 1, 101)]))


def mean_average_precision(found: Sequence[Found], truth: Sequence[Found]) -> float:
    def of_class(photos: Sequence[Found], label: int) -> list[Found]:
        return [each.where(each.labels == label) for each in photos]

    labels = torch.cat([each.labels for each in truth]).unique().tolist()
    return 100 * float(np.mean([average_precision(of_class(found, n), of_class(truth, n)) for n in labels]))
