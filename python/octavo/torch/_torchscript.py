"""PyTorch 2.16 still holds TorchScript, but no longer names its functions in `torch.jit`. Saved modules need them."""

import contextlib
import importlib

import torch

_HOMES = {
    "_script": ["script"],
    "_trace": ["trace", "trace_module"],
    "_serialization": ["save", "load"],
    "_freeze": ["freeze"],
}


def restore_missing_names() -> None:
    for home, names in _HOMES.items():
        for name in names:
            with contextlib.suppress(ImportError, AttributeError):
                vars(torch.jit).setdefault(name, getattr(importlib.import_module(f"torch.jit.{home}"), name))
