"""The C++ package and the README's example, used from outside the source tree."""

import os
import re
import subprocess
import sys

from support import BUILD, ROOT


def run(*command, **environment):
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_a_cmake_project_finds_the_library(tmp_path):
    run("cmake", "--install", BUILD, "--prefix", tmp_path / "prefix")
    run(
        "cmake",
        "-S",
        ROOT / "examples/cpp",
        "-B",
        tmp_path,
        "-G",
        "Ninja",
        f"-DCMAKE_PREFIX_PATH={tmp_path / 'prefix'}",
    )
    run("cmake", "--build", tmp_path)
    assert " ms a run on " in run(tmp_path / "run_engine", ROOT / "tests/formats/1.engine")
    assert run(tmp_path / "prefix/bin/octavo", "--version").startswith("octavo 0.")


def test_the_demo_learns_and_int8_keeps_its_accuracy():
    output = run(
        sys.executable, ROOT / "examples/shapes.py", PYTHONPATH=str(BUILD / "python"), OPENBLAS_NUM_THREADS="1"
    )
    fp32, int8 = map(float, re.findall(r"accuracy ([\d.]+)%", output))
    assert fp32 > 90
    assert abs(int8 - fp32) < 1
