"""Compiles submodules one by one, puts them under control flow that depends on data, and saves it as a script."""

import sys

import torch
from torch import nn

import octavo.compat.torch_tensorrt as torch_tensorrt


class Backbone(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 32, 3, 2, 1), nn.BatchNorm2d(32), nn.ReLU(), nn.Conv2d(32, 64, 3, 2, 1))
        self.score = nn.Conv2d(64, 1, 1)

    def forward(self, image: torch.Tensor) -> dict[str, torch.Tensor]:
        features = self.stem(image).relu()
        return {"features": features.flatten(2), "scores": self.score(features).flatten(1)}


class Head(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.classify = nn.Linear(64, 5)

    def forward(self, features: torch.Tensor, places: torch.Tensor) -> torch.Tensor:
        return self.classify(features.gather(2, places[:, None].expand(-1, 64, -1)).transpose(1, 2))


class Detector(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.backbone: nn.Module = Backbone()
        self.head: nn.Module = Head()

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        found = self.backbone(image)
        if image.mean() < 0:
            return found["scores"]
        return self.head(found["features"], found["scores"].topk(8).indices)


def compiled(module: nn.Module, *examples: torch.Tensor) -> nn.Module:
    return torch_tensorrt.compile(
        torch.jit.trace(module, examples, strict=False),
        inputs=[torch_tensorrt.Input(x.shape, dtype=x.dtype) for x in examples],
        device={"device_type": torch_tensorrt.DeviceType.GPU, "gpu_id": 0, "dla_core": 0, "allow_gpu_fallback": True},
        truncate_long_and_double=True,
    )


def make_hybrid(device: str) -> tuple[Detector, torch.jit.ScriptModule]:
    torch.manual_seed(0)
    model, hybrid = Detector().eval().to(device), Detector().eval()
    image = torch.rand(1, 3, 64, 64, device=device)
    hybrid.backbone = compiled(model.backbone, image)
    hybrid.head = compiled(model.head, model.backbone(image)["features"], torch.arange(8, device=device)[None])
    return model, torch.jit.script(hybrid)


if __name__ == "__main__":
    make_hybrid("cuda" if torch.cuda.is_available() else "cpu")[1].save(sys.argv[1])
