"""Compiles PyTorch modules to engines. Importing this is all that loading a saved module needs."""

from . import _torchscript
from ._backend import backend
from ._compile import compile
from ._engines import EngineModule

__all__ = ["EngineModule", "backend", "compile"]

_torchscript.restore_missing_names()
