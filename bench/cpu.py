"""Times octavo beside ONNX Runtime and OpenVINO on the CPU, through Python, taking turns in one process."""

import importlib.util
import statistics
from functools import partial
from pathlib import Path

import octavo
import peers
import tables
import timing
import zoo

GROUPS = {
    "tuned on": ["ResNet-50", "ResNet-18", "MobileNetV2", "EfficientNet-B0", "YOLOv8n", "BERT-base", "ViT-B/16"],
    "others": ["RegNetY-1.6GF", "MobileNetV3", "ConvNeXt-T", "U-Net", "YOLO11s"],
}
ROUNDS = 5
HAS_OPENVINO = importlib.util.find_spec("nncf") is not None


def prepare(name: str, work: Path) -> Path:
    """The model, and beside it what each peer's own quantizer makes of it. They are kept for later runs."""
    network, model = zoo.ALL[name], work / f"{zoo.file_name(name)}.onnx"
    samples, is_transformer = [network.arrays(1, seed) for seed in range(2)], name.startswith(("BERT", "ViT"))
    if not model.with_suffix(".qdq").exists():
        peers.quantize_with_onnx_runtime(network.export(model, fixed_batch=1), iter(samples), model.with_suffix(".qdq"))
    if HAS_OPENVINO and not model.with_suffix(".xml").exists():
        import openvino

        openvino.save_model(peers.quantize_with_nncf(model, samples, is_transformer), model.with_suffix(".xml"), False)
    if not model.with_suffix(".engine").exists():
        octavo.build(model, "int8", calibration=samples, device="cpu", max_error=None).save(
            model.with_suffix(".engine")
        )
    return model


def measure(name: str, model: Path, precision: str, threads: int) -> tuple[list[float], str]:
    if precision == "int8":
        engine, theirs = octavo.load(model.with_suffix(".engine"), "cpu", threads), (".qdq", ".xml")
    else:
        engine, theirs = octavo.build(model, device="cpu", threads=threads), (".onnx", ".onnx")
    runs = [engine.run, peers.onnx_runtime(model.with_suffix(theirs[0]), threads)]
    runs += [peers.openvino(model.with_suffix(theirs[1]), threads)] if HAS_OPENVINO else []
    inputs = zoo.ALL[name].arrays(1, seed=9)
    return timing.least_ms([partial(run, inputs) for run in runs], ROUNDS), engine.hardware


def main() -> None:
    parser = tables.parser(__doc__)
    parser.add_argument("work", type=Path, help="a folder for the models")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--precision", choices=["int8", "fp32"], default="int8")
    parser.add_argument("--models", nargs="+", choices=zoo.ALL)
    parser.add_argument("--table", help="its name in docs/performance.md; by default that of the precision")
    options = parser.parse_args()
    options.work.mkdir(exist_ok=True)

    rows: list[list[object]] = []
    for group, names in ({"these": options.models} if options.models else GROUPS).items():
        leads = []
        for name in names:
            model = prepare(name, options.work)
            times, hardware = zip(
                *(measure(name, model, options.precision, count) for count in options.threads), strict=True
            )
            leads.append([min(theirs) / ours for ours, *theirs in times])
            cells = (
                (" / ".join(f"{ms:.3g}" for ms in each), f"{lead:.2f}x")
                for each, lead in zip(times, leads[-1], strict=True)
            )
            rows.append([name, *sum(cells, ())])
        means = (("", f"{statistics.geometric_mean(column):.2f}x") for column in zip(*leads, strict=True))
        rows.append([f"Geometric mean, {group}", *sum(means, ())])
    runtimes = "octavo / ONNX Runtime" + " / OpenVINO" * HAS_OPENVINO
    versions = peers.versions(*["openvino"] * HAS_OPENVINO)
    caption = f"{hardware[0].rpartition(',')[0]}; {versions}. Least ms of {2 * ROUNDS} runs: {runtimes}."
    header = ["Model", *sum(((f"{count} thread{'s' * (count > 1)}", "Lead") for count in options.threads), ())]
    tables.publish(options.table or f"cpu {options.precision}", caption, header, rows, options.write)


if __name__ == "__main__":
    main()
