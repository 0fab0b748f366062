"""Scripts for TensorRT, with only their imports changed. test_tensorrt_cuda.py has addresses on the GPU."""

import ctypes
import importlib
import json

import numpy as np
import pytest

import graphs
import octavo
import octavo.compat.tensorrt as trt
from support import HAS_GPU, ROOT, assert_close, onnx_runtime

SAMPLES = graphs.normal(11, 3, 32, 32)
on_the_host = pytest.mark.skipif(HAS_GPU, reason="host addresses need an engine on the CPU")


class Log(trt.ILogger):
    def __init__(self):
        trt.ILogger.__init__(self)
        self.lines = []

    def log(self, severity, msg):
        self.lines.append((severity, msg))

    def said(self, severity):
        return "\n".join(line for each, line in self.lines if each == severity)


class Script:
    def __init__(self, model, batch=2):
        self.log = Log()
        self.builder = trt.Builder(self.log)
        self.network, self.config = self.builder.create_network(), self.builder.create_builder_config()
        assert trt.OnnxParser(self.network, self.log).parse(model.read_bytes())
        self.profile = self.builder.create_optimization_profile()
        self.profile.set_shape("x", (1, 3, 32, 32), (batch, 3, 32, 32), (16, 3, 32, 32))
        self.config.add_optimization_profile(self.profile)

    def build(self, calibrator=None):
        if calibrator:
            self.config.set_flag(trt.BuilderFlag.INT8)
            self.config.int8_calibrator = calibrator
        return octavo.deserialize(self.builder.build_serialized_network(self.network, self.config))


class Calibrator(trt.IInt8EntropyCalibrator2):
    def __init__(self, give, cache=None, samples=SAMPLES):
        super().__init__()
        self.give, self.cache, self.starts = give, cache, iter(range(0, len(samples), 4))

    def get_batch_size(self):
        return 4

    def get_batch(self, names):
        start = next(self.starts, None)
        return None if start is None else [self.give(self, start)]

    def read_calibration_cache(self):
        return self.cache.read_bytes() if self.cache and self.cache.exists() else None

    def write_calibration_cache(self, cache):
        if self.cache:
            with open(self.cache, "wb") as file:
                file.write(cache)


def arrays(_, start):
    return SAMPLES[start : start + 4]


@pytest.fixture
def model(tmp_path):
    return graphs.classifier(tmp_path / "m.onnx")


