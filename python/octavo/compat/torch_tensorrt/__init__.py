"""The common surface of Torch-TensorRT, up to 2.8. See docs/migration.md."""

# ruff: noqa: F401
import functools
import io
import os
import zipfile
from collections.abc import Mapping
from typing import Any

import torch

from ... import Error, _native
from ... import torch as _octavo_torch
from .._ported import lacking
from . import _compile, dynamo, logging, ptq, ts
from ._specs import Device, DeviceType, EngineCapability, Input, dtype, memory_format

__version__ = "2.8.0"

TensorFormat = memory_format


def _backend(graph: torch.fx.GraphModule, examples: Any, options: Mapping[str, Any] | None = None) -> Any:
    return _octavo_torch.backend(graph, examples, _compile.options_for(**options or {}))


for _name in {"tensorrt", "torch_tensorrt"} - set(torch.compiler.list_backends(())):
    torch._dynamo.register_backend(_backend, _name)


def compile(
    module: Any,
    ir: str = "default",
    inputs: Any = None,
    arg_inputs: Any = None,
    kwarg_inputs: Any = None,
    **settings: Any,
) -> Any:
    inputs = arg_inputs if inputs is None else inputs
    if ir in ("ts", "torchscript") or (ir == "default" and isinstance(module, torch.jit.ScriptModule)):
        return ts.compile(module, inputs, **settings)
    if ir == "torch_compile":
        _compile.options_for(**settings)
        return torch.compile(module, backend=functools.partial(_backend, options=settings))
    if ir not in ("default", "dynamo", "fx"):
        raise Error(f"ir is '{ir}'; use default, dynamo, ts, fx or torch_compile")
    return dynamo.compile(module, inputs, kwarg_inputs=kwarg_inputs, **settings)


def convert_method_to_trt_engine(
    module: Any,
    method_name: str = "forward",
    inputs: Any = None,
    arg_inputs: Any = None,
    ir: str = "default",
    **settings: Any,
) -> bytes:
    return ts.convert_method_to_trt_engine(module, method_name, arg_inputs if inputs is None else inputs, **settings)


def save(
    module: Any,
    file_path: str | os.PathLike[str] = "",
    *,
    output_format: str = "exported_program",
    inputs: Any = None,
    arg_inputs: Any = None,
    kwarg_inputs: Any = None,
    retrace: bool = False,
) -> None:
    if output_format not in ("exported_program", "torchscript"):
        raise lacking(f"the format '{output_format}'", "use exported_program or torchscript")
    inputs = arg_inputs if inputs is None else inputs
    if not isinstance(module, (torch.export.ExportedProgram, torch.jit.ScriptModule)):
        is_script = output_format == "torchscript"
        module = _compile.as_script(module, inputs) if is_script else _compile.as_program(module, inputs, kwarg_inputs)
    saved = io.BytesIO()
    (torch.jit.save if isinstance(module, torch.jit.ScriptModule) else torch.export.save)(module, saved)
    if hasattr(file_path, "write"):
        file_path.write(saved.getvalue())
    else:
        _native.write_file(file_path, saved.getvalue())


def load(file_path: str | os.PathLike[str] = "") -> Any:
    """An ExportedProgram or a ScriptModule, whichever was saved."""
    if not zipfile.is_zipfile(file_path):
        raise Error(f"{os.fspath(file_path)} is missing, or is no saved module; write one with save")
    with zipfile.ZipFile(file_path) as archive:
        is_script = any(name.endswith("/constants.pkl") for name in archive.namelist())
    return torch.jit.load(file_path) if is_script else torch.export.load(file_path)


def set_device(gpu_id: int) -> None:
    if torch.cuda.is_available():
        torch.cuda.set_device(gpu_id)


def __getattr__(name: str) -> Any:
    raise lacking(f"torch_tensorrt.{name}")
