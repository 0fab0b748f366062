"""Trained models, their data, and a measure that fits each one's task."""

import csv
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw

import detection
import octavo
import zoo
from detection import Outputs

Inputs = dict[str, Any]
Score = Callable[[Sequence[Outputs], Sequence[Outputs]], float]
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
UNIT = octavo.Preprocess(divisor=255)
STRETCHED = octavo.Preprocess("imagenet", resize="stretch")


@dataclass(frozen=True)
class Task:
    model: Path
    calibration: Sequence[Inputs]
    evaluation: Sequence[Inputs]
    scores: dict[str, Score]
    """Each takes the outputs to judge, and FP32's."""
    is_transformer: bool = False
    draws: int = 1


def exported(path: Path, create: Callable[[], torch.nn.Module], example: Inputs, *outputs: str) -> Path:
    if not path.exists():
        axes = {name: {0: "batch"} | ({1: "tokens"} if x.ndim == 2 else {}) for name, x in example.items()}
        names = {"input_names": list(example), "output_names": list(outputs), "dynamic_axes": axes}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tensors = tuple(map(torch.tensor, example.values()))
            torch.onnx.export(create().eval(), tensors, path, dynamo=False, opset_version=17, **names)
    return path


def pretrained(kind: str, name: str, *outputs: str) -> torch.nn.Module:
    import transformers

    return zoo.Picked(getattr(transformers, kind).from_pretrained(name), *outputs)


def loaded(photos: Sequence[Path], name: str, recipe: Any, shape: Sequence[int]) -> list[Inputs]:
    return [{name: octavo.load_photo(photo, recipe, shape)} for photo in photos]


def joined(results: Sequence[Outputs]) -> Any:
    return np.concatenate([next(iter(outputs.values())) for outputs in results]).astype(np.float64)


def divergence(results: Sequence[Outputs], exact: Sequence[Outputs]) -> float:
    ours, theirs = (torch.tensor(joined(each)).log_softmax(1) for each in (results, exact))
    return float((theirs.exp() * (theirs - ours)).sum(1).mean())


def classifier_scores(labels: Sequence[int]) -> dict[str, Score]:
    return {"KL": divergence, "top-1": lambda results, _: 100 * np.mean(joined(results).argmax(1) == labels)}


def photo_classifier(name: str, data: Path, work: Path) -> Task:
    import timm

    photos, is_vit = sorted((data / "imagenet").glob("*.jpg")), "vit" in name
    recipe = octavo.Preprocess("imagenet", mean=[0.5], std=[0.5]) if is_vit else "imagenet"
    calibration, evaluation = (loaded(part, "x", recipe, (1, 3, 224, 224)) for part in (photos[::2], photos[1::2]))
    create = partial(pretrained, "ViTForImageClassification", name, "logits") if is_vit else None
    create = create or partial(timm.create_model, name, pretrained=True)
    model = exported(work / f"{Path(name).name}.onnx", create, calibration[0], "y")
    labels = [int(photo.stem.rpartition("_")[2]) for photo in photos[1::2]]
    return Task(model, drawn(calibration, 256, 0), evaluation, classifier_scores(labels), is_vit)


def sentences(path: Path) -> list[list[str]]:
    with open(path) as lines:
        return list(csv.reader(lines, delimiter="\t", quoting=csv.QUOTE_NONE))[1:]


def sentiment(data: Path, work: Path) -> Task:
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(SENTIMENT)
    training, development = (sentences(data / "sst2" / name) for name in ("train500.tsv", "dev.tsv"))
    calibration, evaluation = (
        [dict(tokenizer(text, return_tensors="np", return_token_type_ids=False)) for text, _ in rows]
        for rows in (training, development)
    )
    create = partial(pretrained, "AutoModelForSequenceClassification", SENTIMENT, "logits")
    model = exported(work / "distilbert.onnx", create, calibration[0], "y")
    return Task(model, calibration, evaluation, classifier_scores([int(label) for _, label in development]), True)


def drawn(samples: Sequence[Inputs], count: int, seed: int) -> list[Inputs]:
    return [samples[i] for i in np.random.default_rng(seed).permutation(len(samples))[:count]]


def coco_photos(data: Path) -> list[list[Path]]:
    return [sorted((data / "coco" / part).glob("*.jpg")) for part in ("calibration", "evaluation")]


