"""Compiles VGG16 for CIFAR-sized images to INT8, and reads its data only when the cache does not fit."""

import argparse
from pathlib import Path

import torch
import torchvision

import octavo.compat.torch_tensorrt as torch_tensorrt


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cache", type=Path)
    parser.add_argument("--recalibrate", action="store_true")
    options = parser.parse_args()

    torch.manual_seed(0)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    features = torchvision.models.vgg.make_layers(torchvision.models.vgg.cfgs["D"], batch_norm=True)
    model = torch.nn.Sequential(features, torch.nn.Flatten(), torch.nn.Linear(512, 10)).eval().to(device)
    data = torchvision.datasets.FakeData(256, (3, 32, 32), transform=torchvision.transforms.ToTensor())
    calibrator = torch_tensorrt.ptq.DataLoaderCalibrator(
        torch.utils.data.DataLoader(data, batch_size=24),
        cache_file=options.cache,
        use_cache=not options.recalibrate,
        algo_type=torch_tensorrt.ptq.CalibrationAlgo.ENTROPY_CALIBRATION_2,
        device=device,
    )
    with torch_tensorrt.logging.info():
        compiled = torch_tensorrt.compile(
            model, inputs=[torch_tensorrt.Input((1, 3, 32, 32))], enabled_precisions={torch.int8}, calibrator=calibrator
        )
    print("class", int(compiled(data[0][0][None].to(device)).argmax()))


if __name__ == "__main__":
    main()
