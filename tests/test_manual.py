"""Runs the commands and programs that the manual shows, and checks its links and flags."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import graphs
from support import BUILD, HAS_GPU, ROOT, cli

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")), ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md"]
# What the examples take for granted.
PYTHON_NAMES = """
import numpy as np
import octavo
array = x = np.load("x.npz")["x"]
batches = [array, -array]
"""
TORCH_NAMES = """
import torch
class Net(torch.nn.Conv2d):
    def forward(self, x):
        return super().forward(x).relu()
model = Net(3, 8, 8, 8)
images = torch.rand(8, 3, 224, 224)
loader = [(images, "label")]
"""
CPP_PROGRAM = """
#include <octavo/octavo.h>
int main() {{
  std::vector<float> photo(3 * 224 * 224);
  void *pixels = photo.data(), *stream = nullptr;
  {}
}}
"""


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def pages_with(language, start=""):
    # tests/test_ray.py runs the examples that need a cluster.
    chosen = [
        page for page in PAGES if page.stem != "ray" and any(start in f"\n{each}" for each in blocks(page, language))
    ]
    return pytest.mark.parametrize("page", chosen, ids=lambda page: page.name)


def prepare(folder):
    """The files that the examples name."""
    g, rng = graphs.Graph(), np.random.default_rng(0)
    features = g.conv(
        g.Relu(g.conv(g.input("x", ["batch", 3, "height", "width"]), 3, 16, size=8, stride=8)), 16, 16, size=1
    )
    g.nodes[-1].output[0] = features = "y"
    model = g.save(folder / "m.onnx", features)
    (folder / "resnet18.onnx").symlink_to(model)
    for name in ("x", "a", "b"):
        np.savez(folder / name, x=rng.random((1, 3, 320, 320), np.float32))
    for photos in (folder / "photos", folder / "other_photos"):
        photos.mkdir()
        for i in range(3):
            Image.fromarray(rng.integers(0, 256, (400, 400, 3), np.uint8)).save(photos / f"{i}.jpg")
    cli(
        "convert",
        model,
        "--int8",
        "--images",
        "photos",
        "--preprocess",
        "yolo",
        "--calibration-cache",
        "m.cache",
        "-o",
        "m.engine",
        cwd=folder,
    )


def run(command, folder):
    environment = os.environ | {"PATH": f"{BUILD / 'bin'}:{os.environ['PATH']}", "PYTHONPATH": str(BUILD / "python")}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, f"{command}\n{done.stderr}"


@pages_with("sh", "\noctavo ")
def test_commands(page, tmp_path):
    prepare(tmp_path)
    for line in "".join(blocks(page, "sh")).replace("\\\n", "").splitlines():
        if line.startswith("octavo "):
            run(["sh", "-c", line], tmp_path)


@pages_with("python")
def test_python(page, tmp_path):
    prepare(tmp_path)
    code = "\n".join(each for each in blocks(page, "python") if HAS_GPU or "cuda" not in each)
    (tmp_path / "example.py").write_text(PYTHON_NAMES + (TORCH_NAMES if "torch" in code else "") + code)
    run([sys.executable, "example.py"], tmp_path)


@pages_with("cpp")
def test_cpp(page, tmp_path):
    if not (BUILD / "liboctavo.so").exists():
        pytest.skip("this build was packed without its library's link name")
    prepare(tmp_path)
    (tmp_path / "example.cc").write_text(CPP_PROGRAM.format("".join(blocks(page, "cpp"))))
    run(
        ["c++", "-std=c++20", "example.cc", f"-I{ROOT / 'include'}", f"-L{BUILD}", f"-Wl,-rpath,{BUILD}", "-loctavo"],
        tmp_path,
    )
    run(["./a.out"], tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


@pytest.mark.parametrize("command", ["convert", "run", "bench", "compare", "inspect", "export"])
def test_every_flag_is_in_the_manual(command):
    manual = "".join(page.read_text() for page in PAGES)
    firsts = re.findall(r"^ +(?:-\w,)?(--[\w-]+)", cli(command, "--help").stdout, re.MULTILINE)
    assert [flag for flag in firsts if flag not in manual] == []
