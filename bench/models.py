"""The networks that the benchmarks time, with seeded weights. Ultralytics is AGPL: only benchmarks may import it."""

import os
import warnings
from pathlib import Path

import torch

os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false")


def images(shape: tuple[int, ...], seed: int = 0) -> torch.Tensor:
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed))


def settle_batch_norms(model: torch.nn.Module) -> torch.nn.Module:
    """Fresh statistics would let activations die out or blow up, and a GPU multiplies zeros faster than real data."""
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        model.train()(images((4, 3, 256, 256)))
    return model.eval()


def make(name: str) -> torch.nn.Module:
    """A torchvision classifier or an Ultralytics detector, by name."""
    torch.manual_seed(0)
    if not name.startswith("yolo"):
        import torchvision

        return settle_batch_norms(torchvision.models.get_model(name))

    from ultralytics.nn.tasks import DetectionModel

    model = DetectionModel(f"{name}.yaml", verbose=False)
    settle_batch_norms(model)
    model.model[-1].export, model.model[-1].format = True, "onnx"
    return model.fuse(verbose=False).eval()


def with_any_size(model: torch.nn.Module) -> torch.nn.Module:
    """An Ultralytics model otherwise keeps the anchors of its first run."""
    if hasattr(model, "yaml"):
        model.model[-1].dynamic = True
    return model


def export(model: torch.nn.Module, path: Path, any_size: bool = False) -> Path:
    """Input "x" has a dynamic batch and, with `any_size`, a dynamic height and width."""
    axes = {0: "batch", 2: "height", 3: "width"} if any_size else {0: "batch"}
    names = {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": {"x": axes}}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            with_any_size(model), (images((2, 3, 224, 224)),), path, dynamo=False, opset_version=17, **names
        )
    return path
