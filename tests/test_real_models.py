"""Trained models from several exporters, where the public test data is at hand. They run on the GPU if there is one."""

import numpy as np
import onnx
import pytest

import octavo
from support import HAS_GPU, assert_close, decibels, onnx_runtime

UNIT = octavo.Preprocess(divisor=255)
# The shapes of the photos, their preprocessing, and the decibels that INT8 must keep. bench/accuracy.py judges by task.
MODELS = {
    "yolox_nano": ([(1, 3, 416, 416)], "yolox", 9),
    "ultraface_rfb_320": ([(1, 3, 240, 320)], octavo.Preprocess(divisor=1, mean=[127], std=[128]), 38),
    "yunet_n_dynamic": ([(1, 3, 256, 320), (2, 3, 96, 64)], octavo.Preprocess(divisor=1, bgr=True), 24),
    "mnist_cntk": ([(1, 1, 28, 28)], UNIT, 34),
    "espcn_x3": ([(1, 1, 224, 224), (2, 1, 224, 224)], UNIT, 38),
    "ppocrv3_det": ([(1, 3, 320, 320), (2, 3, 416, 512)], octavo.Preprocess("imagenet", resize="stretch"), 12),
    "selfie_seg_nhwc": ([(1, 144, 256, 3)], UNIT, 20),
    "squeezenet_fp16": (
        [(1, 3, 224, 224)],
        octavo.Preprocess("imagenet", divisor=1, mean=[104, 117, 124], std=[1], bgr=True),
        15,
    ),
    "deimv2_atto": ([(1, 3, 320, 320), (2, 3, 320, 320)], UNIT, 10),
}
# Where two queries compete for an object, DEIM's decoder magnifies any noise. In ONNX Runtime itself, rounding the
# products' operands to FP16 leaves 22 to 33 dB on these photos. So what feeds the decoder has a test of its own.
FP16_DECIBELS = {"deimv2_atto": 20}


def batches(name, folder, shape, count):
    photos = sorted(folder.glob("*.jpg"))
    for first in range(0, count * shape[0], shape[0]):
        x = np.concatenate(
            [octavo.load_photo(photo, MODELS[name][1], (1, *shape[1:])) for photo in photos[first : first + shape[0]]]
        )
        yield (x, np.full((shape[0], 2), 320)) if name == "deimv2_atto" else (x.astype("f2") if "fp16" in name else x,)


def comparable(outputs):
    """Rows that TopK chose may change places where their scores nearly tie, so the sure ones are put in one order."""
    if "labels" not in outputs:
        return outputs
    weights = outputs["scores"][..., None] ** 4 * np.eye(80)[outputs["labels"]]
    return {"scores": outputs["scores"], "boxes by class": np.einsum("nrc,nrk->nck", weights, outputs["boxes"])}


def over_batches(run, inputs):
    results = [comparable(run(each)) for each in inputs]
    return {output: np.stack([result[output] for result in results]) for output in results[0]}


def reloaded(engine, folder):
    engine.save(folder / "m.engine")
    return octavo.load(folder / "m.engine")


@pytest.mark.parametrize("name", MODELS)
def test_matches_onnx_runtime(name, shared_data, tmp_path):
    model, (shapes, _, least_decibels) = shared_data / "models" / f"{name}.onnx", MODELS[name]
    fp32, fp16 = (reloaded(octavo.build(model, precision), tmp_path) for precision in ("fp32", "fp16"))
    samples = batches(name, shared_data / "coco" / "calibration", shapes[0], 48)
    int8 = reloaded(octavo.build(model, "int8", calibration=samples, max_error=None), tmp_path)
    int8.export_onnx(tmp_path / "qdq.onnx")
    assert int8.report["int8_share"] > 0.95

    for shape in shapes:
        given = batches(name, shared_data / "coco" / "evaluation", shape, 6)
        inputs = [{info.name: x for info, x in zip(fp32.inputs, batch, strict=True)} for batch in given]
        expected = over_batches(lambda each: onnx_runtime(model, each), inputs)
        assert_close(over_batches(fp32.run, inputs), expected, 60 if "fp16" in name else 70)
        assert_close(over_batches(fp16.run, inputs), expected, FP16_DECIBELS.get(name, 40) if HAS_GPU else 60)
        ours, exported = (
            over_batches(int8.run, inputs),
            over_batches(lambda each: onnx_runtime(tmp_path / "qdq.onnx", each), inputs),
        )
        whole = [
            np.concatenate([results[output].ravel() for output in expected]) for results in (ours, exported, expected)
        ]
        leeway = 7 if HAS_GPU and name in FP16_DECIBELS else 4  # attention runs in FP16 there
        assert decibels(whole[0], whole[2]) == pytest.approx(decibels(whole[1], whole[2]), abs=leeway)
        assert decibels(whole[0], whole[2]) > least_decibels - (0 if shape == shapes[0] else 6)


def test_fp16_keeps_the_scores_that_choose_a_decoders_queries(shared_data, tmp_path):
    whole, model = shared_data / "models" / "deimv2_atto.onnx", tmp_path / "encoder.onnx"
    onnx.utils.extract_model(whole, model, ["images"], ["/model/decoder/ReduceMax_output_0"])
    engine = octavo.build(model, "fp16")
    for images, _ in batches(whole.stem, shared_data / "coco" / "evaluation", (2, 3, 320, 320), 3):
        assert_close(engine.run({"images": images}), onnx_runtime(model, {"images": images}), 40)


@pytest.mark.parametrize(("precision", "least"), [("fp32", 70), ("fp16", 40), ("int8", 70)])
@pytest.mark.parametrize(("rate", "shape"), [(16000, (1, 576)), (8000, (3, 288))])
def test_voice_activity_keeps_its_state(rate, shape, precision, least, shared_data, tmp_path):
    model, rng = shared_data / "models" / "silero_vad.onnx", np.random.default_rng(0)
    inputs = {
        "input": rng.normal(0, 0.1, shape).astype("f"),
        "state": np.zeros((2, shape[0], 128), "f"),
        "sr": np.array(rate),
    }
    engine = reloaded(octavo.build(model, precision, calibration=[inputs] if precision == "int8" else None), tmp_path)
    for _ in range(3):
        outputs = engine.run(inputs)
        assert_close(outputs, onnx_runtime(model, inputs), least)
        inputs["state"] = outputs["stateN"]
