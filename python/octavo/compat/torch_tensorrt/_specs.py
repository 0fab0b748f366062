"""How Torch-TensorRT describes inputs, types and devices."""

import enum
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from ... import Error


class dtype(enum.Enum):
    f32 = float = float32 = torch.float32
    f16 = half = float16 = torch.float16
    f64 = double = float64 = torch.float64
    bf16 = bfloat16 = torch.bfloat16
    i8 = int8 = torch.int8
    u8 = uint8 = torch.uint8
    i32 = int = int32 = torch.int32
    i64 = long = int64 = torch.int64
    b = bool = torch.bool
    unknown = None


def torch_type(given: Any) -> Any:
    """From ours, PyTorch's or NumPy's."""
    given = given.value if isinstance(given, dtype) else given
    return given if given is None or isinstance(given, torch.dtype) else getattr(torch, np.dtype(given).name)


class DeviceType(enum.Enum):
    GPU = 0
    DLA = 1


class EngineCapability(enum.Enum):
    STANDARD = default = 0
    SAFETY = safe_gpu = 1
    DLA_STANDALONE = safe_dla = 2


class memory_format(enum.Enum):
    """Modules take any strides."""

    linear = contiguous = 0
    hwc = channels_last = 1


class Device:
    """Takes "cuda:N", "gpu:N" or "dla:N", or keywords."""

    def __init__(
        self,
        spec: str | None = None,
        *,
        gpu_id: int = 0,
        dla_core: int | None = None,
        allow_gpu_fallback: bool = False,
        device_type: Any = None,
        disable_tf32: bool = False,
    ) -> None:
        kind, _, number = (spec or "").lower().partition(":")
        if spec is not None and kind not in ("cuda", "gpu", "dla", "cpu"):
            raise Error(f"'{spec}' is no device; write cuda:0")
        is_dla = kind == "dla" or (dla_core is not None and dla_core >= 0)
        self.device_type = device_type or (DeviceType.DLA if is_dla else DeviceType.GPU)
        self.gpu_id = int(number) if number and kind != "dla" else gpu_id
        self.dla_core, self.allow_gpu_fallback = dla_core, allow_gpu_fallback

    @staticmethod
    def of(given: Any) -> "Device":
        if isinstance(given, Device):
            return given
        return Device(**given) if isinstance(given, Mapping) else Device(str(given))


class Input:
    """One shape, or `min_shape`, `opt_shape` and `max_shape`."""

    def __init__(
        self,
        shape: Sequence[int] | None = None,
        *,
        min_shape: Sequence[int] | None = None,
        opt_shape: Sequence[int] | None = None,
        max_shape: Sequence[int] | None = None,
        dtype: Any = None,
        format: Any = None,
        tensor_domain: tuple[float, float] = (0, 2),
        torch_tensor: torch.Tensor | None = None,
        name: str = "",
    ) -> None:
        corners = {"min_shape": min_shape, "opt_shape": opt_shape, "max_shape": max_shape}
        given = {key: tuple(corner) for key, corner in corners.items() if corner is not None}
        if len(given) != (3 if shape is None else 0):
            raise Error("give Input either a shape, or all of min_shape, opt_shape and max_shape")
        self.shape: Any = given if shape is None else tuple(shape)
        self.dtype, self.format, self.tensor_domain = torch_type(dtype), format, tensor_domain
        self.torch_tensor, self.name = torch_tensor, name

    @classmethod
    def from_tensor(cls, t: torch.Tensor, disable_memory_format_check: bool = False) -> "Input":
        return cls(t.shape, dtype=t.dtype, torch_tensor=t)

    @classmethod
    def from_tensors(cls, ts: Sequence[torch.Tensor], disable_memory_format_check: bool = False) -> list["Input"]:
        return list(map(cls.from_tensor, ts))

    def example_tensor(self, optimization_profile_field: str | None = None) -> torch.Tensor:
        """Seeded, and so leaves the script's own random numbers as they were."""
        shape = self.shape[optimization_profile_field or "opt_shape"] if isinstance(self.shape, dict) else self.shape
        low, high = self.tensor_domain
        values = low + (high - low) * torch.rand(shape, generator=torch.Generator().manual_seed(0))
        return (values.floor() if self.dtype and not self.dtype.is_floating_point else values).to(
            self.dtype or torch.float32
        )

    def __repr__(self) -> str:
        return f"Input(shape={self.shape}, dtype={self.dtype})"
