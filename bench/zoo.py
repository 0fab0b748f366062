"""Networks of many kinds, with seeded weights, and the sizes at which they are tried."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

import models

Shape = tuple[int, ...]


class Picked(nn.Module):
    """Some of a Hugging Face model's outputs, as a tuple."""

    def __init__(self, model: nn.Module, *fields: str) -> None:
        super().__init__()
        self.model, self.fields = model, fields

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        results = self.model(*inputs)
        return tuple(results[field] for field in self.fields)


class UNet(nn.Module):
    def __init__(self, widths: Shape = (32, 64, 128, 256, 512)) -> None:
        super().__init__()
        self.downs = nn.ModuleList(map(self.block, (3, *widths), widths))
        self.grows = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in widths[-2::-1])
        self.ups = nn.ModuleList(self.block(2 * width, width) for width in widths[-2::-1])
        self.head = nn.Conv2d(widths[0], 2, 1)

    @staticmethod
    def block(channels: int, width: int) -> nn.Module:
        layers = (
            (nn.Conv2d(size, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU()) for size in (channels, width)
        )
        return nn.Sequential(*(part for layer in layers for part in layer))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        levels = [self.downs[0](x)]
        for down in self.downs[1:]:
            levels.append(down(nn.functional.max_pool2d(levels[-1], 2)))
        x = levels.pop()
        for grow, up in zip(self.grows, self.ups, strict=True):
            x = up(torch.cat([levels.pop(), grow(x)], 1))
        return self.head(x)


def hugging_face(name: str) -> nn.Module:
    import transformers as hf

    if name == "bert":
        return Picked(hf.BertModel(hf.BertConfig(), add_pooling_layer=False), "last_hidden_state")
    if name == "vit":
        return Picked(hf.ViTForImageClassification(hf.ViTConfig(num_labels=1000)), "logits")
    if name == "whisper":
        return Picked(hf.WhisperModel(hf.WhisperConfig()).encoder, "last_hidden_state")
    backbone = hf.ResNetConfig(out_features=["stage4"])
    config = hf.DetrConfig(
        backbone_config=backbone, backbone=None, use_timm_backbone=False, use_pretrained_backbone=False, num_labels=91
    )
    return Picked(hf.DetrForObjectDetection(config), "logits", "pred_boxes")


def pixels(shape: Shape, seed: int) -> dict[str, torch.Tensor]:
    return {"x": models.images(shape, seed)}


def tokens(shape: Shape, seed: int) -> dict[str, torch.Tensor]:
    mask = torch.ones(shape, dtype=torch.int64)
    mask[-1, shape[1] * 3 // 4 :] = 0
    return {"ids": (models.images(shape, seed) * 30000).long(), "mask": mask}


@dataclass(frozen=True)
class Network:
    create: Callable[[], nn.Module]
    smallest: Shape
    usual: Shape
    largest: Shape
    inputs: Callable[[Shape, int], dict[str, torch.Tensor]] = pixels

    def make(self) -> nn.Module:
        torch.manual_seed(0)
        return self.create().eval()

    def batch(self, size: int, seed: int = 0) -> dict[str, torch.Tensor]:
        return self.inputs((size, *self.usual[1:]), seed)

    def arrays(self, size: int, seed: int = 0) -> dict[str, Any]:
        return {name: x.numpy() for name, x in self.batch(size, seed).items()}

    def export(self, path: Path, fixed_batch: int = 0) -> Path:
        example = self.batch(fixed_batch or 2)
        varying = [axis for axis, size in enumerate(self.smallest) if size != self.largest[axis] and not fixed_batch]
        axes = {axis: f"size{axis}" for axis in varying}
        names = {"input_names": list(example), "dynamic_axes": dict.fromkeys(example, axes)}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            torch.onnx.export(
                models.with_any_size(self.make()),
                tuple(example.values()),
                path,
                dynamo=False,
                opset_version=17,
                **names,
            )
        return path


CLASSIFIER_SHAPES = (1, 3, 96, 96), (1, 3, 224, 224), (8, 3, 256, 320)
NETWORKS = {
    "BERT-base": Network(partial(hugging_face, "bert"), (1, 2), (1, 128), (8, 384), tokens),
    "ViT-B/16": Network(partial(hugging_face, "vit"), (1, 3, 224, 224), (1, 3, 224, 224), (8, 3, 224, 224)),
    "DETR": Network(partial(hugging_face, "detr"), (1, 3, 160, 160), (1, 3, 480, 640), (2, 3, 800, 800)),
    "Whisper-tiny encoder": Network(partial(hugging_face, "whisper"), (1, 80, 3000), (1, 80, 3000), (4, 80, 3000)),
    "MobileNetV3": Network(partial(models.make, "mobilenet_v3_large"), *CLASSIFIER_SHAPES),
    "EfficientNet-B0": Network(partial(models.make, "efficientnet_b0"), *CLASSIFIER_SHAPES),
    "ConvNeXt-T": Network(partial(models.make, "convnext_tiny"), *CLASSIFIER_SHAPES),
    "U-Net": Network(lambda: models.settle_batch_norms(UNet()), (1, 3, 32, 32), (1, 3, 256, 256), (4, 3, 384, 512)),
    "YOLO11n-seg": Network(partial(models.make, "yolo11n-seg"), (1, 3, 64, 64), (1, 3, 640, 640), (4, 3, 736, 960)),
}
DETECTOR_SHAPES = (1, 3, 64, 64), (1, 3, 640, 640), (16, 3, 960, 960)
# These are only timed.
ALL = NETWORKS | {
    "ResNet-50": Network(partial(models.make, "resnet50"), *[(1, 3, 224, 224)] * 2, (512, 3, 224, 224)),
    "ResNet-18": Network(partial(models.make, "resnet18"), (1, 3, 96, 96), (1, 3, 768, 1024), (8, 3, 768, 1024)),
    "MobileNetV2": Network(partial(models.make, "mobilenet_v2"), *[(1, 3, 224, 224)] * 2, (128, 3, 224, 224)),
    "RegNetY-1.6GF": Network(partial(models.make, "regnet_y_1_6gf"), *CLASSIFIER_SHAPES),
    "DenseNet-121": Network(partial(models.make, "densenet121"), *CLASSIFIER_SHAPES),
    "YOLOv8n": Network(partial(models.make, "yolov8n"), *DETECTOR_SHAPES),
    "YOLO11s": Network(partial(models.make, "yolo11s"), *DETECTOR_SHAPES),
}


def file_name(name: str) -> str:
    return "".join(filter(str.isalnum, name))
