"""The module that holds one engine."""

from collections.abc import Sequence

import torch

from .._engine import Engine
from . import _operator


class EngineModule(torch.nn.Module):
    """Takes and returns lists of tensors. `engine` holds the bytes of an engine file."""

    place: torch.Tensor

    def __init__(self, engine: Engine, tried: Sequence[_operator.Shapes], threads: int | None) -> None:
        super().__init__()
        data = engine.serialize()
        # No buffer, since `.to()` would move the bytes to the GPU. It moves `place` instead.
        self.engine = torch.frombuffer(bytearray(data), dtype=torch.uint8)
        self.register_buffer("place", torch.empty(0, dtype=torch.uint8, device=engine.device), persistent=False)
        self.signature = _operator.signature_of(engine, data, tried, threads)
        _operator.register(engine, self.engine, self.signature)
        self.eval()

    def forward(self, inputs: list[torch.Tensor]) -> list[torch.Tensor]:
        if inputs[0].device != self.place.device and inputs[0].dim() > 0:
            raise RuntimeError(
                f"an input is on {inputs[0].device}, but the module is on {self.place.device}; move one with .to()"
            )
        outputs: list[torch.Tensor] = torch.ops.octavo.run(self.engine, self.signature, inputs)
        return outputs
