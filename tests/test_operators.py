"""ONNX's own node tests: each either gives the right answer or is refused."""

import re
import warnings

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

import octavo
from support import ROOT

PLAIN = {"float32", "float64", "int8", "uint8", "int32", "int64", "bool"}


def is_plain(values):
    return all(isinstance(value, (np.ndarray, np.generic)) and value.dtype.name in PLAIN for value in values)


def plain_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    return [case for case in cases if is_plain([*case.data_sets[0][0], *case.data_sets[0][1]])]


def run_case(case, folder):
    """Tries the inputs as they are, then with all but the first as constants, as exporters write shapes and axes."""
    given, _ = case.data_sets[0]
    names = [value.name for value in case.model.graph.input]
    for variable in (len(names), 1, 0):
        model = onnx.ModelProto()
        model.CopyFrom(case.model)
        constants = zip(given[variable:], names[variable:], strict=True)
        model.graph.initializer.extend(numpy_helper.from_array(np.asarray(value), name) for value, name in constants)
        onnx.save(model, folder / "case.onnx")
        try:
            engine = octavo.build(folder / "case.onnx", device="cpu", threads=1)
            return list(engine.run(dict(zip(names[:variable], given, strict=False))).values())
        except octavo.Error:
            continue
    return None


def is_right(case, outputs):
    return all(
        actual.dtype == expected.dtype
        and actual.shape == expected.shape
        and np.allclose(actual, expected, rtol=case.rtol, atol=max(case.atol, 1e-6), equal_nan=True)
        for actual, expected in zip(outputs, case.data_sets[0][1], strict=True)
    )


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cases")
    return [(case, run_case(case, folder)) for case in plain_cases()]


def test_no_answer_is_wrong(results):
    assert [case.name for case, outputs in results if outputs is not None and not is_right(case, outputs)] == []


def test_the_manual_lists_the_operators_that_run(results):
    single = [(case.model.graph.node, outputs) for case, outputs in results if len(case.model.graph.node) == 1]
    running = {nodes[0].op_type for nodes, outputs in single if outputs is not None}
    listing = (ROOT / "docs" / "operators.md").read_text().partition("## Limits")[0]
    assert set(re.findall(r"`(\w+)`", listing)) == running
