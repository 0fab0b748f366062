"""The builder, parser, calibrator and runtime classes of TensorRT 8 to 10. See docs/migration.md."""

# ruff: noqa: F401
from typing import Any

from .._ported import lacking
from ._builder import Builder, IBuilderConfig, IOptimizationProfile, ITimingCache
from ._calibrators import (
    IInt8Calibrator,
    IInt8EntropyCalibrator,
    IInt8EntropyCalibrator2,
    IInt8LegacyCalibrator,
    IInt8MinMaxCalibrator,
)
from ._network import ILayer, INetworkDefinition, ITensor, OnnxParser, ParserError
from ._runtime import EngineInspector, ICudaEngine, IExecutionContext, IOutputAllocator, Runtime
from ._types import (
    BuilderFlag,
    CalibrationAlgoType,
    DataType,
    DeviceType,
    Dims,
    ErrorCode,
    HardwareCompatibilityLevel,
    IHostMemory,
    ILogger,
    LayerInformationFormat,
    LayerType,
    Logger,
    MemoryPoolType,
    NetworkDefinitionCreationFlag,
    OnnxParserFlag,
    ProfilingVerbosity,
    QuantizationFlag,
    TacticSource,
    TensorFormat,
    TensorIOMode,
    TensorLocation,
    nptype,
    volume,
)

__version__ = "10.13.0"

float32, float16, int8, int32, bool, uint8, fp8, bfloat16, int64, int4 = DataType
Dims2 = Dims3 = Dims4 = DimsHW = Dims


def init_libnvinfer_plugins(logger: ILogger | None, namespace: str) -> Any:
    """Scripts call it by habit. A model that does use a plugin fails to parse."""
    return True


def __getattr__(name: str) -> Any:
    if "plugin" in name.lower():
        raise lacking(f"tensorrt.{name}, or any plugins", "export the model with standard ONNX operators")
    if name.endswith("Layer") or name in ("Weights", "ActivationType", "ElementWiseOperation", "PoolingType"):
        raise lacking(f"tensorrt.{name}: it builds no network layer by layer", "export the network to ONNX")
    raise lacking(f"tensorrt.{name}")
