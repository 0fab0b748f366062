"""Writes the inputs that each fuzzer starts from: seeds.py FOLDER."""

import io
import json
import struct
import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases
from polygraphy.json import to_json

sys.path.insert(0, str(Path(__file__).parent.parent))
import octavo
from test_random_graphs import random_model

FORMATS = Path(__file__).parent.parent / "formats"
MOST_BYTES = 8000


def models(scratch):
    """ONNX's node tests, also with every input but the first as a constant, and random graphs."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    for case in cases:
        if "expanded" in case.name or sum(getattr(x, "size", 0) for x in case.data_sets[0][0]) > 4000:
            continue
        yield case.model.SerializeToString()
        for declared, value in list(zip(case.model.graph.input, case.data_sets[0][0], strict=False))[1:]:
            if isinstance(value, (np.ndarray, np.generic)):
                case.model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), declared.name))
        yield case.model.SerializeToString()
    yield (FORMATS / "1.onnx").read_bytes()
    for seed in range(200):
        yield random_model(seed, scratch)[0].read_bytes()


def unsealed(engine):
    """The form that the fuzzer gives lengths and a checksum."""
    end = 56 + struct.unpack_from("<I", engine, 12)[0]
    index = json.loads(engine[56:end])
    text = json.dumps(index | {"model": "MODEL_BYTES", "kernels": {}}).replace('"MODEL_BYTES"', "MODEL_BYTES")
    return text.encode() + b"\0" + engine[end : end + index["model"]]


def engines(folder):
    yield from (stored := (FORMATS / "1.engine").read_bytes(), unsealed(stored))
    for model in sorted(folder.iterdir())[::6]:
        try:
            yield unsealed(octavo.build(model, device="cpu").serialize())
        except octavo.Error:
            continue


def arrays():
    x = np.arange(12).reshape(3, 4)
    for save, array in [(np.save, x), (np.save, x.T.astype(">f4")), (np.savez, x > 3), (np.savez_compressed, x)]:
        save(buffer := io.BytesIO(), array)
        yield buffer.getvalue()
    yield to_json([{"x": x}]).encode()
    yield json.dumps({"lst": [["a", json.loads(to_json([{"x": x}]))]], "polygraphy_class": "RunResults"}).encode()


def caches():
    yield (FORMATS / "1.cache").read_bytes()
    lines = (f"{name}: 3c010a14\n" for name in octavo.read_cache(FORMATS / "1.cache").scales)
    yield "".join(["TRT-8601-EntropyCalibration2\n", *lines]).encode()


def flags():
    yield b"--min-shapes\nx:[1,3,4,4]\n--opt-shapes\nx:1x3x8x8\n--max-shapes\nx:(4, 3, 16, 16)"
    yield b"--trt-opt-shapes\n[1,3,8,8]\n--opt-shapes\nx:2,3,4,4\n--divisor\n255\n--size\n8x8\n--mean\n1,2,3"


def main(root):
    root.mkdir(parents=True, exist_ok=True)
    kinds = {"models": models(root / "m.onnx"), "engines": engines(root / "models")}
    for target, seeds in (kinds | {"arrays": arrays(), "caches": caches(), "flags": flags()}).items():
        (root / target).mkdir(exist_ok=True)
        for number, seed in enumerate(dict.fromkeys(seeds)):
            if len(seed) <= MOST_BYTES:
                (root / target / f"seed-{number}").write_bytes(seed)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
