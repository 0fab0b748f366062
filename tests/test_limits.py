"""Input past a stated limit is refused, under a cap on memory and processor time that doing the work would break."""

import resource
import struct
import subprocess
import zipfile
import zlib

import numpy as np
import onnx
import pytest
from onnx import helper

import graphs
import octavo
from support import PROGRAM, assert_close, onnx_runtime

X = {"x": graphs.normal(1, 3, 4, 4)}


def capped(*arguments):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    command = [PROGRAM, *map(str, arguments), "--device", "cpu", "--threads", "1"]
    return subprocess.run(command, capture_output=True, text=True, preexec_fn=cap, check=False)


def assert_refused(done, *words):
    assert done.returncode == 1, done.stderr
    assert all(word in done.stderr for word in ("past the limit", *words)), done.stderr


def nested(g, x, depth):
    if depth == 0:
        return g.Neg(x)
    inner, other = graphs.Graph(prefix=f"a{depth}"), graphs.Graph(prefix=f"b{depth}")
    return g.If(True, then_branch=inner.graph(nested(inner, x, depth - 1)), else_branch=other.graph(other.Abs(x)))


def looped(g, x, trips, depth=1):
    if depth == 0:
        return g.Add(x, 1.0)
    body = graphs.Graph(prefix=f"l{depth}")
    body.input(f"trip{depth}", [], np.int64)
    result = (
        body.Identity(body.input(f"go{depth}", [], bool)),
        looped(body, body.input(f"s{depth}", None), trips, depth - 1),
    )
    return g.Loop(trips, True, x, body=body.graph(*result, dtypes=[bool, np.float32]))


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda g, x: g.Expand(x, [1 << 26, 3, 4, 4]), ["'expand0'", "2^31 elements"]),
        (lambda g, x: g.Unsqueeze(x, list(range(50_000))), ["'unsqueeze0'", "50004 axes"]),
        (lambda g, x: g.Reshape(x, [-1] + [1] * 32), ["'reshape0'", "33 axes"]),
        (lambda g, x: g.LRN(x, size=1 << 40), ["'lrn0'"]),
        (lambda g, x: nested(g, x, 25), ["m.onnx", "24 levels"]),
        (lambda g, x: looped(g, x, 1 << 40), ["'loop0'", "1048576 trips"]),
    ],
)
def test_models(make, words, tmp_path):
    g = graphs.Graph()
    assert_refused(capped("run", g.save(tmp_path / "m.onnx", make(g, g.input("x", [1, 3, 4, 4])))), *words)


def test_too_many_nodes(tmp_path):
    g = graphs.Graph()
    model = g.save(tmp_path / "m.onnx", g.Neg(g.input("x", [1])))
    # Messages that follow each other merge.
    model.write_bytes(
        model.read_bytes() + onnx.ModelProto(graph=onnx.GraphProto(node=g.nodes)).SerializeToString() * 500_000
    )
    assert_refused(capped("run", model), "m.onnx", "500000 nodes")


def test_functions_that_multiply(tmp_path):
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("own", 1)]

    def call(level, x, y):
        return helper.make_node(f"F{level}", [x], [y], domain="own") if level else helper.make_node("Neg", [x], [y])

    functions = [
        helper.make_function(
            "own",
            f"F{level}",
            ["a"],
            ["z"],
            [call(level - 1, f"{i or 'a'}", f"{i + 1}".replace("9", "z")) for i in range(9)],
            opsets,
        )
        for level in range(1, 13)
    ]
    g = graphs.Graph()
    g.nodes.append(call(12, g.input("x", [1]), "y"))
    onnx.save(helper.make_model(g.graph("y"), functions=functions, opset_imports=opsets), tmp_path / "m.onnx")
    assert_refused(capped("run", tmp_path / "m.onnx"), "m.onnx", "nodes")


def test_photos_archives_and_json(tmp_path):
    g = graphs.Graph()
    model = g.save(tmp_path / "m.onnx", g.conv(g.input("x", [1, 3, 4, 4]), 3, 8))
    build = ("convert", model, "--int8", "-o", tmp_path / "e")

    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", 30_000, 30_000, 8, 2, 0, 0, 0),
        b"IDAT" + zlib.compress(bytes(99)),
        b"IEND",
    ]
    framed = (struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each)) for each in chunks)
    (tmp_path / "huge.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    assert_refused(capped(*build, "--images", tmp_path, "--preprocess", "yolo"), "huge.png", "pixels")

    with (
        zipfile.ZipFile(tmp_path / "x.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("x.npy", "w") as member,
    ):
        np.lib.format.write_array_header_1_0(member, {"descr": "<f4", "fortran_order": False, "shape": (1 << 28,)})
        for _ in range(64):
            member.write(bytes(1 << 24))
    assert_refused(capped(*build, "--load-inputs", tmp_path / "x.npz"), "x.npz", "unpacks")

    (tmp_path / "x.json").write_text("[" * 100_000 + "]" * 100_000)
    assert_refused(capped(*build, "--load-inputs", tmp_path / "x.json"), "x.json", "24 levels")
    assert not (tmp_path / "e").exists()


def long_constant(g, x):
    value = g.constant(np.float32([1]))
    for _ in range(20_000):
        value = g.Neg(value)
    return g.Add(x, value)


def flipped_often(g, x):
    for _ in range(5001):
        x = g.Slice(x, [-1], [-99], [3], [-1])
    return x


@pytest.mark.parametrize(
    "make",
    [
        lambda g, x: nested(g, x, 24),
        lambda g, x: looped(g, x, 3, depth=9),
        lambda g, x: g.Reshape(g.Neg(g.Reshape(x, [-1] + [1] * 31)), [6, 8]),
        lambda g, x: g.Mean(*(g.Add(x, float(i)) for i in range(300))),
        long_constant,
        flipped_often,
    ],
)
def test_what_is_within_them_runs(make, tmp_path):
    g = graphs.Graph()
    model = g.save(tmp_path / "m.onnx", make(g, g.input("x", [1, 3, 4, 4])))
    assert_close(octavo.build(model, device="cpu").run(X), onnx_runtime(model, X), 100)
