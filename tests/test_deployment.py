"""Engines that take pixels, tuned engines, pipelined batches, and loading without stored GPU code."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import graphs
import octavo
from support import BUILD, DEVICES, GPU_ENV, assert_close, cli, refusal


def small_model(path, shape=("batch", 3, 12, 10), channels_last=False):
    g = graphs.Graph()
    x = g.Transpose(g.input("x", shape), perm=[0, 3, 1, 2]) if channels_last else g.input("x", shape)
    return g.save(path, g.conv(g.Relu(g.conv(x, 3, 32, stride=2)), 32, 32, size=1))


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("recipe", ["imagenet", "yolox"])
def test_an_engine_that_takes_pixels_gives_the_same_bits(recipe, channels_last, tmp_path):
    shape = (1, 12, 10, 3) if channels_last else (1, 3, 12, 10)
    model, photos = small_model(tmp_path / "m.onnx", ("batch", *shape[1:]), channels_last), tmp_path / "photos"
    pixels = np.random.default_rng(0).integers(0, 256, (4, 12, 10, 3), np.uint8)
    photos.mkdir()
    for i, photo in enumerate(pixels):
        Image.fromarray(photo).save(photos / f"{i}.png")
    preprocess, options = (
        octavo.Preprocess(recipe, crop=1),
        {"cache": tmp_path / "c", "device": "cpu", "max_error": None},
    )
    floats = octavo.build(model, "int8", calibration=photos, preprocess=preprocess, **options)
    engine = octavo.deserialize(
        octavo.build(model, "int8", pixels=True, shapes={"x": shape}, **options).serialize(), "cpu"
    )
    assert (engine.inputs[0].dtype, engine.inputs[0].shape) == ("uint8", (None, 12, 10, 3))
    assert_close(engine.run(pixels[2:3]), floats.run(octavo.load_photo(photos / "2.png", preprocess, shape)), np.inf)


@pytest.mark.parametrize("precision", [(), ("--int8", "--images", ".")])
def test_the_command_describes_an_engine_that_takes_pixels(precision, tmp_path):
    Image.fromarray(np.arange(360, dtype=np.uint8).reshape(12, 10, 3)).save(tmp_path / "0.png")
    cli(
        "convert",
        small_model(tmp_path / "m.onnx"),
        *precision,
        "--pixels",
        "--preprocess",
        "yolo",
        "-o",
        "e",
        cwd=tmp_path,
    )
    assert "x uint8 [?,12,10,3]" in cli("inspect", tmp_path / "e").stdout


def test_pixels_need_a_recipe_and_an_image(tmp_path):
    output = ("-o", tmp_path / "m.engine", "--pixels")
    assert "--preprocess" in refusal("convert", small_model(tmp_path / "m.onnx"), *output)
    assert "image input" in refusal("convert", graphs.perceptron(tmp_path / "p.onnx"), *output, "--preprocess", "yolo")
    assert not (tmp_path / "m.engine").exists()


def test_tuning_is_kept_and_changes_no_result(tmp_path):
    g, engine = graphs.Graph(), tmp_path / "m.engine"
    model = g.save(tmp_path / "m.onnx", g.conv(g.input("x", [1, 32, 4, 4]), 32, 16, size=1))
    np.savez(tmp_path / "x.npz", x=graphs.normal(1, 32, 4, 4))
    flags = ("--load-inputs", tmp_path / "x.npz")
    assert "on the GPU" in refusal("convert", model, "--tune", "--device", "cpu", "-o", engine)
    cli("convert", model, "--int8", *flags, "--max-error", "none", "--tune", "-o", engine, env=GPU_ENV)
    assert octavo.inspect(engine)["kernels"]["tuned"] == 1
    steps = json.loads(cli("bench", engine, *flags, "--seconds", 0, "--json", env=GPU_ENV).stdout)["steps"]
    assert steps[-1]["kernel"].encode() in engine.read_bytes()
    cli("run", engine, *flags, "--recompile", "--save-outputs", tmp_path / "y.npz", env=GPU_ENV)
    assert_close(
        dict(np.load(tmp_path / "y.npz")), octavo.load(engine, "cpu").run(dict(np.load(tmp_path / "x.npz"))), np.inf
    )
    assert "NVRTC" in refusal("run", engine, *flags, "--recompile", env=GPU_ENV | {"OCTAVO_NVRTC": "/none"})


@pytest.mark.parametrize("device", DEVICES)
def test_map_keeps_the_order_and_is_safe_from_a_reused_buffer(device, tmp_path):
    environment = os.environ | GPU_ENV | {"PYTHONPATH": str(BUILD / "python")}
    command = [sys.executable, __file__, tmp_path / "m.onnx", device]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


def check_map(path, device):
    g, data = graphs.Graph(), graphs.normal(5, 3, 500_000)
    engine = octavo.build(
        g.save(path, g.Neg(g.Slice(g.input("x", ["n", 500_000]), [0], [500_000], [1], [9973]))), device=device
    )

    def batches():
        buffer = np.empty_like(data[0])
        for i, batch in enumerate(data):
            buffer[:] = batch
            yield buffer[: 3 - i % 3]

    for i, (outputs, batch) in enumerate(zip(engine.map(batches()), data, strict=True)):
        np.testing.assert_array_equal(*outputs.values(), -batch[: 3 - i % 3, ::9973])


if __name__ == "__main__":
    check_map(*sys.argv[1:])
