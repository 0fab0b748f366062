"""A learned video decoder for Polygraphy's command line. This file writes the model, and is its data loader.

python video_decoder.py decoder.onnx
octavo convert decoder.onnx --int8 --data-loader-script video_decoder.py --trt-min-shapes y_hat:[1,256,23,30] \\
  --trt-max-shapes y_hat:[1,256,100,160] --trt-opt-shapes y_hat:[1,256,100,160] \\
  --calibration-cache decoder.cache -o decoder.engine --verbose
"""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

SIZES = [(23, 30), (30, 52), (45, 80), (68, 120)]


def load_data() -> Iterator[dict[str, Any]]:
    random = np.random.default_rng(0)
    for frame in range(500):
        latents = random.laplace(size=(1, 256, *SIZES[frame % len(SIZES)])).round().astype(np.float32)
        yield {"y_hat": latents, "quality": np.float32([frame % 64]), "dummy": np.zeros(1, np.float32)}


def make_decoder() -> Any:
    import torch
    from torch import nn

    class Block(nn.Sequential):
        def __init__(self, width: int) -> None:
            depthwise = nn.Conv2d(width, width, 3, padding=1, groups=width)
            wide = nn.Conv2d(width, 2 * width, 1), nn.LeakyReLU(0.1), nn.Conv2d(2 * width, width, 1)
            super().__init__(nn.Conv2d(width, width, 1), nn.LeakyReLU(0.01), depthwise, *wide)

        def forward(self, x: torch.Tensor) -> torch.Tensor:
            return x + super().forward(x)

    def grow(width: int, to: int) -> nn.Module:
        return nn.Sequential(Block(width), nn.Conv2d(width, 4 * to, 3, padding=1), nn.PixelShuffle(2), nn.LeakyReLU())

    class Decoder(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.coarse, self.gains = (
                nn.Sequential(grow(256, 192), grow(192, 128)),
                nn.Parameter(torch.rand(64, 128, 1, 1) + 0.5),
            )
            self.fine = nn.Sequential(grow(128, 64), Block(64), nn.Conv2d(64, 12, 3, padding=1), nn.PixelShuffle(2))

        def forward(self, y_hat: torch.Tensor, quality: torch.Tensor, dummy: torch.Tensor) -> torch.Tensor:
            return self.fine(self.coarse(y_hat) * self.gains[quality.long()] + 0 * dummy)

    torch.manual_seed(0)
    return Decoder().eval()


def write_model(path: Any) -> None:
    import torch

    example = {name: torch.from_numpy(x) for name, x in next(load_data()).items()}
    sizes = {"y_hat": dict.fromkeys((2, 3), torch.export.Dim.AUTO), "quality": None, "dummy": None}
    torch.onnx.export(make_decoder(), (), path, kwargs=example, dynamic_shapes=sizes, dynamo=True, verbose=False)


if __name__ == "__main__":
    write_model(sys.argv[1])
