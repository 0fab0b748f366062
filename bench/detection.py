"""Measures YOLOX's mAP in FP32 and INT8.

The COCO folder has calibration/ and evaluation/ photos, and boxes.tsv with centres and sizes as fractions of a photo.
"""

import csv
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torchvision import ops

import octavo
import tables

STRIDES = (8, 16, 32)
OVERLAPS = np.linspace(0.5, 0.95, 10)


class Detection(NamedTuple):
    score: float
    photo: str
    box: torch.Tensor


def detect(engine: octavo.Engine, photo: Path) -> list[tuple[int, Detection]]:
    shape: Any = engine.inputs[0].shape
    [rows] = torch.from_numpy(next(iter(engine.run(octavo.load_photo(photo, "yolox", shape)).values())))
    cells = [(x, y, step) for step in STRIDES for y in range(shape[2] // step) for x in range(shape[3] // step)]
    corners, steps = torch.tensor(cells).split([2, 1], 1)
    width, height = Image.open(photo).size
    extent = torch.tensor([width, height] * 2) * min(shape[3] / width, shape[2] / height)
    boxes = ops.box_convert(
        torch.cat([rows[:, :2] + corners, rows[:, 2:4].exp()], 1) * steps / extent, "cxcywh", "xyxy"
    )
    scores, labels = (rows[:, 4:5] * rows[:, 5:]).max(1)
    kept = [i for i in ops.batched_nms(boxes, scores, labels, 0.65)[:100] if scores[i] > 0.001]
    return [(int(labels[i]), Detection(float(scores[i]), photo.name, boxes[i])) for i in kept]


def average_precision(detections: list[Detection], truth: dict[str, list[list[float]]]) -> float:
    """Over COCO's ten overlaps and 101 recalls."""
    found = {photo: np.zeros((len(OVERLAPS), len(boxes)), bool) for photo, boxes in truth.items()}
    hits = np.zeros((len(OVERLAPS), len(detections) + 1))
    for i, (_, photo, box) in enumerate(sorted(detections, key=lambda detection: -detection.score)):
        if photo in truth:
            overlaps = ops.box_iou(box[None], ops.box_convert(torch.tensor(truth[photo]), "cxcywh", "xyxy")).numpy()
            for level, free in enumerate(np.where(found[photo], 0, overlaps)):
                if free.max() >= OVERLAPS[level]:
                    found[photo][level, free.argmax()] = hits[level, i] = True
    recall = hits.cumsum(1) / sum(map(len, truth.values()))
    precision = hits.cumsum(1) / np.arange(1, hits.shape[1] + 1)
    return float(np.mean([np.where(recall >= least, precision, 0).max(1) for least in np.linspace(0, 1, 101)]))


def mean_average_precision(engine: octavo.Engine, coco: Path) -> float:
    photos = sorted((coco / "evaluation").glob("*.jpg"))
    truth: dict[int, dict[str, list[list[float]]]] = defaultdict(lambda: defaultdict(list))
    with open(coco / "boxes.tsv") as lines:
        for photo, label, *box in list(csv.reader(lines, delimiter="\t"))[1:]:
            if coco / "evaluation" / Path(photo).name in photos:
                truth[int(label)][Path(photo).name].append([float(side) for side in box])
    detections = defaultdict(list)
    for photo in photos:
        for label, detection in detect(engine, photo):
            detections[label].append(detection)
    return 100 * float(np.mean([average_precision(detections[label], boxes) for label, boxes in truth.items()]))


def main() -> None:
    parser = tables.parser(__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("coco", type=Path)
    options = parser.parse_args()
    int8 = octavo.build(options.model, "int8", calibration=options.coco / "calibration", preprocess="yolox")
    scores = [f"{mean_average_precision(engine, options.coco):.1f}" for engine in (octavo.build(options.model), int8)]
    row = [options.model.stem, *scores, f"{int8.report['int8_share']:.0%}"]
    judged = len(list((options.coco / "evaluation").glob("*.jpg")))
    caption = f"{int8.report['samples']} photos to calibrate, {judged} to judge."
    tables.publish(
        "detection", caption, ["Model", "FP32 mAP", "INT8 mAP", "Multiply-adds in INT8"], [row], options.write
    )


if __name__ == "__main__":
    main()
