"""One suite for every runtime. Each step is held to the reference, and each output to ONNX Runtime."""

import json
import os
from types import SimpleNamespace

import numpy as np
import pytest

import graphs
import octavo
from support import GPU_ENV, HAS_GPU, assert_close, call, cli, onnx_runtime

NETWORKS = {
    "classifier": (graphs.classifier, (3, 3, 32, 32)),
    "detector": (graphs.detector, (2, 3, 20, 28)),
    "irregular": (graphs.irregular, (2, 5, 13, 11)),
    "mobile": (graphs.mobile, (2, 3, 36, 44)),
    "channels first": (graphs.channels_first_attention, (2, 8, 6, 7)),
    "deep": (graphs.deep, (4, 256, 5, 7)),
    "perceptron": (graphs.perceptron, (2, 9, 40)),
    "transformer": (graphs.transformer, (2, 70, 48)),
}
WITHOUT_TRANSCENDENTALS = ("classifier", "irregular", "mobile", "deep")
CPU_FLAGS = {
    "portable": "",
    "avx2": "avx2",
    "avx-vnni": "avx_vnni",
    "avx512": "avx512bw",
    "avx512-vnni": "avx512_vnni",
    "amx": "amx_int8",
    "neon-dot": "asimddp",
}
GPU_LOOPS = ["wgmma", "mma_staged", "mma_direct"]
# The twin has one `mma`, so the older instructions need a real GPU.
OLDER_GPU_LOOPS = [f"{loop} {sm}" for loop in GPU_LOOPS[1:] for sm in ("sm_80", "sm_75") if HAS_GPU]
RUNTIMES = ["reference", *CPU_FLAGS, *GPU_LOOPS, *OLDER_GPU_LOOPS, "reloaded cpu", "reloaded cuda"]


def skip_without(instruction_set):
    with open("/proc/cpuinfo") as info:
        if (
            CPU_FLAGS.get(instruction_set, "") not in info.read()
            and os.environ.get("OCTAVO_EMULATED") != instruction_set
        ):
            pytest.skip(f"this processor lacks {instruction_set}")


def skip_repeats_on_the_twin(network, runtime, kept):
    """These networks are about fusion, and the twin takes a second to compile each kernel."""
    if (
        not HAS_GPU
        and network.name in ("mobile", "channels first")
        and runtime in {*GPU_LOOPS, "reloaded cuda"} - {kept}
    ):
        pytest.skip("it needs a real GPU to be quick")


def run_checked(runtime, engine, inputs, folder, tiles=2):
    np.savez(folder / "in.npz", **inputs)
    kind, _, variant = runtime.partition(" ")
    save = ("--save-outputs", folder / "out.npz")
    if kind == "reloaded":
        cli("run", engine, "--load-inputs", folder / "in.npz", "--device", variant, *save, env=GPU_ENV)
    elif kind in GPU_LOOPS:
        flags = ("--family", f"conv_{kind}", "--tiles", tiles)
        call(
            "check_layers",
            engine,
            folder / "in.npz",
            "cuda",
            *flags,
            *save,
            env=GPU_ENV | {"OCTAVO_CUDA_KERNELS": variant},
        )
    else:
        skip_without(kind)
        call("check_layers", engine, folder / "in.npz", kind, *save)
    return dict(np.load(folder / "out.npz"))


@pytest.fixture(scope="module", params=NETWORKS)
def network(request, tmp_path_factory):
    make, shape = NETWORKS[request.param]
    folder = tmp_path_factory.mktemp(request.param)
    model, inputs = make(folder / "model.onnx"), {"x": graphs.normal(*shape)}
    batches = [graphs.normal(*shape, seed=seed) for seed in range(2, 18)]
    octavo.build(model, device="cpu").save(folder / "fp32.engine")
    octavo.build(model, "fp16", device="cpu").save(folder / "fp16.engine")
    engine = octavo.build(model, "int8", calibration=batches, device="cpu", max_error=None)
    engine.save(folder / "int8.engine")
    engine.export_onnx(folder / "qdq.onnx")
    return SimpleNamespace(
        name=request.param,
        folder=folder,
        inputs=inputs,
        share=engine.report["int8_share"],
        on_cpu=engine.run(inputs),
        in_float=onnx_runtime(model, inputs),
        in_qdq=onnx_runtime(folder / "qdq.onnx", inputs),
    )


@pytest.mark.parametrize("runtime", [name for name in RUNTIMES if not name.startswith("mma")])
def test_fp32(network, runtime, tmp_path):
    skip_repeats_on_the_twin(network, runtime, "reloaded cpu")
    assert_close(run_checked(runtime, network.folder / "fp32.engine", network.inputs, tmp_path), network.in_float, 100)


@pytest.mark.parametrize("runtime", [*GPU_LOOPS, *OLDER_GPU_LOOPS, "reloaded cpu", "reloaded cuda"])
def test_fp16(network, runtime, tmp_path):
    skip_repeats_on_the_twin(network, runtime, "wgmma")
    outputs = run_checked(runtime, network.folder / "fp16.engine", network.inputs, tmp_path)
    assert_close(outputs, network.in_float, 100 if runtime == "reloaded cpu" else 55)


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_int8(network, runtime, tmp_path):
    skip_repeats_on_the_twin(network, runtime, "mma_direct")
    outputs = run_checked(runtime, network.folder / "int8.engine", network.inputs, tmp_path)
    assert network.share > (0.5 if network.name in ("transformer", "channels first") else 0.99)
    assert_close(outputs, network.in_float, 24)
    assert_close(outputs, network.in_qdq, 40)
    if network.name in WITHOUT_TRANSCENDENTALS and runtime != "reference":
        assert_close(outputs, network.on_cpu, np.inf)


