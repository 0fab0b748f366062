"""Branches, loops and sizes that depend on data."""

import numpy as np
import pytest

import graphs
import octavo
from graphs import normal
from support import DEVICES, assert_close, onnx_runtime, run_on


def branching(path):
    """The sign of the sum picks a branch. One of them has a size that depends on data, and both use the same names."""
    g, then, otherwise = graphs.Graph(), graphs.Graph(prefix="b"), graphs.Graph(prefix="b")
    x = g.MatMul(g.input("x", ["rows", 20]), g.normal(20, 20))
    positive = then.Relu(then.Compress(x, then.Greater(then.ReduceMax(x, axes=[1], keepdims=0), 8.0), axis=0))
    branches = {"then_branch": then.graph(positive), "else_branch": otherwise.graph(otherwise.Relu(otherwise.Neg(x)))}
    return g.save(path, g.Add(g.If(g.Greater(g.ReduceSum("x"), 0.0), **branches), 1.0), x)


def growing(path):
    """A while loop, whose state gets longer until its sum passes a limit."""
    g, body = graphs.Graph(), graphs.Graph(prefix="b")
    trip, _ = body.input("trip", [], np.int64), body.input("go", [], bool)
    longer = body.Concat(body.input("state", None), body.Mul("x", body.Cast(trip, to=1)), axis=0)
    total = body.ReduceSum(longer, keepdims=0)
    graph = body.graph(body.Less(total, "limit"), longer, total, dtypes=[bool, np.float32, np.float32])
    g.input("limit", [])
    return g.save(path, *g.Loop(g.input("trips", [], np.int64), True, g.input("x", [2]), body=graph, outputs=2))


def detecting(path):
    g = graphs.Graph()
    features = g.conv(g.Relu(g.conv(g.input("x", [1, 3, "height", "width"]), 3, 16)), 16, 6)
    corners, scores = g.Split(g.Reshape(features, [1, 6, -1]), [4, 2], axis=1, outputs=2)
    corners = g.Transpose(corners, perm=[0, 2, 1])
    kept = g.NonMaxSuppression(corners, scores, [50], [0.5], [2.0])
    return g.save(path, g.Gather(corners, g.Gather(kept, 2, axis=1), axis=1))


def loop_inputs(trips, limit):
    return {"x": np.float32([1, 2]), "trips": np.array(trips), "limit": np.array(limit, np.float32)}


RUNS = {
    branching: [{"x": normal(rows, 20, seed=rows) + shift} for rows in (9, 1, 30) for shift in (1, -1, 0.3)],
    growing: [loop_inputs(trips, limit) for trips in (2, 40, 2**62) for limit in (0, 200)],
    detecting: [{"x": normal(1, 3, size, 9) * gain} for size in (8, 13) for gain in (1, 0, 0.5)],
}


@pytest.mark.parametrize("make", RUNS)
def test_one_engine_follows_the_data(make, tmp_path):
    model = make(tmp_path / "m.onnx")
    engine = octavo.build(model)
    for inputs in RUNS[make] * 2:
        assert_close(engine.run(inputs), onnx_runtime(model, inputs), 100)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("make", RUNS)
def test_a_saved_engine_does(make, device, tmp_path):
    model = make(tmp_path / "m.onnx")
    for inputs in RUNS[make][:4]:
        assert_close(run_on(device, model, inputs), onnx_runtime(model, inputs), 100)


def test_what_comes_before_a_selection_is_quantized(tmp_path):
    model = detecting(tmp_path / "m.onnx")
    engine = octavo.build(model, "int8", calibration=RUNS[detecting])
    engine.export_onnx(tmp_path / "qdq.onnx")
    assert engine.report["int8_share"] == 1
    assert 0 in [y.size for inputs in RUNS[detecting] for y in engine.run(inputs).values()]
    for inputs in RUNS[detecting]:
        assert_close(engine.run(inputs), onnx_runtime(tmp_path / "qdq.onnx", inputs), 40)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("declared", [[2, 4, 0], [2, 4, "none"]])
def test_reductions_over_nothing(declared, device, tmp_path):
    g = graphs.Graph()
    x = g.input("x", declared)
    product = g.MatMul(x, g.Transpose(x, perm=[0, 2, 1]))
    model = g.save(tmp_path / "m.onnx", g.Softmax(x), g.ReduceSum(g.Exp(x), [2]), g.ReduceSum(x), product)
    results = run_on(device, model, {"x": np.zeros((2, 4, 0), np.float32)}).values()
    assert sorted(y.shape for y in results) == [(1, 1, 1), (2, 4, 0), (2, 4, 1), (2, 4, 4)]
    assert not any(y.any() for y in results)


def test_shapes_may_be_inputs(tmp_path):
    g = graphs.Graph()
    engine = octavo.build(g.save(tmp_path / "m.onnx", g.Reshape(g.input("x", [24]), g.input("shape", [2], np.int64))))
    for shape in ([4, 6], [2, 12], [-1, 3], [8, -1], [4, 6]):
        [y] = engine.run({"x": normal(24), "shape": np.array(shape)}).values()
        np.testing.assert_array_equal(y, normal(24).reshape(shape))
    with pytest.raises(octavo.Error, match=r"cannot reshape \[24\] to \[5,5\]"):
        engine.run({"x": normal(24), "shape": np.array([5, 5])})


def test_a_context_takes_flat_buffers_and_gives_the_shapes(tmp_path):
    engine, inputs = octavo.build(detecting(tmp_path / "m.onnx")), RUNS[detecting][0]
    [(name, expected)] = engine.run(inputs).items()
    context, room = engine.context(), np.zeros(400, np.float32)
    assert context.run(inputs, {name: room}) == {name: expected.shape}
    np.testing.assert_array_equal(room[: expected.size], expected.ravel())
    with pytest.raises(octavo.Error, match="depend on the inputs' values"):
        context.output_shapes({"x": inputs["x"].shape})
    with pytest.raises(octavo.Error, match="must be float32"):
        context.run(inputs, {name: room[:3]})


def test_random_numbers_are_fresh_in_each_run_and_repeat_from_a_seed(tmp_path):
    g = graphs.Graph()
    x = g.input("x", ["count"])
    model = g.save(
        tmp_path / "m.onnx",
        g.Add(x, g.RandomNormalLike(x, scale=3.0)),
        g.RandomUniform(shape=[9], low=2.0, high=4.0, seed=1.0),
    )
    engine, ones = octavo.build(model), np.ones(100_000, np.float32)
    (noisy, uniform), (other, _), (_, again) = (
        each.run(ones).values() for each in (engine, engine, octavo.build(model))
    )
    assert (noisy.mean(), noisy.std(), np.corrcoef(noisy, other)[0, 1]) == pytest.approx((1, 3, 0), abs=0.1)
    assert 2 <= uniform.min() < uniform.max() <= 4
    np.testing.assert_array_equal(uniform, again)
