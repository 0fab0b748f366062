"""Calibration data from scripts and from Polygraphy's files."""

import json

import numpy as np
import pytest
from polygraphy.json import save_json

import graphs
from support import cli, refusal

SAMPLES = graphs.normal(6, 3, 32, 32)
CONVERT = ("convert", "m.onnx", "--int8", "--calibration-cache", "c", "-o", "e")


@pytest.fixture(autouse=True)
def expected(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graphs.classifier("m.onnx")
    np.save("x.npy", SAMPLES)
    cli(*CONVERT, "--load-inputs", "x.npy")
    return (tmp_path / "c").rename("expected").read_text()


def script(folder, body, name="load_data"):
    (folder / "lib").mkdir()
    (folder / "lib" / "beside.py").write_text("import numpy\nSAMPLES = numpy.load('x.npy')")
    (folder / "lib" / "loader.py").write_text(f"import os\nfrom beside import SAMPLES\n\ndef {name}():\n    {body}\n")
    return "lib/loader.py" + ("" if name == "load_data" else f":{name}")


@pytest.mark.parametrize(
    ("body", "name"),
    [
        ("for x in SAMPLES: print('hello'); os.system('echo hello'); yield {'x': x[None]}", "load_data"),
        ("return [(SAMPLES[:4], 'cat'), (SAMPLES[4:].astype('f8'), 'dog')]", "my_data"),
        ("return SAMPLES", "load_data"),
    ],
)
def test_a_script_gives_the_same_cache(body, name, expected, tmp_path):
    report = json.loads(cli(*CONVERT, "--data-loader-script", script(tmp_path, body, name), "--json").stdout)
    assert report["samples"] == 6
    assert (tmp_path / "c").read_text() == expected


def test_max_samples_ends_an_endless_script(expected, tmp_path):
    done = cli(*CONVERT, "--data-loader-script", script(tmp_path, "while True: yield SAMPLES"), "--max-samples", 6)
    assert "Traceback" not in done.stderr
    assert (tmp_path / "c").read_text() == expected


@pytest.mark.parametrize(
    ("body", "messages"),
    [
        ("yield SAMPLES; yield SAMPLES; 1 / 0", ['loader.py", line 5', "ZeroDivisionError", "lib/loader.py failed"]),
        ("yield SAMPLES; os._exit(0)", ["lib/loader.py failed"]),
        ("yield {'y': SAMPLES}", ["lib/loader.py, batch 1: the model's inputs are 'x'"]),
        ("return []", ["lib/loader.py has no samples"]),
        ("yield SAMPLES * 0", ["every input in lib/loader.py is all zeros"]),
    ],
)
def test_a_failing_script_leaves_nothing(body, messages, tmp_path):
    errors = cli(*CONVERT, "--data-loader-script", script(tmp_path, body), status=1).stderr
    assert [message for message in messages if message not in errors] == []
    assert not (tmp_path / "c").exists()


def test_a_missing_script_or_function(tmp_path):
    assert "cannot read none.py" in refusal(*CONVERT, "--data-loader-script", "none.py:f")
    assert (
        "has no function f" in cli(*CONVERT, "--data-loader-script", script(tmp_path, "pass") + ":f", status=1).stderr
    )


def test_polygraphys_json(expected, tmp_path):
    save_json([{"x": SAMPLES[:2]}, {"x": SAMPLES[2:]}], "x.json")
    text = (tmp_path / "x.json").read_text()
    for encoding, newline in (("utf-8", "\n"), ("utf-8-sig", "\r\n")):
        (tmp_path / "x.json").write_text(text, encoding, newline=newline)
        cli(*CONVERT, "--load-inputs", "x.json")
        assert (tmp_path / "c").read_text() == expected
    for spoilt, encoding, message in (
        (text[:500], "utf-8", "cut short"),
        (text, "utf-16", "UTF-16"),
        ('[{"x": 1}]', "utf-8", "batch 1, 'x'"),
    ):
        (tmp_path / "x.json").write_text(spoilt, encoding)
        assert message in refusal(*CONVERT, "--load-inputs", "x.json")


def test_run_reads_it_too_and_warns_of_another_range():
    save_json([{"x": SAMPLES * 255}], "x.json")
    done = cli("run", "e", "--load-inputs", "x.json")
    assert "[6,10]" in done.stdout
    assert "warning: input 'x' ranges from" in done.stderr
