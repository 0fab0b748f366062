"""Photos are read and fitted as Pillow does it."""

import logging

import numpy as np
import pytest
from PIL import Image, ImageOps

import graphs
import octavo

RAW = octavo.Preprocess(divisor=1)


def picture(height=60, width=90):
    y, x = np.mgrid[:height, :width]
    return Image.fromarray(
        np.uint8(np.stack([x * 255 / width, y * 255 / height, 127 + 120 * np.sin(x / 5 + y / 7)], 2))
    )


def planes(image):
    return np.asarray(image.convert("RGB"), np.float32).transpose(2, 0, 1)[None]


@pytest.mark.parametrize(
    ("mode", "suffix"), [("RGB", "jpg"), ("L", "jpg"), ("CMYK", "jpg"), ("RGBA", "png"), ("P", "png"), ("LA", "png")]
)
def test_colour_modes(mode, suffix, tmp_path):
    picture().convert(mode).save(path := tmp_path / f"p.{suffix}")
    np.testing.assert_allclose(octavo.load_photo(path, RAW, (1, 3, 60, 90)), planes(Image.open(path)), atol=2)


def test_sixteen_bits(tmp_path):
    grey = picture().convert("L")
    Image.fromarray(np.asarray(grey).astype(np.uint16) * 257).save(tmp_path / "p.png")
    np.testing.assert_allclose(octavo.load_photo(tmp_path / "p.png", RAW, (1, 3, 60, 90)), planes(grey), atol=1)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation(orientation, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = orientation
    picture().save(tmp_path / "p.jpg", exif=exif)
    expected = planes(ImageOps.exif_transpose(Image.open(tmp_path / "p.jpg")))
    np.testing.assert_allclose(octavo.load_photo(tmp_path / "p.jpg", RAW, expected.shape), expected, atol=2)


def test_imagenet(tmp_path):
    picture(500, 375).save(tmp_path / "p.png")
    cropped = picture(500, 375).resize((256, 341), Image.BILINEAR).crop((16, 58, 240, 282))
    mean, std = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).reshape(2, 3, 1, 1)
    np.testing.assert_allclose(
        octavo.load_photo(tmp_path / "p.png", "imagenet"), (planes(cropped) / 255 - mean) / std, atol=0.02
    )


def test_yolo_centres_and_yolox_does_not(tmp_path):
    picture().save(tmp_path / "p.png")
    fitted = picture().resize((180, 120), Image.BILINEAR)
    for recipe, top, order, divisor in (("yolo", 30, [0, 1, 2], 255), ("yolox", 0, [2, 1, 0], 1)):
        canvas = Image.new("RGB", (180, 180), (114,) * 3)
        canvas.paste(fitted, (0, top))
        actual = octavo.load_photo(tmp_path / "p.png", recipe, (1, 3, 180, 180))
        np.testing.assert_allclose(actual * divisor, planes(canvas)[:, order], atol=1.01)


def test_grey_and_channels_last(tmp_path):
    picture().save(tmp_path / "p.png")
    np.testing.assert_allclose(
        octavo.load_photo(tmp_path / "p.png", RAW, (1, 60, 90, 1))[0, ..., 0], picture().convert("L"), atol=1
    )


def test_a_folder_as_users_have_it(tmp_path, caplog):
    folder = tmp_path / "photos"
    (folder / "cats").mkdir(parents=True)
    for i in range(100):
        picture(20 + i, 30).save(folder / ("cats" if i % 2 else "") / f"{i}.JPG")
    (folder / "Thumbs.db").write_bytes(b"junk")
    (folder / "._0.JPG").write_bytes(b"junk")
    (folder / "cut.jpeg").write_bytes((folder / "98.JPG").read_bytes()[:-200])
    (folder / "cats" / "loop").symlink_to(folder)
    with caplog.at_level(logging.INFO, "octavo"):
        engine = octavo.build(graphs.classifier(tmp_path / "m.onnx"), "int8", calibration=folder, preprocess="imagenet")
    assert engine.report["samples"] == 100
    assert "used 100 photos; skipped 1 damaged, and 2 file(s)" in caplog.text
    assert "cut.jpeg" in caplog.text
