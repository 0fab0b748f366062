"""Compares octavo's INT8 with ONNX Runtime's, on trained classifiers from Hugging Face.

Both calibrate on every other photo of a folder, and are judged on the rest. Files are named *_CLASS.jpg.
"""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import timm

import models
import octavo
import peers
import tables

NAMES = ["resnet18.a1_in1k", "resnet50.a1_in1k"]


def batches(photos: list[Path]) -> Iterator[dict[str, Any]]:
    return ({"x": octavo.load_photo(photo, "imagenet")} for photo in photos)


def log_probabilities(run: Callable[[dict[str, Any]], Any], photos: list[Path]) -> Any:
    logits = np.concatenate([run(batch)["y"] for batch in batches(photos)]).astype(np.float64)
    return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)


def measure(name: str, photos: list[Path], folder: Path, device: str | None) -> list[list[object]]:
    calibration, evaluation = photos[::2], photos[1::2]
    labels = np.array([int(photo.stem.rpartition("_")[2]) for photo in evaluation])
    model = models.export(timm.create_model(name, pretrained=True).eval(), folder / "model.onnx")
    engine = octavo.build(model, "int8", calibration=batches(calibration), device=device)
    engine.export_onnx(folder / "ours.onnx")
    theirs = peers.quantize_with_onnx_runtime(model, batches(calibration), folder / "theirs.onnx")
    runs = {
        "FP32, ONNX Runtime": peers.onnx_runtime(model),
        f"INT8, octavo on {engine.device}": engine.run,
        "INT8, octavo's Q/DQ export in ONNX Runtime": peers.onnx_runtime(folder / "ours.onnx"),
        "INT8, ONNX Runtime's own, per channel": peers.onnx_runtime(theirs),
    }
    results = {label: log_probabilities(run, evaluation) for label, run in runs.items()}
    exact = next(iter(results.values()))
    rows: list[list[object]] = []
    for label, result in results.items():
        divergence = (np.exp(exact) * (exact - result)).sum(1).mean()
        top_1, agreement = (np.mean(result.argmax(1) == answer) for answer in (labels, exact.argmax(1)))
        rows.append([name, label, f"{divergence:.4f}", f"{top_1:.1%}", f"{agreement:.1%}"])
    return rows


def main() -> None:
    parser = tables.parser(__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--device")
    options = parser.parse_args()
    photos = sorted(options.photos.glob("*.jpg"))
    with tempfile.TemporaryDirectory() as folder:
        rows = [row for name in NAMES for row in measure(name, photos, Path(folder), options.device)]
    caption = f"{len(photos[::2])} photos to calibrate, {len(photos[1::2])} to judge. {peers.versions()}."
    header = ["Model", "Run as", "Mean KL from FP32", "Top-1", "Same class as FP32"]
    tables.publish("accuracy", caption, header, rows, options.write)


if __name__ == "__main__":
    main()
