"""Front ends for scripts that were written for TensorRT and Torch-TensorRT. See docs/migration.md."""

import importlib
import importlib.abc
import importlib.machinery
import sys
from types import ModuleType
from typing import Any

__all__ = ["install"]
_NAMES = ("tensorrt", "torch_tensorrt")


class _Alias(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Imports on demand, so that a TensorRT script never loads PyTorch."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        return importlib.machinery.ModuleSpec(name, self) if name.partition(".")[0] in _NAMES else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(f"{__name__}.{module.__name__}")


def install() -> None:
    """From now on, `import tensorrt` and `import torch_tensorrt` give these front ends."""
    if not any(isinstance(finder, _Alias) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Alias())
        for name in [name for name in sys.modules if name.partition(".")[0] in _NAMES]:
            del sys.modules[name]
