"""Compiles ONNX models to FP32, FP16 and INT8 engines, and runs them on an NVIDIA GPU or the CPU."""

from . import _native
from ._build import Observer, build, compare
from ._engine import Context, Engine, TensorInfo, deserialize, load
from ._files import Cache, inspect, read_cache
from ._native import Error
from ._photos import Preprocess, load_photo

Error.__module__ = __name__
__version__ = _native.version()
__all__ = [
    "Cache",
    "Context",
    "Engine",
    "Error",
    "Observer",
    "Preprocess",
    "TensorInfo",
    "build",
    "compare",
    "deserialize",
    "inspect",
    "load",
    "load_photo",
    "read_cache",
]
