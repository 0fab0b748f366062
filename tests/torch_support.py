"""What the PyTorch tests share."""

import subprocess
import sys

import pytest

from support import BUILD, HAS_GPU

torch = pytest.importorskip("torch")
DEVICE = "cuda" if HAS_GPU and torch.cuda.is_available() else "cpu"
torch.backends.cudnn.allow_tf32 = False


def random(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(DEVICE)


def ready(kind, *arguments):
    torch.manual_seed(0)
    return kind(*arguments).eval().to(DEVICE)


def small_cnn():
    nn = torch.nn
    layers = nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Conv2d(16, 16, 3), nn.ReLU()
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 4))


def assert_same(actual, expected, tolerance=1e-5):
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=tolerance)


def in_new_process(code, folder):
    """With none of the tests' classes."""
    start = f"import sys; sys.path.insert(0, {str(BUILD / 'python')!r}); import torch, octavo.torch\n"
    done = subprocess.run([sys.executable, "-c", start + code], cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
