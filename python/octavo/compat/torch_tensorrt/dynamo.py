"""Compiles exported programs."""

from typing import Any

from torch import nn

from . import _compile, ts


def compile(
    exported_program: Any, inputs: Any = None, *, arg_inputs: Any = None, kwarg_inputs: Any = None, **settings: Any
) -> nn.Module:
    return _compile.compile_module(exported_program, arg_inputs if inputs is None else inputs, kwarg_inputs, **settings)


def convert_exported_program_to_serialized_trt_engine(
    exported_program: Any, inputs: Any = None, *, arg_inputs: Any = None, **settings: Any
) -> bytes:
    return ts.convert_method_to_trt_engine(
        exported_program, "forward", arg_inputs if inputs is None else inputs, **settings
    )
