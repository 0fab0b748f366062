"""ONNX Runtime and OpenVINO on the CPU, behind the call that octavo's engines have."""

import logging
from collections.abc import Callable, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

Run = Callable[[dict[str, Any]], Any]


def versions(*more: str) -> str:
    return ", ".join(f"{package} {version(package)}" for package in ("onnxruntime", *more))


def onnx_runtime(model: Path, threads: int = 0) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = threads
    # Spinning threads would take the cores from whichever runtime is timed next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(None, inputs), strict=True))


def openvino(model: Any, threads: int = 0) -> Run:
    """`model` is a file, or what NNCF made of one."""
    import openvino as ov

    core = ov.Core()
    network = core.read_model(model) if isinstance(model, Path) else model
    # Left alone, it computes in bfloat16 where the processor can.
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": False}
    request = core.compile_model(network, "CPU", settings).create_infer_request()
    return lambda inputs: {name: x for port, x in request.infer(inputs).items() for name in port.get_names()}


def quantize_with_onnx_runtime(model: Path, batches: Iterator[dict[str, Any]], result: Path) -> Path:
    """Min-max ranges, unsigned activations, and weights per channel."""
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        def get_next(self) -> dict[str, Any] | None:
            return next(batches, None)

    logging.disable(logging.WARNING)
    quantization.quantize_static(
        model, result, Reader(), per_channel=True, activation_type=quantization.QuantType.QUInt8
    )
    return result


def quantize_with_nncf(model: Path, batches: list[dict[str, Any]], is_transformer: bool = False) -> Any:
    import nncf
    import openvino as ov

    nncf.disable_logging()
    kind = nncf.ModelType.TRANSFORMER if is_transformer else None
    return nncf.quantize(ov.Core().read_model(model), nncf.Dataset(batches), subset_size=len(batches), model_type=kind)
