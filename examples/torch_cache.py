"""Calibrates a traced ResNet-18 for INT8 and saves it. A second run builds from the first one's cache alone.

As written the weights are random in each run, so the second has to adapt the cache. With --seed it is exact.
"""

import argparse
from pathlib import Path

import torch
import torchvision

import octavo.compat.torch_tensorrt as torch_tensorrt


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--size", type=int, nargs=2, default=(768, 1024))
    parser.add_argument("--samples", type=int, default=100)
    parser.add_argument("--seed", type=int)
    options = parser.parse_args()
    if options.seed is not None:
        torch.manual_seed(options.seed)

    device, cache = "cuda" if torch.cuda.is_available() else "cpu", options.folder / "resnet18.cache"
    model = torchvision.models.resnet18().eval().to(device)
    image = torch.rand(1, 3, *options.size, device=device)
    if cache.exists():
        calibrator = torch_tensorrt.ptq.CacheCalibrator(cache)
    else:
        images = [torch.rand(3, *options.size) for _ in range(options.samples)]
        loader = torch.utils.data.DataLoader(images, batch_size=1, num_workers=1)
        calibrator = torch_tensorrt.ptq.DataLoaderCalibrator(loader, cache_file=cache)

    with torch_tensorrt.logging.debug():
        compiled = torch_tensorrt.ts.compile(
            module=torch.jit.trace(model, image),
            inputs=[image],
            enabled_precisions={torch.float, torch.half, torch.int8},
            calibrator=calibrator,
        )
    torch.jit.save(compiled, options.folder / "resnet18.ts")
    with torch.no_grad():
        exact, ours = model(image), compiled(image)
    torch.save((image, ours), options.folder / "example.pt")
    print(f"{20 * (exact.norm() / (ours - exact).norm()).log10():.1f} dB from FP32")


if __name__ == "__main__":
    main()
