"""Trained models from several exporters, where the public test data is at hand."""

import numpy as np
import pytest

import octavo
from support import assert_close, decibels, onnx_runtime

FACES = octavo.Preprocess(divisor=1, mean=[127], std=[128])
# Model, input shape, preprocessing, and the decibels that INT8 must keep. bench/detection.py gives YOLOX's mAP.
MODELS = [
    ("yolox_nano", (1, 3, 416, 416), "yolox", 9),
    ("ultraface_rfb_320", (1, 3, 240, 320), FACES, 40),
    ("yunet_n_dynamic", (1, 3, 256, 320), octavo.Preprocess(divisor=1, bgr=True, size=(256, 320)), 24),
    ("mnist_cntk", (1, 1, 28, 28), octavo.Preprocess(divisor=255), 34),
    ("espcn_x3", (1, 1, 224, 224), octavo.Preprocess(divisor=255), 38),
    ("ppocrv3_det", (1, 3, 320, 320), octavo.Preprocess("imagenet", size=320, resize="stretch"), 12),
    ("selfie_seg_nhwc", (1, 144, 256, 3), octavo.Preprocess(divisor=255), 20),
]


@pytest.mark.parametrize(("name", "shape", "recipe", "least_decibels"), MODELS, ids=[name for name, *_ in MODELS])
def test_matches_onnx_runtime(name, shape, recipe, least_decibels, shared_data, tmp_path):
    model = shared_data / "models" / f"{name}.onnx"
    photos = sorted((shared_data / "coco" / "evaluation").glob("*.jpg"))[:6]
    fp32 = octavo.build(model)
    int8 = octavo.build(model, "int8", calibration=shared_data / "coco" / "calibration", preprocess=recipe)
    int8.export_onnx(tmp_path / "qdq.onnx")
    assert int8.report["int8_share"] > 0.95

    def over_photos(run):
        results = [run({fp32.inputs[0].name: octavo.load_photo(photo, recipe, shape)}) for photo in photos]
        return {output: np.stack([result[output] for result in results]) for output in results[0]}

    expected = over_photos(lambda inputs: onnx_runtime(model, inputs))
    assert_close(over_photos(fp32.run), expected, 70)
    ours, exported = over_photos(int8.run), over_photos(lambda inputs: onnx_runtime(tmp_path / "qdq.onnx", inputs))
    whole = [np.concatenate([results[output].ravel() for output in expected]) for results in (ours, exported, expected)]
    assert decibels(whole[0], whole[2]) > least_decibels
    assert decibels(whole[0], whole[2]) == pytest.approx(decibels(whole[1], whole[2]), abs=3)
