"""Compiles to TorchScript modules."""

import sys
from typing import Any

import torch

from .._ported import lacking
from . import _compile, logging, ptq

__all__ = ["compile", "convert_method_to_trt_engine", "logging", "ptq"]
# Scripts also import ts.ptq by that name.
__path__: list[str] = []
sys.modules[f"{__name__}.ptq"] = ptq


def compile(module: Any, inputs: Any = None, input_signature: Any = None, **settings: Any) -> torch.jit.ScriptModule:
    inputs = input_signature if inputs is None else inputs
    inputs = inputs if isinstance(inputs, (tuple, list)) else [inputs]
    return _compile.as_script(_compile.compile_module(module, inputs, None, **settings), inputs)


def convert_method_to_trt_engine(
    module: Any, method_name: str = "forward", inputs: Any = None, **settings: Any
) -> bytes:
    """The bytes of an octavo engine."""
    if method_name != "forward":
        raise lacking(f"a way to compile the method {method_name}", "call it from the forward of a small module")
    kwarg_inputs = settings.pop("kwarg_inputs", None)
    settings["require_full_compilation"] = True
    return _compile.engine_bytes(_compile.compile_module(module, inputs, kwarg_inputs, **settings))
