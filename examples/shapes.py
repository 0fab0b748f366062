"""The main job from end to end, with nothing to download.

Draws pictures of shapes, trains a small CNN on them with NumPy, writes it as ONNX, and has octavo build FP32 and INT8
engines for the best device present. Usage: python examples/shapes.py [FOLDER]
"""

import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

import octavo
from small_cnn import SmallCnn

SIDE = 32
CORNERS = {"triangle": 3, "square": 4, "circle": 24, "star": 10}


def draw(kind: int, rng: np.random.Generator) -> Any:
    """A bright shape of random size, place, angle and colour on a dark, noisy ground."""
    name, corners = list(CORNERS.items())[kind]
    radius = rng.uniform(8, 13)
    centre = rng.uniform(radius, SIDE - radius, 2)
    angles = rng.uniform(0, 2 * np.pi) + np.arange(corners) * 2 * np.pi / corners
    reach = radius * np.where(np.arange(corners) % 2 & (name == "star"), 0.45, 1)
    points = centre + (reach * [np.cos(angles), np.sin(angles)]).T
    picture = Image.new("RGB", (SIDE, SIDE), tuple(rng.integers(0, 90, 3)))
    ImageDraw.Draw(picture).polygon([tuple(point) for point in points], tuple(rng.integers(130, 256, 3)))
    return np.uint8(np.clip(np.asarray(picture) + rng.normal(0, 12, (SIDE, SIDE, 3)), 0, 255))


def pictures(count: int, rng: np.random.Generator) -> tuple[Any, Any]:
    labels = rng.integers(len(CORNERS), size=count)
    return np.stack([draw(label, rng) for label in labels]), labels


def as_input(photos: Any) -> Any:
    return np.ascontiguousarray(photos.transpose(0, 3, 1, 2), np.float32) / 255


def images_per_second(engine: octavo.Engine, batch: Any) -> float:
    times = []
    for _ in range(30):
        start = time.perf_counter()
        engine.run(batch)
        times.append(time.perf_counter() - start)
    return len(batch) / min(times)


def main(folder: Path) -> None:
    rng = np.random.default_rng(0)
    print("Training a small CNN on drawn shapes ...", flush=True)
    network = SmallCnn(len(CORNERS), rng)
    network.train((as_input(photos), labels) for photos, labels in (pictures(32, rng) for _ in range(network.STEPS)))
    network.save_onnx(folder / "shapes.onnx", SIDE)
    (folder / "photos").mkdir(exist_ok=True)
    for number, photo in enumerate(pictures(200, rng)[0]):
        Image.fromarray(photo).save(folder / "photos" / f"{number}.png")

    fp32 = octavo.build(folder / "shapes.onnx")
    recipe = octavo.Preprocess(divisor=255)
    octavo.build(folder / "shapes.onnx", "int8", calibration=folder / "photos", preprocess=recipe).save(
        folder / "shapes.engine"
    )
    int8 = octavo.load(folder / "shapes.engine")

    photos, labels = pictures(2000, rng)
    test = as_input(photos)
    print(f"On {int8.device} ({int8.hardware}), {len(test)} new pictures, in batches of 256 from host memory:")
    for name, engine in (("FP32", fp32), ("INT8", int8)):
        accuracy = np.mean(engine.run(test)["scores"].argmax(1) == labels)
        print(f"  {name}: accuracy {accuracy:.1%}, {images_per_second(engine, test[:256]):,.0f} images/s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        target = Path(sys.argv[1] if len(sys.argv) > 1 else scratch)
        target.mkdir(parents=True, exist_ok=True)
        main(target)
