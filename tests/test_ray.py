"""Calibrating, mapping and serving on a real local cluster."""

import io
import json
import os
import signal
import socket
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import graphs
import octavo
import test_manual
from support import BUILD, ROOT, assert_close, onnx_runtime

# One cluster serves them all.
pytestmark = pytest.mark.xdist_group("ray")
# More than the budget keeps, with a range that differs from shard to shard.
SAMPLES = graphs.normal(160, 8, 16, 16) * np.linspace(0.2, 3, 160, dtype=np.float32)[:, None, None, None]


@pytest.fixture(scope="module")
def ray():
    # Other tests keep the cores busy, and Ray would yield to them and then time out.
    patience = {f"RAY_SERVE_PROXY_{check}_CHECK_TIMEOUT_S": "300" for check in ("READY", "HEALTH")}
    os.environ.update(patience, RAY_worker_niceness="0", RAY_USAGE_STATS_ENABLED="0")
    ray = pytest.importorskip("ray")
    import octavo.ray  # noqa: F401

    paths = [BUILD / "python", ROOT / "tests", ROOT / "examples", *os.environ.get("PYTHONPATH", "").split(":")]
    environment = {"env_vars": {"PYTHONPATH": ":".join(map(str, filter(None, paths)))}}
    ray.init(
        "local", num_cpus=4, num_gpus=0, include_dashboard=False, object_store_memory=200 << 20, runtime_env=environment
    )
    yield ray
    ray.shutdown()


@pytest.fixture
def model(tmp_path):
    return graphs.with_a_fragile_layer(tmp_path / "m.onnx")


def test_two_workers_write_the_cache_of_one_process_though_one_is_killed(ray, model, tmp_path, monkeypatch):
    class Mortal(octavo.ray._ShardObserver):
        def __call__(self, shard):
            observed = super().__call__(shard)
            (tmp_path / f"worker-{os.getpid()}").touch()
            if 70 in shard["label"] and not (tmp_path / "killed").exists():
                (tmp_path / "killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return observed

    monkeypatch.setattr(octavo.ray, "_ShardObserver", Mortal)
    rows = [{"x": x, "label": i} for i, x in enumerate(SAMPLES)]
    alone = octavo.build(model, "int8", calibration=SAMPLES, cache=tmp_path / "alone", device="cpu")
    shared = octavo.ray.calibrate(
        model,
        ray.data.from_items(rows, override_num_blocks=8),
        workers=2,
        shard_size=20,
        cache=tmp_path / "shared",
        device="cpu",
    )
    assert (tmp_path / "killed").exists()
    assert len(list(tmp_path.glob("worker-*"))) >= 2
    assert (tmp_path / "shared").read_bytes() == (tmp_path / "alone").read_bytes()
    assert shared.serialize() == alone.serialize()
    assert shared.report["accuracy"]["layers_moved"] > 0


def test_a_bad_shard_is_one_error_and_writes_nothing(ray, model, tmp_path):
    dataset = ray.data.from_numpy(SAMPLES[:4] * np.float32([1, 1, np.nan, 1])[:, None, None, None])
    with pytest.raises(octavo.Error, match=r"^in a shard of the dataset: .*sample 3.*NaN"):
        octavo.ray.calibrate(model, dataset, workers=1, cache=tmp_path / "cache", device="cpu")
    assert not (tmp_path / "cache").exists()


def test_map_batches_keeps_other_columns_and_fills_a_fixed_batch(ray, tmp_path):
    x = graphs.normal(11, 3, 32, 32)
    engine = octavo.build(graphs.classifier(tmp_path / "fixed.onnx", batch=4), device="cpu")
    rows = ray.data.from_items([{"x": sample, "id": i} for i, sample in enumerate(x)]).map_batches(
        octavo.ray.Runner, fn_constructor_args=[engine], batch_size=6, compute=ray.data.ActorPoolStrategy(size=2)
    )
    results = rows.take_batch(20)
    order = np.argsort(results.pop("id"))
    expected = onnx_runtime(graphs.classifier(tmp_path / "open.onnx"), {"x": x})
    assert_close({name: values[order] for name, values in results.items()}, expected, 100)


def test_rows_of_several_sizes_and_a_missing_column(ray, tmp_path):
    g = graphs.Graph()
    runner = octavo.ray.Runner(octavo.build(g.save(tmp_path / "m.onnx", g.Neg(g.input("x", ["n", "m"]))), device="cpu"))
    ragged = np.array([np.ones(2, np.float32), np.ones(3, np.float32)], object)
    assert [row.tolist() for row in runner({"x": ragged})["neg0_0"]] == [[-1] * 2, [-1] * 3]
    with pytest.raises(octavo.Error, match=r"no column 'x'.*rename_columns"):
        runner({"image": ragged, "label": np.arange(2)})


def test_the_server_batches_requests_and_refuses_a_bad_one_alone(ray, model, tmp_path, monkeypatch):
    serve = pytest.importorskip("ray.serve")
    monkeypatch.syspath_prepend(ROOT / "examples")
    import ray_serve

    octavo.build(model, device="cpu").save(tmp_path / "m.engine")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    serve.start(http_options={"host": "127.0.0.1", "port": port})
    serve.run(ray_serve.application(tmp_path / "m.engine"))

    def ask(sample):
        np.save(body := io.BytesIO(), sample)
        try:
            return json.load(
                urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                    f"http://127.0.0.1:{port}", body.getvalue()
                )
            )
        except urllib.error.HTTPError as refusal:
            return json.load(refusal)

    with ThreadPoolExecutor(32) as clients:
        bad, *answers = clients.map(ask, [SAMPLES[0, :3], *SAMPLES])
    serve.shutdown()
    assert "'x'" in bad["error"]
    assert max(answer["batch"] for answer in answers) > 1
    for name, expected in onnx_runtime(model, {"x": SAMPLES}).items():
        assert_close({name: np.float32([answer["outputs"][name] for answer in answers])}, {name: expected}, 60)


def test_the_manuals_examples(ray, tmp_path, monkeypatch):
    test_manual.prepare(tmp_path)
    monkeypatch.chdir(tmp_path)
    names = {"array": graphs.normal(6, 3, 32, 32), "batches": [graphs.normal(2, 3, 32, 32)] * 2}
    exec("".join(test_manual.blocks(ROOT / "docs/ray.md", "python")).replace("ray.init()", ""), names)
    assert names["results"].count() == 6
