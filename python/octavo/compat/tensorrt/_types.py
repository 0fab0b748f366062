"""TensorRT's enumerations, shapes and loggers."""

import enum
import math
import sys
from collections.abc import Iterable
from typing import Any, TypeVar

import numpy as np

from .._ported import lacking

Self = TypeVar("Self")


def _numbered(name: str, members: str) -> Any:
    return enum.IntEnum(name, members, start=0, module=__name__)


DataType = _numbered("DataType", "FLOAT HALF INT8 INT32 BOOL UINT8 FP8 BF16 INT64 INT4")
BuilderFlag = _numbered(
    "BuilderFlag",
    "FP16 INT8 DEBUG GPU_FALLBACK REFIT DISABLE_TIMING_CACHE TF32 SPARSE_WEIGHTS SAFETY_SCOPE "
    "OBEY_PRECISION_CONSTRAINTS PREFER_PRECISION_CONSTRAINTS DIRECT_IO REJECT_EMPTY_ALGORITHMS VERSION_COMPATIBLE "
    "EXCLUDE_LEAN_RUNTIME FP8 ERROR_ON_TIMING_CACHE_MISS BF16 DISABLE_COMPILATION_CACHE STRIP_PLAN REFIT_IDENTICAL "
    "WEIGHT_STREAMING INT4 STRICT_TYPES",
)
CalibrationAlgoType = _numbered(
    "CalibrationAlgoType", "LEGACY_CALIBRATION ENTROPY_CALIBRATION ENTROPY_CALIBRATION_2 MINMAX_CALIBRATION"
)
DeviceType = _numbered("DeviceType", "GPU DLA")
ErrorCode = _numbered("ErrorCode", "SUCCESS INTERNAL_ERROR MODEL_DESERIALIZE_FAILED UNSUPPORTED_NODE")
HardwareCompatibilityLevel = _numbered("HardwareCompatibilityLevel", "NONE AMPERE_PLUS SAME_COMPUTE_CAPABILITY")
LayerInformationFormat = _numbered("LayerInformationFormat", "ONELINE JSON")
LayerType = _numbered(
    "LayerType",
    "CONVOLUTION DECONVOLUTION MATRIX_MULTIPLY ACTIVATION POOLING SOFTMAX CONCATENATION ELEMENTWISE UNARY REDUCE "
    "SHUFFLE SLICE GATHER SHAPE CONSTANT IDENTITY CAST RESIZE SCALE NORMALIZATION TOPK PADDING FULLY_CONNECTED PLUGIN",
)
MemoryPoolType = _numbered(
    "MemoryPoolType", "WORKSPACE DLA_MANAGED_SRAM DLA_LOCAL_DRAM DLA_GLOBAL_DRAM TACTIC_DRAM TACTIC_SHARED_MEMORY"
)
NetworkDefinitionCreationFlag = _numbered(
    "NetworkDefinitionCreationFlag", "EXPLICIT_BATCH STRONGLY_TYPED EXPLICIT_PRECISION"
)
OnnxParserFlag = _numbered("OnnxParserFlag", "NATIVE_INSTANCENORM")
ProfilingVerbosity = _numbered("ProfilingVerbosity", "LAYER_NAMES_ONLY NONE DETAILED DEFAULT VERBOSE")
QuantizationFlag = _numbered("QuantizationFlag", "CALIBRATE_BEFORE_FUSION")
Severity = _numbered("Severity", "INTERNAL_ERROR ERROR WARNING INFO VERBOSE")
TacticSource = _numbered("TacticSource", "CUBLAS CUBLAS_LT CUDNN EDGE_MASK_CONVOLUTIONS JIT_CONVOLUTIONS")
TensorFormat = _numbered("TensorFormat", "LINEAR")
TensorIOMode = _numbered("TensorIOMode", "NONE INPUT OUTPUT")
TensorLocation = _numbered("TensorLocation", "DEVICE HOST")

_BY_NUMPY_NAME = {
    "float32": DataType.FLOAT,
    "float16": DataType.HALF,
    "int8": DataType.INT8,
    "int32": DataType.INT32,
    "bool": DataType.BOOL,
    "uint8": DataType.UINT8,
    "int64": DataType.INT64,
}


def data_type(numpy_name: str) -> Any:
    if numpy_name not in _BY_NUMPY_NAME:
        raise lacking(f"a DataType for {numpy_name}", "export the model with float32 or int64 there")
    return _BY_NUMPY_NAME[numpy_name]


def nptype(dtype: Any) -> Any:
    names = [name for name, each in _BY_NUMPY_NAME.items() if each == dtype]
    if not names:
        raise lacking(f"tensors of {DataType(dtype).name}", "use FLOAT or HALF")
    return np.dtype(names[0]).type


DataType.__str__ = enum.Enum.__str__
DataType.itemsize = property(lambda self: np.dtype(nptype(self)).itemsize)


def volume(shape: Iterable[int]) -> int:
    return math.prod(map(int, shape))


class Dims(tuple[int, ...]):
    """A shape, with -1 for a dynamic size. It equals any sequence of the same sizes."""

    MAX_DIMS = 8

    def __new__(cls, *sizes: Any) -> "Dims":
        listed = sizes[0] if len(sizes) == 1 and isinstance(sizes[0], Iterable) else sizes
        return super().__new__(cls, (-1 if size is None else int(size) for size in listed))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, (tuple, list)) and tuple(self) == tuple(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = tuple.__hash__


class Closed:
    """TensorRT's objects work in `with`. These also refuse what they lack, where Python would ignore an assignment."""

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        raise self._lacking(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_") and not hasattr(type(self), name):
            raise self._lacking(name)
        super().__setattr__(name, value)

    def _lacking(self, name: str) -> AttributeError:
        return lacking(f"{type(self).__name__}.{name}")


class ILogger:
    Severity = Severity
    INTERNAL_ERROR, ERROR, WARNING, INFO, VERBOSE = Severity

    def log(self, severity: Any, msg: str) -> None:
        raise NotImplementedError


class Logger(ILogger):
    min_severity = Severity.WARNING

    def __init__(self, min_severity: Any = Severity.WARNING) -> None:
        self.min_severity = min_severity

    def log(self, severity: Any, msg: str) -> None:
        if severity <= self.min_severity:
            print(f"[octavo] [{Severity(severity).name[0]}] {msg}", file=sys.stderr)


class IHostMemory(bytes):
    """The bytes of an engine file."""

    def __enter__(self) -> "IHostMemory":
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    @property
    def nbytes(self) -> int:
        return len(self)
