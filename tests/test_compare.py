"""`octavo compare`, and its page in a real browser."""

import json
import re
import shutil
import subprocess
from urllib.parse import unquote

import numpy as np
import onnx
import pytest

import graphs
import octavo
from support import DEVICES, GPU_ENV, cli, onnx_runtime, refusal

SAMPLES = {"x": graphs.normal(12, 8, 16, 16)}


@pytest.fixture
def ruined(tmp_path):
    model = graphs.with_a_fragile_layer(tmp_path / "m.onnx")
    octavo.build(model, "int8", calibration=[SAMPLES], max_error=None, device="cpu").save(tmp_path / "m.engine")
    np.savez(tmp_path / "x.npz", **SAMPLES)
    return [model, tmp_path / "m.engine", "--load-inputs", tmp_path / "x.npz"]


def test_it_gates_a_pipeline_and_shows_where_the_error_starts(ruined):
    failed = cli("compare", *ruined, status=1)
    assert failed.stdout.startswith("FAILED")
    assert re.search(r"rises most.*\n.* int8 fragile\n", failed.stdout)
    assert "past the limit" in failed.stderr
    assert cli("compare", *ruined, "--max-error", "50").stdout.startswith("passed")
    assert cli("compare", ruined[1], *ruined[1:]).stdout.startswith("passed: an error of 0 on 12 samples")
    assert "inputs are random" in cli("compare", ruined[0], ruined[0]).stdout


@pytest.mark.parametrize("device", DEVICES)
def test_its_figures_are_those_of_numpy(device, ruined):
    command = ["compare", *ruined, "--json", "--device", device, "--max-samples", "3"]
    result, inputs = json.loads(cli(*command, status=1, env=GPU_ENV).stdout), {"x": SAMPLES["x"][:3]}
    [ours], [exact] = octavo.load(ruined[1]).run(inputs).values(), onnx_runtime(ruined[0], inputs).values()
    assert result["error"] == pytest.approx(np.sqrt(np.square(ours - exact).mean() / exact.var()), rel=1e-3)
    worst = np.argmax(np.square(ours - exact).mean((1, 2, 3)) / exact.var((1, 2, 3)))
    assert result["worst_samples"][0]["name"].endswith(f"x.npz, sample {worst + 1}")
    errors = {layer["name"]: layer["error"] for layer in result["layers"]}
    assert errors["conv4"] < 0.05 < 0.5 < errors["fragile"]


def test_top_1_agreement(tmp_path):
    a, b = (graphs.classifier(tmp_path / f"{seed}.onnx") for seed in range(2))
    proto = onnx.load(b)
    x = graphs.normal(40, 3, 32, 32)
    [logits] = onnx_runtime(a, {"x": x}).values()
    bias = onnx.numpy_helper.to_array(proto.graph.initializer[-1]).copy()
    first, second = np.argsort(-logits.mean(0))[:2]
    bias[second] += np.median(logits[:, first] - logits[:, second])
    proto.graph.initializer[-1].raw_data = bias.tobytes()
    onnx.save(proto, b)
    expected = np.mean(logits.argmax(1) == next(iter(onnx_runtime(b, {"x": x}).values())).argmax(1))
    assert 0 < expected < 1
    assert octavo.compare(a, b, [x])["outputs"][0]["top_1_agreement"] == expected


def constant_outputs(path, outputs):
    g = graphs.Graph()
    zero = g.Mul(g.ReduceSum(g.input("x", [1, 3, 64, 64]), keepdims=0), 0.0)
    names = [g.Add(g.Cast(zero, to=onnx.helper.np_dtype_to_tensor_dtype(x.dtype)), x[None]) for x in outputs]
    return g.save(path, *names, dtypes=[x.dtype for x in outputs])