@pytest.mark.parametrize("version", ["8.6.1", trt.__version__])
def test_the_builder_script(version, tmp_path, monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.setattr(trt, "__version__", version)
    script, model = importlib.import_module("tensorrt_builder"), graphs.detector(tmp_path / "m.onnx")
    photos = torch.randint(256, (11, 3, 64, 64), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    first = script.export(model, torch.Size((2, 3, 64, 64)), photos.split(4)).read_bytes()
    engine, inputs = octavo.deserialize(first), {"x": np.random.default_rng(0).random((1, 3, 96, 48), np.float32)}
    assert engine.report["samples"] == 11
    assert engine.report["int8_share"] > 0.95
    assert_close(engine.run(inputs), onnx_runtime(model, inputs), 40)
    assert script.export(model, torch.Size((2, 3, 64, 64)), (1 / 0 for _ in "x")).read_bytes() == first


def of_a_temporary(_, start):
    return (arrays(_, start) + 0).ctypes.data


def of_a_flat_copy(_, start):
    flat = arrays(_, start).flatten()
    return flat.ctypes.data


def of_an_attribute(self, start):
    self.batch = arrays(self, start).copy()
    return ctypes.c_void_p(self.batch.ctypes.data)


def into_the_whole_set(self, start):
    self.everything = SAMPLES
    return SAMPLES.ctypes.data + start * SAMPLES[0].nbytes


@pytest.mark.parametrize("give", [of_a_temporary, of_a_flat_copy, of_an_attribute, into_the_whole_set])
def test_every_sample_behind_an_address_counts_once(give, model, tmp_path):
    Script(model).build(Calibrator(arrays, tmp_path / "expected"))
    Script(model, batch=4 if give is into_the_whole_set else 2).build(Calibrator(give, tmp_path / "found"))
    assert (tmp_path / "found").read_text() == (tmp_path / "expected").read_text()


def test_an_address_without_an_owner_is_read_at_the_profiles_shape(model):
    address = SAMPLES.ctypes.data
    assert Script(model).build(Calibrator(lambda _, start: address + start * 12288)).report["samples"] == 6
    with pytest.raises(octavo.Error, match="batch 1, input 'x': there are no 24576 bytes at 0x1000"):
        Script(model).build(Calibrator(lambda *_: 4096))


def test_a_calibrators_exception_passes_through(model, tmp_path):
    script = Script(model)
    with pytest.raises(ZeroDivisionError):
        script.build(Calibrator(lambda _, start: arrays(_, start) * (1 // (start - 8)), tmp_path / "c"))
    assert "the build failed" in script.log.said(trt.Logger.ERROR)
    assert not (tmp_path / "c").exists()


def test_a_tensorrt_cache_is_checked_and_never_lost(model, tmp_path):
    cache, inputs = tmp_path / "c", {"x": SAMPLES}
    Script(model).build(Calibrator(arrays)).export_tensorrt_cache(cache)
    right = cache.read_text()
    assert not Script(model).build(Calibrator(arrays, cache)).report["unchecked"]
    assert Script(model).build(Calibrator(arrays, cache, samples=[])).report["unchecked"]
    assert cache.read_text() == right

    cache.write_text(wrong := right.replace(": 3d", ": 3a").replace(": 3c", ": 3a"))
    script = Script(model)
    assert_close(script.build(Calibrator(arrays, cache)).run(inputs), onnx_runtime(model, inputs), 30)
    assert "calibrating afresh" in script.log.said(trt.Logger.WARNING)
    assert (tmp_path / "c.old").read_text() == wrong
    assert octavo.inspect(cache)["kind"] == "cache"


def test_dynamic_ranges_layer_precisions_and_marked_outputs(model):
    script = Script(model)
    network = script.network
    for layer in network:
        layer.get_output(0).dynamic_range = (-16, 16)
    assert network.get_input(0).set_dynamic_range(-5, 5)
    network[0].precision = trt.float32
    network.mark_output(pooled := next(layer for layer in network if layer.type == trt.LayerType.POOLING).get_output(0))
    assert pooled.shape == [-1, 24, 8, 8]
    pooled.name, pooled.dtype = "pooled", trt.float16
    script.config.flags = 1 << int(trt.BuilderFlag.INT8)
    engine = script.build()
    assert [layer["precision"] for layer in engine.report["layers"]] == ["fp32"] + ["int8"] * 6
    outputs = engine.run(SAMPLES)
    assert (outputs.pop("pooled").dtype, len(outputs)) == (np.float16, 1)
    assert_close(outputs, onnx_runtime(model, {"x": SAMPLES}), 25)


@on_the_host
@pytest.mark.parametrize("calls", ["named", "bindings"])
def test_the_runtime(calls, model):
    metadata = json.dumps({"names": ["cat"]}).encode()
    plan = len(metadata).to_bytes(4, "little") + metadata + Script(model).build().serialize()
    with trt.Runtime(Log()) as runtime, runtime.deserialize_cuda_engine(plan) as engine:
        context, name = engine.create_execution_context(), engine.get_tensor_name(1)
    assert (engine.num_io_tensors, list(engine)) == (2, ["x", name])
    assert [engine.get_tensor_mode(each) for each in engine] == [trt.TensorIOMode.INPUT, trt.TensorIOMode.OUTPUT]
    assert engine.get_tensor_shape(name) == engine.get_binding_shape(1) == (-1, 10)
    assert engine.get_tensor_profile_shape("x", 0)[2] == engine.get_profile_shape(0, 0)[2] == (16, 3, 32, 32)
    with pytest.raises(octavo.Error, match="call set_input_shape"):
        context.execute_v2([1, 1])
    with pytest.raises(octavo.Error, match=r"takes \[1, 3, 32, 32\] to \[16"):
        context.set_input_shape("x", (17, 3, 32, 32))
    for x in (SAMPLES[:3], SAMPLES):
        assert context.set_input_shape("x", x.shape) if calls == "named" else context.set_binding_shape(0, x.shape)
        y = np.empty(trt.volume(context.get_tensor_shape(name)), trt.nptype(engine.get_tensor_dtype(name)))
        if calls == "named":
            context.set_tensor_address("x", x.ctypes.data)
            context.set_tensor_address(name, y.ctypes.data)
            assert context.execute_async_v3(stream_handle=0)
        else:
            assert context.execute_v2([x.ctypes.data, y.ctypes.data])
        assert_close({name: y.reshape(-1, 10)}, onnx_runtime(model, {"x": x}), 100)


@on_the_host
def test_an_output_whose_size_depends_on_data(tmp_path):
    class Allocator(trt.IOutputAllocator):
        def reallocate_output(self, tensor_name, memory, size, alignment):
            self.memory = np.empty(size // 8, np.int64)
            return self.memory.ctypes.data

        def notify_shape(self, tensor_name, shape):
            self.shape = shape

    g, x, allocator = graphs.Graph(), np.float32([0, 3, 0, 5]), Allocator()
    plan = octavo.build(g.save(tmp_path / "m.onnx", y := g.NonZero(g.input("x", [4])), dtypes=[np.int64])).serialize()
    context = trt.Runtime(Log()).deserialize_cuda_engine(plan).create_execution_context()
    with pytest.raises(octavo.Error, match="IOutputAllocator"):
        context.execute_v2([x.ctypes.data, x.ctypes.data])
    context.set_output_allocator(y, allocator)
    context.execute_async_v3(0)
    assert allocator.memory.reshape(allocator.shape).tolist() == [[1, 3]]


def test_parser_errors(tmp_path):
    g, log = graphs.Graph(), Log()
    parser = trt.OnnxParser(trt.Builder(log).create_network(), log)
    assert not parser.parse_from_file(g.save(tmp_path / "m.onnx", g.Det(g.input("x", [2, 2]))))
    assert not parser.parse(b"text")
    errors = [parser.get_error(i) for i in range(parser.num_errors)]
    assert [error.code() for error in errors] == [
        trt.ErrorCode.UNSUPPORTED_NODE,
        trt.ErrorCode.MODEL_DESERIALIZE_FAILED,
    ]
    assert "Det" in errors[0].desc()
    assert "Det" in log.said(trt.Logger.ERROR)


def test_what_is_lacking_says_so(model):
    def build_with(change):
        change((script := Script(model)).config)
        script.build()

    script = Script(model)
    assert not hasattr(script.builder, "get_plugin_registry")
    for work, message in (
        (lambda: trt.get_plugin_registry(), "any plugins; export"),
        (lambda: script.network.add_convolution_nd, "layer by layer; put the layer"),
        (lambda: setattr(script.config, "algorithm_selector", 1), "not have IBuilderConfig.algorithm_selector"),
        (lambda: build_with(lambda config: config.set_flag(trt.BuilderFlag.REFIT)), "REFIT; build again"),
        (lambda: build_with(lambda config: config.set_flag(trt.BuilderFlag.INT8)), "needs config.int8_calibrator"),
        (lambda: build_with(lambda config: setattr(config, "default_device_type", trt.DeviceType.DLA)), "GPU_FALLBACK"),
        (lambda: trt.Runtime(Log()).deserialize_cuda_engine(b"ftrt" + bytes(99)), "TensorRT engine"),
    ):
        with pytest.raises(octavo.Error, match=message):
            work()