def detector(name: str, data: Path, work: Path) -> Task:
    given, decode = {
        "yolox_nano": (("images", "yolox", (1, 3, 416, 416)), detection.yolox),
        "deimv2_atto": (("images", UNIT, (1, 3, 320, 320)), detection.deim),
        "detr": (("x", STRETCHED, (1, 3, 480, 640)), detection.detr),
    }[name]
    photos, model = coco_photos(data), data / "models" / f"{name}.onnx"
    others = {"orig_target_sizes": np.full((1, 2), 320)} if name == "deimv2_atto" else {}
    calibration, evaluation = ([inputs | others for inputs in loaded(part, *given)] for part in photos)
    if name == "detr":
        create = partial(pretrained, "DetrForObjectDetection", "facebook/detr-resnet-50", "logits", "pred_boxes")
        model = exported(work / "detr.onnx", create, calibration[0], "logits", "pred_boxes")
    truth = detection.labelled(data / "coco", photos[1])

    def score(results: Sequence[Outputs], _: Sequence[Outputs]) -> float:
        return detection.mean_average_precision(list(map(decode, results, photos[1])), truth)

    return Task(model, calibration, evaluation, {"mAP": score}, name != "yolox_nano", draws=3)


def face_agreement(decode: Any, results: Sequence[Outputs], exact: Sequence[Outputs]) -> float:
    ours, theirs = ([decode(outputs, None) for outputs in each] for each in (results, exact))
    return detection.mean_average_precision(ours, [found.where(found.scores > 0.5) for found in theirs])


def mask_overlap(threshold: float, results: Sequence[Outputs], exact: Sequence[Outputs]) -> float:
    ours, theirs = (joined(each) > threshold for each in (results, exact))
    return float(100 * (ours & theirs).sum() / (ours | theirs).sum())


def peak_decibels(results: Sequence[Outputs], exact: Sequence[Outputs]) -> float:
    return float(-10 * np.log10(np.mean(np.square(joined(results) - joined(exact)))))


def captioned(data: Path, work: Path) -> list[list[Path]]:
    """The photos hold little text, so sentences are drawn on copies."""
    rng, texts, parts = np.random.default_rng(0), iter(sentences(data / "sst2" / "dev.tsv")), coco_photos(data)
    for photo in parts[0] + parts[1]:
        image = Image.open(photo).convert("RGB").resize((320, 320))
        for top in (20, 120, 220):
            place, colour = (rng.integers(80), top + rng.integers(50)), str(rng.choice(["white", "black", "yellow"]))
            ImageDraw.Draw(image).text(place, next(texts)[0][:28], colour, font_size=rng.integers(14, 30))
        image.save(work / photo.name, quality=95)
    return [[work / photo.name for photo in part] for part in parts]


def small_model(name: str, data: Path, work: Path) -> Task:
    centred, raw = octavo.Preprocess(divisor=1, mean=[127], std=[128]), octavo.Preprocess(divisor=1, bgr=True)
    faces, overlap = "AP on FP32's faces", "IoU with FP32's mask"
    *given, measure, score = {
        "ultraface_rfb_320": ("input", centred, (1, 3, 240, 320), faces, partial(face_agreement, detection.ultraface)),
        "yunet_n_dynamic": ("input", raw, (1, 3, 320, 320), faces, partial(face_agreement, detection.yunet)),
        "ppocrv3_det": ("x", STRETCHED, (1, 3, 320, 320), overlap, partial(mask_overlap, 0.3)),
        "selfie_seg_nhwc": ("input_1:0", UNIT, (1, 144, 256, 3), overlap, partial(mask_overlap, 0.5)),
        "espcn_x3": ("input", UNIT, (1, 1, 224, 224), "PSNR from FP32", peak_decibels),
    }[name]
    photos = captioned(data, work) if name == "ppocrv3_det" else coco_photos(data)
    return Task(data / "models" / f"{name}.onnx", *(loaded(part, *given) for part in photos), {measure: score})


TASKS: dict[str, Callable[[Path, Path], Task]] = {
    "ResNet-18": partial(photo_classifier, "resnet18.a1_in1k"),
    "ResNet-50": partial(photo_classifier, "resnet50.a1_in1k"),
    "ViT-B/16": partial(photo_classifier, "google/vit-base-patch16-224"),
    "DistilBERT": sentiment,
    "YOLOX-nano": partial(detector, "yolox_nano"),
    "DEIMv2-atto": partial(detector, "deimv2_atto"),
    "DETR": partial(detector, "detr"),
    "UltraFace": partial(small_model, "ultraface_rfb_320"),
    "YuNet": partial(small_model, "yunet_n_dynamic"),
    "PP-OCRv3": partial(small_model, "ppocrv3_det"),
    "Selfie": partial(small_model, "selfie_seg_nhwc"),
    "ESPCN": partial(small_model, "espcn_x3"),
}
