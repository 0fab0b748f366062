"""A TensorRT builder script: an INT8 engine of any batch and size from a detector's ONNX file.

Its calibrator returns the address of a tensor that it then drops, in batches larger than the profile's.
"""

import argparse
import contextlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch

import octavo.compat.tensorrt as trt

with contextlib.suppress(ImportError):
    import pycuda.autoinit  # noqa: F401

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Calibrator(trt.IInt8Calibrator):
    def __init__(self, batches: Iterable[torch.Tensor], batch_size: int, cache: Path) -> None:
        trt.IInt8Calibrator.__init__(self)
        self.batches, self.batch_size, self.cache = iter(batches), batch_size, cache

    def get_algorithm(self) -> Any:
        return trt.CalibrationAlgoType.ENTROPY_CALIBRATION_2

    def get_batch_size(self) -> int:
        return self.batch_size

    def get_batch(self, names: list[str]) -> list[int] | None:
        pixels = next(self.batches, None)
        if pixels is None:
            return None
        images = pixels.to(DEVICE) / 255
        return [int(images.data_ptr())]

    def read_calibration_cache(self) -> bytes | None:
        return self.cache.read_bytes() if self.cache.exists() else None

    def write_calibration_cache(self, cache: bytes) -> None:
        self.cache.write_bytes(cache)


def export(model: Path, usual: torch.Size, batches: Iterable[torch.Tensor]) -> Path:
    is_10 = int(trt.__version__.split(".")[0]) >= 10
    logger = trt.Logger(trt.Logger.INFO)
    builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.EXPLICIT_BATCH))
    if not trt.OnnxParser(network, logger).parse_from_file(str(model)):
        raise SystemExit(f"cannot parse {model}")
    for tensor in (network.get_input(0), *map(network.get_output, range(network.num_outputs))):
        print(tensor.name, tensor.shape, tensor.dtype.name)

    config, profile = builder.create_builder_config(), builder.create_optimization_profile()
    if is_10:
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, 4 << 30)
    else:
        config.max_workspace_size = 4 << 30
    largest = torch.Size((usual[0], 3, 2 * usual[2], 2 * usual[3]))
    profile.set_shape(network.get_input(0).name, min=(1, 3, 32, 32), opt=usual, max=largest)
    config.add_optimization_profile(profile)
    if builder.platform_has_fast_fp16:
        config.set_flag(trt.BuilderFlag.FP16)
    if builder.platform_has_fast_int8:
        config.set_flag(trt.BuilderFlag.INT8)
        config.set_calibration_profile(profile)
        config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
        config.int8_calibrator = Calibrator(batches, 2 * usual[0], model.with_suffix(".cache"))

    build = builder.build_serialized_network if is_10 else builder.build_engine
    with build(network, config) as built, open(model.with_suffix(".engine"), "wb") as file:
        file.write(built if is_10 else built.serialize())
    return model.with_suffix(".engine")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("photos", type=Path, help="a .pt file of uint8 NCHW photos")
    options = parser.parse_args()
    photos = torch.load(options.photos)
    export(options.model, torch.Size((8, *photos.shape[1:])), photos.split(16))
