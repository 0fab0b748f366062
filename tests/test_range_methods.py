"""The ranges that each method chooses, against NumPy on the same values."""

import json

import numpy as np
import pytest

import graphs
import octavo

# A threshold is the top of a bin, and bins are up to 1/16 wide.
BIN = 1 / 16 + 1e-6


@pytest.fixture
def model(tmp_path):
    g = graphs.Graph()
    return g.save(tmp_path / "m.onnx", g.conv(g.input("x", ["batch", 3, "height", "width"]), 3, 4, size=1))


def ranges(model, batches, **options):
    octavo.build(model, "int8", calibration=batches, cache=model.with_suffix(".cache"), max_error=None, **options)
    [tensor] = json.loads(model.with_suffix(".cache").read_text())["tensors"]
    return np.array(tensor["min"]), np.array(tensor["max"])


def heavy_tailed():
    """Channels of very different size, and batches that grow, so that the bins move several times."""
    x = np.random.default_rng(0).standard_t(5, (16, 3, 64, 64)) * np.reshape([1e-3, 1, 50], (3, 1, 1))
    return (x * np.linspace(0.2, 1, 16).reshape(16, 1, 1, 1)).astype(np.float32)


def channels(x):
    return np.moveaxis(x, 1, 0).reshape(3, -1)


@pytest.mark.parametrize("percent", [90, 99.9])
def test_percentile(percent, model):
    lowest, highest = ranges(model, list(heavy_tailed()), percentile=percent)
    np.testing.assert_allclose(highest, np.percentile(np.abs(channels(heavy_tailed())), percent, axis=1), rtol=BIN)
    np.testing.assert_array_equal(lowest, -highest)


def test_least_squared_error(model):
    def error(values, limit):
        return np.square(np.clip(np.round(values / limit * 127), -127, 127) * limit / 127 - values).mean()

    x = np.random.default_rng(0).laplace(size=(64, 3, 64, 64)).astype(np.float32)
    lowest, highest = ranges(model, [x], method="mse")
    for values, limit in zip(channels(x), np.maximum(-lowest, highest), strict=True):
        top = np.abs(values).max()
        assert limit < top
        assert error(values, limit) <= 1.02 * min(error(values, top * share) for share in np.linspace(0.3, 1, 50))


def test_entropy_drops_a_lone_outlier_but_not_a_flat_spread(model):
    x = np.random.default_rng(0).uniform(-1, 1, (16, 3, 64, 64)).astype(np.float32)
    x[:, 1:] = np.random.default_rng(1).laplace(scale=0.1, size=x[:, 1:].shape)
    x[0, 1, 0, 0] = 10
    _, highest = ranges(model, [x], method="entropy")
    assert np.float32(highest[0]) == x[:, 0].max()
    assert np.percentile(np.abs(x[:, 1]), 99) < highest[1] < 2


@pytest.mark.parametrize("method", ["minmax", "entropy", "percentile", "mse"])
def test_order_changes_nothing_and_the_cache_names_the_method(method, model):
    x, cache = heavy_tailed(), model.with_suffix(".cache")
    np.testing.assert_array_equal(ranges(model, list(x), method=method), ranges(model, [x[::-1]], method=method))
    assert octavo.read_cache(cache).method.startswith(method)
    assert octavo.build(model, "int8", cache=cache).report["method"].startswith(method)
    with pytest.raises(octavo.Error, match=f"made with the method {method}"):
        octavo.build(model, "int8", cache=cache, percentile=60)
