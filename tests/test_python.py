"""The Python package."""

import copy
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import graphs
import octavo
from support import HAS_GPU, ROOT, assert_close, onnx_runtime

needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="there is no GPU")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = graphs.detector(tmp_path_factory.mktemp("python") / "d.onnx")
    proto = onnx.load(path)
    onnx.helper.set_model_props(proto, {"names": "{0: 'vélo'}"})
    onnx.save(proto, path)
    return path


@pytest.fixture(scope="module")
def engine(model):
    return octavo.build(model, precision="int8", calibration=[graphs.normal(8, 3, 16, 16)], threads=2)


def only(outputs):
    [value] = outputs.values()
    return value


def test_one_engine_takes_any_size(model):
    engine = octavo.build(model)
    for shape in [(1, 3, 4, 4), (3, 3, 16, 40), (1, 3, 32, 32), (2, 3, 7, 11), (0, 3, 8, 8), (1, 3, 4, 4)]:
        inputs = {"x": graphs.normal(*shape)}
        if shape[0] == 0:  # the model's own Reshape cannot infer a size then
            with pytest.raises(octavo.Error, match="reshape"):
                engine.run(inputs)
        else:
            assert_close(engine.run(inputs), onnx_runtime(model, inputs), 100)
    with pytest.raises(octavo.Error, match=r"'x' of shape \[1,3,6,8\].*Concat"):
        engine.run(graphs.normal(1, 3, 6, 8))
    assert engine.report["multiply_adds"] > 0


def test_an_image_gives_the_same_alone_and_in_a_batch(engine):
    batch = graphs.normal(5, 3, 12, 20)
    alone = np.concatenate([only(engine.run(image[None])) for image in batch])
    np.testing.assert_array_equal(only(engine.run(batch)), alone)


def test_copies_are_the_same_engine(engine, tmp_path):
    engine.save(tmp_path / "e")
    x = graphs.normal(1, 3, 8, 8)
    for other in (octavo.load(tmp_path / "e", threads=1), pickle.loads(pickle.dumps(engine)), copy.deepcopy(engine)):
        assert_close(other.run(x), engine.run(x), np.inf)
        assert other.metadata == {"names": "{0: 'vélo'}"}
        assert other.report == engine.report
        assert other.inputs == (octavo.TensorInfo("x", "float32", (None, 3, None, None)),)


def test_the_export_is_valid_and_builds_the_same_engine(tmp_path):
    model = onnx.load(graphs.classifier(tmp_path / "m.onnx"))
    onnx.save(onnx.shape_inference.infer_shapes(model), tmp_path / "m.onnx")
    x = graphs.normal(4, 3, 32, 32)
    engine = octavo.build(tmp_path / "m.onnx", "int8", calibration=[x])
    engine.export_onnx(tmp_path / "q.onnx")
    onnx.checker.check_model(tmp_path / "q.onnx", full_check=True)
    again = octavo.build(tmp_path / "q.onnx", "int8")
    assert again.report["int8_share"] == 1
    assert_close(again.run(x), engine.run(x), np.inf)


def test_threads_share_an_engine(engine):
    batches = [graphs.normal(1 + i % 3, 3, 8 + i % 5 * 4, 16, seed=i) for i in range(60)]
    expected = [engine.run(batch) for batch in batches]
    with ThreadPoolExecutor(6) as pool:
        for actual, wanted in zip(pool.map(engine.run, batches), expected, strict=True):
            assert_close(actual, wanted, np.inf)


@pytest.mark.filterwarnings("ignore:This process:DeprecationWarning")
def test_a_cpu_engine_survives_fork(model):
    engine, x = octavo.build(model, device="cpu", threads=2), graphs.normal(4, 3, 64, 64)
    expected = engine.run(x)
    child = multiprocessing.get_context("fork").Process(target=lambda: assert_close(engine.run(x), expected, np.inf))
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_any_array_of_the_same_values_will_do(engine):
    x = graphs.normal(2, 3, 8, 8).astype(np.float16)
    read_only = x.astype(np.float32)
    read_only.flags.writeable = False
    for given in (x, np.asfortranarray(x, np.float64), x.astype(">f4"), x.tolist(), (x,), x.repeat(2, 3)[..., ::2]):
        assert_close(engine.run(given), engine.run({"x": read_only}), np.inf)


def test_a_context_fills_the_callers_arrays(engine):
    context, x = engine.context(), graphs.normal(2, 3, 8, 8)
    outputs = {name: np.empty(shape, np.float32) for name, shape in context.output_shapes({"x": x.shape}).items()}
    context.run({"x": x}, outputs)
    assert_close(outputs, engine.run(x), np.inf)
    with pytest.raises(octavo.Error, match=r"must be float32 \[1,9,20\]"):
        context.run({"x": x[:1]}, outputs)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "int4"}, "precision must be"),
        ({"precision": "int8"}, "needs calibration data"),
        ({"device": "gpu"}, "not a device"),
        ({"threads": -1}, "cannot use -1 threads"),
        ({"shapes": {"x": ((1, 3, 8, 8), (1, 3, 8, 8))}}, "smallest, usual, largest"),
        ({"shapes": {"x": (1, 4, 8, 8)}}, r"the model takes \[\?,3,\?,\?\]"),
    ],
)
def test_bad_options(options, message, model):
    with pytest.raises(octavo.Error, match=message):
        octavo.build(model, **options)


def test_files_of_format_1_still_open():
    stored = ROOT / "tests" / "formats"
    example = dict(np.load(stored / "1.npz"))
    rebuilt = octavo.build(stored / "1.onnx", "int8", cache=stored / "1.cache", device="cpu")
    for engine in (octavo.load(stored / "1.engine", device="cpu"), rebuilt):
        assert engine.report["int8_share"] == 1
        assert_close(engine.run(example), onnx_runtime(stored / "1.onnx", example), 30)


@needs_gpu
def test_gpu_tensors_stay_on_the_gpu(engine):
    import torch

    x = graphs.normal(3, 3, 8, 8)
    on_gpu = torch.from_numpy(x).cuda()
    unaligned = torch.empty(x.size + 1, device="cuda")[1:].view(x.shape).copy_(on_gpu)
    for given in (on_gpu, on_gpu.clone(), unaligned, on_gpu.to(memory_format=torch.channels_last)):
        y = only(engine.run(given))
        assert y.is_cuda
        np.testing.assert_array_equal(y.cpu(), only(engine.run(x)))


@needs_gpu
def test_a_context_can_be_captured_in_the_callers_graph(engine):
    import torch

    context, x = engine.context(), torch.zeros(2, 3, 8, 8, device="cuda")
    outputs = {name: torch.empty(shape, device="cuda") for name, shape in context.output_shapes({"x": x.shape}).items()}
    context.run({"x": x}, outputs)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        context.run({"x": x}, outputs, torch.cuda.current_stream().cuda_stream)
    x.normal_()
    graph.replay()
    assert torch.equal(only(outputs), only(engine.run(x)))


@needs_gpu
def test_calibration_takes_gpu_tensors(model, tmp_path):
    import torch

    x = graphs.normal(6, 3, 32, 32)
    octavo.build(model, "int8", calibration=[x], cache=tmp_path / "host")
    octavo.build(model, "int8", calibration=torch.from_numpy(x).cuda().split(4), cache=tmp_path / "gpu")
    assert (tmp_path / "gpu").read_bytes() == (tmp_path / "host").read_bytes()