def in_layout(layout, scores):
    """84 candidates on a 64-pixel image, each on its own cell, whose classes take turns."""
    cells = np.float32([(x, y, step) for step in (8, 16, 32) for y in range(64 // step) for x in range(64 // step)])
    centred = np.concatenate([(cells[:, :2] + 0.5) * cells[:, 2:], np.full((84, 2), 4)], 1).astype("f")
    corners, labels = np.concatenate([centred[:, :2] - 2, centred[:, :2] + 2], 1), np.arange(84) % 3
    classes, ones = (np.eye(3)[labels] * scores[:, None]).astype("f"), np.ones((84, 1), "f")
    return {
        "YOLOv8": [np.concatenate([centred, classes], 1).T],
        "YOLOv5": [np.concatenate([centred, ones, classes], 1)],
        "YOLOX": [np.concatenate([ones * np.float32([0.5, 0.5, -2, -2]), ones, classes], 1)],
        "rows of corners, score and class": [np.column_stack([corners, scores, labels]).astype("f")],
        "boxes, scores and labels": [labels, corners, scores],
        "DETR": [np.log(np.column_stack([classes, 1 - scores]) + 1e-6) + 3, centred / 64],
    }[layout]


@pytest.mark.parametrize(
    "layout", ["YOLOv8", "YOLOv5", "YOLOX", "rows of corners, score and class", "boxes, scores and labels", "DETR"]
)
def test_detections_kept_lost_and_added(layout, tmp_path):
    exact, changed = np.full((2, 84), 0.01, "f")
    exact[:6], changed[2:7] = 0.9, 0.8
    exact[10], changed[10] = 0.31, 0.29
    a, b = (constant_outputs(tmp_path / n, in_layout(layout, s)) for n, s in (("a", exact), ("b", changed)))
    found = octavo.compare(a, b, [graphs.normal(1, 3, 64, 64)])["detections"]
    assert found == {"layout": layout, "kept": 5, "lost": 2, "added": 1}


@pytest.mark.parametrize("selection", ["TopK", "NMS"])
def test_reordered_rows_are_compared_as_sets(selection, tmp_path):
    model = graphs.with_a_selection(tmp_path / "m.onnx", selection)
    octavo.build(model, "int8", calibration=[SAMPLES]).save(tmp_path / "e")
    result = octavo.compare(model, tmp_path / "e", [SAMPLES])
    outputs = {output["name"]: output for output in result["outputs"]}
    assert result["passed"]
    assert outputs["scores"]["feeds_selection"]
    assert 0.8 < outputs["chosen"]["agreement"] < 1


def test_bad_input(ruined, tmp_path):
    g = graphs.Graph()
    other = g.save(tmp_path / "other.onnx", g.conv(g.input("x", ["batch", 8, 16, 16]), 8, 5))
    assert "has the shape [1,16,16,16] in one and [1,5,16,16]" in refusal("compare", ruined[0], other, *ruined[2:])
    assert "missing.engine" in refusal("compare", ruined[0], tmp_path / "missing.engine")
    assert "both to be written" in refusal("compare", *ruined, "--html", ruined[1])
    assert "needs samples" in refusal("convert", ruined[0], "-o", tmp_path / "e", "--html", tmp_path / "r.html")
    np.savez(tmp_path / "x.npz", x=255 * SAMPLES["x"])
    assert "was calibrated on" in cli("compare", *ruined, "--max-error", "none").stdout


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
@pytest.mark.parametrize("command", ["compare", "convert"])
def test_the_page_in_a_browser(command, ruined, tmp_path):
    name, page = '</title></svg><script>document.title = "broken"</script>&amp;', tmp_path / "r.html"
    model = onnx.load(ruined[0])
    next(node for node in model.graph.node if node.name == "fragile").name = name
    onnx.save(model, ruined[0])
    convert = ["convert", ruined[0], "--int8", *ruined[2:], "-o", ruined[1]]
    if command == "compare":
        cli(*convert, "--max-error", "none")
    cli(*(convert if command == "convert" else ["compare", *ruined]), "--html", page, status=command == "compare")
    assert not re.search(r"\b(src|href)=|url\(|https?:", page.read_text())

    with page.open("a") as text:
        text.write("""<script>
            const table = [...document.querySelectorAll("table")].pop();
            const column = n => [...table.tBodies[0].rows].map(row => row.cells[n].textContent);
            const names = column(1);
            [...table.querySelectorAll("button")].find(button => button.textContent === "Error").click();
            document.body.textContent = encodeURIComponent(JSON.stringify({
                title: document.title, first: document.body.innerText.split("\\n")[0], names,
                errors: column(4).map(Number), histograms: table.querySelectorAll("svg").length,
                ranges: table.querySelectorAll("svg .range").length}));
        </script>""")
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking", "--dump-dom"]
    browser = ["chromium", *flags, f"--user-data-dir={tmp_path / 'profile'}", page.as_uri()]
    dom = subprocess.run(browser, capture_output=True, text=True, check=True, timeout=120).stdout
    seen = json.loads(unquote(re.search(r"<body>(%7B\S*%7D)", dom)[1]))
    assert seen["title"].startswith("octavo")
    assert seen["first"].startswith("Passed" if command == "convert" else "Failed")
    assert name in seen["names"]
    assert seen["errors"] == sorted(seen["errors"], reverse=True)
    assert (seen["histograms"], seen["ranges"]) == (7, 12 if command == "convert" else 14)
