"""Times octavo beside ONNX Runtime and OpenVINO on the CPU, through Python, taking turns in one process."""

import tempfile
from functools import partial
from pathlib import Path

import models
import octavo
import peers
import tables
import timing

CASES = {
    "resnet50": (1, 3, 224, 224),
    "resnet18": (1, 3, 768, 1024),
    "yolov8n": (1, 3, 640, 640),
    "mobilenet_v2": (1, 3, 224, 224),
}
COLUMNS = ["octavo INT8", "octavo FP32", "ONNX Runtime FP32", "OpenVINO FP32", "ONNX Runtime INT8", "OpenVINO INT8"]


def measure(name: str, threads: int, folder: Path) -> tuple[list[object], str]:
    shape = CASES[name]
    inputs = {"x": models.images(shape).numpy()}
    model = models.export(models.make(name), folder / "model.onnx", any_size=shape[2:] != (224, 224))
    theirs = peers.quantize_with_onnx_runtime(model, iter([inputs]), folder / "theirs.onnx")
    engine = octavo.build(model, "int8", calibration=[inputs], device="cpu", threads=threads, max_error=None)
    runs = [engine.run, octavo.build(model, device="cpu", threads=threads).run]
    for path in (model, theirs):
        runs += [peers.onnx_runtime(path, threads), peers.openvino(path, shape, threads)]
    times = timing.least_ms([partial(run, inputs) for run in runs])
    return [name, "x".join(map(str, shape)), *(f"{taken:.1f}" for taken in times)], engine.hardware


def main() -> None:
    parser = tables.parser(__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--models", nargs="+", choices=CASES, default=list(CASES))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        rows, hardware = zip(*(measure(name, options.threads, Path(folder)) for name in options.models), strict=True)
    caption = f"{hardware[0]}. {peers.versions('openvino')}. Least milliseconds of {2 * timing.ROUNDS} runs."
    tables.publish("cpu", caption, ["Model", "Input", *COLUMNS], rows, options.write)


if __name__ == "__main__":
    main()