def test_attention_and_norms_are_one_step_each(tmp_path):
    octavo.build(graphs.transformer(tmp_path / "m.onnx"), "fp16", device="cpu").save(tmp_path / "m.engine")
    flags = ("--input-shapes", "x:[1,20,48]", "--device", "cuda", "--seconds", 0, "--json")
    kernels = [
        step["kernel"] for step in json.loads(cli("bench", tmp_path / "m.engine", *flags, env=GPU_ENV).stdout)["steps"]
    ]
    families = [kernel.partition(" ")[0].partition("_")[0] for kernel in kernels]
    assert [families.count(name) for name in ("attention", "conv", "rows", "product")] == [2, 4, 1, 0]


def quantized_convolution(path, weights, zero_point, shape, **attributes):
    g = graphs.Graph()
    x = g.DequantizeLinear(g.input("x", shape, zero_point.dtype), 1.0, zero_point)
    return g.save(path, g.Conv(x, g.DequantizeLinear(weights, 1.0), **attributes))


def naive_convolution(x, weights, pad):
    padded = np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, weights.shape[2:], axis=(2, 3))
    return np.einsum("nchwrs,kcrs->nkhw", windows, weights.astype(np.int64))


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize("zero_point", [np.uint8(0), np.uint8(201), np.int8(-7)], ids=repr)
def test_sums_are_exact_at_the_extremes(runtime, zero_point, tmp_path):
    rng, limits = np.random.default_rng(0), np.iinfo(zero_point.dtype)
    weights = rng.choice(np.int8([-128, 127]), (20, 48, 3, 3))
    weights[0] = 127
    x = rng.choice(np.array([limits.min, limits.max], zero_point.dtype), (2, 48, 6, 5))
    x[0] = limits.max
    model = quantized_convolution(tmp_path / "m.onnx", weights, zero_point, x.shape, pads=[2] * 4)
    octavo.build(model, device="cpu").save(tmp_path / "m.engine")
    [y] = run_checked(runtime, tmp_path / "m.engine", {"x": x}, tmp_path).values()
    np.testing.assert_array_equal(y, naive_convolution(x.astype(np.int64) - int(zero_point), weights, 2))


@pytest.mark.parametrize("runtime", CPU_FLAGS)
@pytest.mark.parametrize(
    ("channels", "zero_point"), [(227, np.uint8(201)), (227, np.int8(-7)), (230, np.uint8(0))], ids=repr
)
def test_winograd_is_exact_up_to_its_bound_and_unused_past_it(runtime, channels, zero_point, tmp_path):
    rng, limits = np.random.default_rng(0), np.iinfo(zero_point.dtype)
    weights = rng.choice(np.int8([-128, 127]), (70, channels, 3, 3))
    weights[0], weights[1] = 127, -128
    x = rng.choice(np.array([limits.min, limits.max], zero_point.dtype), (2, channels, 18, 23))
    x[0, :, :9], x[0, :, 9:] = limits.max, limits.min
    g = graphs.Graph()
    y = g.ConvInteger(g.input("x", x.shape, x.dtype), weights, zero_point, pads=[1] * 4)
    octavo.build(g.save(tmp_path / "m.onnx", y, dtypes=[np.int32]), device="cpu").save(tmp_path / "m.engine")
    np.savez(tmp_path / "x.npz", x=x)
    skip_without(runtime)
    flags = ("--load-inputs", tmp_path / "x.npz", "--device", "cpu")
    cli("run", tmp_path / "m.engine", *flags, "--save-outputs", tmp_path / "y.npy", env={"OCTAVO_CPU_KERNELS": runtime})
    np.testing.assert_array_equal(
        np.load(tmp_path / "y.npy"), naive_convolution(x.astype(np.int64) - int(zero_point), weights, 1)
    )
    steps = cli("bench", tmp_path / "m.engine", *flags, "--seconds", 0, env={"OCTAVO_CPU_KERNELS": runtime}).stdout
    assert ("winograd" in steps) == (runtime.startswith("avx") and channels == 227)


@pytest.mark.parametrize("loop", GPU_LOOPS)
def test_every_gpu_tile(loop, tmp_path):
    g = graphs.Graph()
    x = g.input("x", [2, 136, 13, 11])
    model = g.save(tmp_path / "m.onnx", g.Add(g.conv(x, 136, 136), x))
    inputs = {"x": np.abs(graphs.normal(2, 136, 13, 11)) - np.float32(0.3)}
    engine = octavo.build(model, "int8", calibration=[inputs], device="cpu")
    engine.save(tmp_path / "m.engine")
    assert_close(
        run_checked(loop, tmp_path / "m.engine", inputs, tmp_path, tiles=45 if HAS_GPU else 24),
        engine.run(inputs),
        np.inf,
    )


@pytest.mark.parametrize("is_read_again", [False, True])
def test_a_pair_of_layers_in_one_kernel(is_read_again, tmp_path):
    model = graphs.pair(tmp_path / "m.onnx", is_read_again)
    inputs = {"x": graphs.normal(64 if HAS_GPU else 1, 24, 49, 47)}
    engine = octavo.build(model, "int8", calibration=[inputs["x"][:1]], device="cpu", max_error=None)
    engine.save(tmp_path / "m.engine")
    assert_close(run_checked("reloaded cuda", tmp_path / "m.engine", inputs, tmp_path), engine.run(inputs), np.inf)
    if HAS_GPU:
        flags = ("--load-inputs", tmp_path / "in.npz", "--device", "cuda", "--seconds", 0, "--json")
        assert "conv_pair" in cli("bench", tmp_path / "m.engine", *flags, env=GPU_ENV).stdout
