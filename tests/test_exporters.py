"""Models as PyTorch's two exporters write them, checked against PyTorch itself."""

import numpy as np
import pytest

import graphs
import octavo
from support import decibels

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore")


class Detector(torch.nn.Module):
    """Has the shape arithmetic of a YOLO: chunks, views and a grid of anchors."""

    def __init__(self):
        super().__init__()
        nn = torch.nn
        self.stem = nn.Sequential(nn.Conv2d(3, 32, 3, 2, 1), nn.BatchNorm2d(32), nn.SiLU())
        self.inner = nn.Sequential(nn.Conv2d(16, 16, 3, 2, 1), nn.Hardswish(), nn.Upsample(scale_factor=2))
        self.head = nn.Conv2d(48, 7, 1)

    def forward(self, x):
        kept, worked = self.stem(x).chunk(2, 1)
        y = self.head(torch.cat([kept, worked, worked + self.inner(worked)], 1))
        batch, _, height, width = y.shape
        grid = torch.meshgrid(torch.arange(height, dtype=y.dtype), torch.arange(width, dtype=y.dtype), indexing="ij")
        offsets, scores = y.view(batch, 7, -1).split([2, 5], 1)
        return torch.cat([offsets + torch.stack(grid, -1).view(-1, 2).T / 64, scores.softmax(1)], 1)


def export(module, path, dynamo):
    if dynamo:
        options = {"dynamic_shapes": [dict.fromkeys((0, 2, 3), torch.export.Dim.DYNAMIC)], "external_data": True}
    else:
        options = {"dynamic_axes": {"x": {0: "batch", 2: "height", 3: "width"}}, "opset_version": 14}
    torch.onnx.export(
        module, (torch.randn(2, 3, 16, 24),), path, input_names=["x"], output_names=["y"], dynamo=dynamo, **options
    )
    return path


@pytest.mark.parametrize("dynamo", [False, True], ids=["torchscript", "dynamo"])
def test_matches_pytorch(dynamo, tmp_path):
    torch.manual_seed(0)
    module = Detector().eval()
    model = export(module, tmp_path / "m.onnx", dynamo)
    fp32, int8 = octavo.build(model), octavo.build(model, "int8", calibration=[torch.randn(16, 3, 32, 32)])
    assert int8.report["int8_share"] == 1
    for shape in [(1, 3, 8, 8), (3, 3, 20, 44)]:
        x = torch.from_numpy(graphs.normal(*shape))
        expected = module(x).detach().numpy()
        assert decibels(np.asarray(fp32.run(x)["y"]), expected) > 100
        assert decibels(np.asarray(int8.run(x)["y"]), expected) > 30
