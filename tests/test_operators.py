"""ONNX's own node tests: each either gives the right answer or is refused. They run on the GPU if there is one."""

import re
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases
from packaging.version import Version

import octavo
from support import HAS_GPU, ROOT, cli

SHARDS = 16 if HAS_GPU else 1
# Before 1.24, ONNX expected other results for these than ONNX Runtime and PyTorch give.
OLD_ANSWERS = [
    "maxunpool_export_with_output_shape",
    *(f"resize_downsample_scales_{mode}_align_corners" for mode in ("linear", "cubic")),
]
DISPUTED = [f"test_{name}" for name in OLD_ANSWERS if Version(onnx.__version__) < Version("1.24")]


def is_plain(value):
    return isinstance(value, (np.ndarray, np.generic)) and value.dtype.kind in "fiub" and value.dtype.isbuiltin == 1


def run_case(case, path):
    onnx.save(case.model, path)
    try:
        return list(octavo.build(path, threads=1).run(tuple(case.data_sets[0][0])).values())
    except octavo.Error:
        return None


def is_right(case, outputs):
    """The expected float16 results were rounded after every step, and so are themselves a unit or two off."""
    return all(
        actual.dtype == expected.dtype
        and actual.shape == expected.shape
        and np.allclose(actual, expected, case.rtol * (1 + (actual.dtype == np.float16)), max(case.atol, 1e-6), True)
        for actual, expected in zip(outputs, case.data_sets[0][1], strict=True)
    )


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        every = collect_testcases(None)
    plain = (case for case in every if all(is_plain(x) for part in case.data_sets[0] for x in part))
    return [case for case in plain if "bernoulli" not in case.name and case.name not in DISPUTED]


@pytest.mark.parametrize("shard", range(SHARDS))
def test_most_run_and_none_is_wrong(shard, cases, tmp_path):
    results = [(case, run_case(case, tmp_path / "case.onnx")) for case in cases[shard::SHARDS]]
    answered = [(case, outputs) for case, outputs in results if outputs is not None]
    print(f"{len(answered)} of {len(results)} ran")
    assert [case.name for case, outputs in answered if not is_right(case, outputs)] == []
    assert len(answered) >= 0.85 * len(results)


def test_the_manual_lists_the_operators():
    """scripts/list_operators rewrites it."""
    listing = (ROOT / "docs" / "operators.md").read_text().partition("<!-- operators -->")[2].partition("<!--")[0]
    assert re.findall(r"`(.+?)`", listing) == cli("operators").stdout.split()
