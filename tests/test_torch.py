"""`octavo.torch`, against PyTorch itself."""

import copy
import pickle
import subprocess
import sys
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import BUILD
from torch_support import DEVICE, assert_same, in_new_process, random, ready, small_cnn, torch

octavo = pytest.importorskip("octavo.torch") and sys.modules["octavo"]
nn = torch.nn
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
RANGE = ((1, 3, 8, 8), (2, 3, 12, 12), (4, 3, 20, 24))
Pair = namedtuple("Pair", "first second")


@pytest.fixture(scope="module")
def model():
    return ready(small_cnn)


@pytest.fixture(scope="module")
def compiled(model):
    return octavo.torch.compile(model, random(1, 3, 12, 12), shapes={"input": RANGE})


def test_import_octavo_leaves_pytorch_out():
    code = (
        "import sys, octavo, octavo.compat; octavo.compat.install(); import tensorrt; assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], cwd=BUILD / "python", check=True)


@pytest.mark.parametrize("form", ["traced", "scripted", "exported"])
def test_every_form_of_module(form, model):
    x, auto = random(2, 3, 12, 12), torch.export.Dim.AUTO
    if form == "exported":
        ours = octavo.torch.compile(torch.export.export(model, (x,), dynamic_shapes=[{0: auto, 2: auto, 3: auto}]))
    else:
        script = torch.jit.trace(model, x) if form == "traced" else torch.jit.script(model)
        ours = octavo.torch.compile(script, [x], shapes={"input": RANGE})
    assert ours.report["in_pytorch"] == []
    for shape in RANGE:
        assert_same(ours(random(*shape)), model(random(*shape)))


def test_calls(model, compiled):
    x = random(2, 12, 12, 3).permute(0, 3, 1, 2).requires_grad_()
    first = compiled(x)
    later = compiled(input=random(2, 3, 12, 12, seed=1))
    assert not first.requires_grad
    assert not torch.equal(first, later)
    assert_same(first, model(x))
    inputs = [random(1 + i % 4, 3, 8 + i % 5, 9, seed=i) for i in range(40)]
    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(compiled, inputs)), list(map(model, inputs)))


def test_it_survives_saving_and_copying(model, compiled, tmp_path):
    x, y = random(2, 3, 12, 12), random(3, 3, 9, 17)
    for twin in (
        copy.deepcopy(compiled),
        pickle.loads(pickle.dumps(compiled)),
        copy.deepcopy(compiled).to("cpu").to(DEVICE),
    ):
        assert torch.equal(twin(y), compiled(y))
    assert_same(copy.deepcopy(compiled).to("cpu")(y.cpu()), compiled(y).cpu())
    torch.jit.save(torch.jit.script(compiled), tmp_path / "script")
    torch.save(compiled, tmp_path / "pickle")
    axes = [dict.fromkeys((0, 2, 3), torch.export.Dim.AUTO)]
    torch.export.save(torch.export.export(compiled, (x,), dynamic_shapes=axes), tmp_path / "program.pt2")
    torch.save((y, model(y)), tmp_path / "example")
    code = """x, y = torch.load("example")
for m in torch.jit.load("script"), torch.load("pickle", weights_only=False), torch.export.load("program.pt2").module():
    torch.testing.assert_close(m(x), y)"""
    in_new_process(code, tmp_path)


class Nested(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(6, 3)

    def forward(self, pair, named, *, scale, doubles=False, mask=None):
        y = self.linear(pair[0] + named["a"]) * scale * (2 if doubles else 1)
        return {"y": y, "more": [pair[1].sum(1), (named["b"][0].argmax(1), None)], "pair": Pair(y + 1, pair[0])}


def test_nested_and_keyword_arguments():
    model, x = ready(Nested), [random(4, 6, seed=seed) for seed in range(4)]
    args, kwargs = ((x[0], x[1]), {"a": x[2], "b": [x[3]]}), {"scale": random(1), "doubles": True, "mask": None}
    before = copy.deepcopy(model.state_dict())
    ours = octavo.torch.compile(model, args, kwargs=kwargs)
    other = ((x[3], x[2]), {"b": [x[0]], "a": x[1]})
    for module in (ours, copy.deepcopy(ours)):
        assert_same(module(*other, **kwargs), model(*other, **kwargs))
    assert isinstance(ours(*other, **kwargs)["pair"], Pair)
    assert_same(model.state_dict(), before)
    with pytest.raises(AssertionError, match="'doubles' was compiled as True"):
        ours(*other, **kwargs | {"doubles": False})
    with pytest.raises(octavo.Error, match="'mask' was compiled as None"):
        ours(*other, **kwargs | {"mask": x[0]})


class WithAGap(nn.Module):
    """ONNX has no Bessel functions."""

    def __init__(self):
        super().__init__()
        self.before = nn.Sequential(nn.Conv2d(3, 16, 3), nn.ReLU(inplace=True), nn.Conv2d(16, 16, 3))
        self.after = nn.Sequential(nn.Conv2d(16, 16, 3), nn.ReLU(inplace=True), nn.Conv2d(16, 4, 1))

    def forward(self, x):
        features = self.before(x)
        y = self.after(100 * torch.special.i0e(features))
        return y.reshape(features.shape[0], -1) + features.mean((1, 2, 3))[:, None]


def test_partitions_are_calibrated_on_what_reaches_them(tmp_path, caplog):
    model, x = ready(WithAGap), random(2, 3, 12, 12, seed=9)
    batches = ((random(3, 3, 12, 12, seed=seed), "label") for seed in range(8))
    options = {"shapes": {"x": RANGE}, "cache": tmp_path / "c"}
    ours = octavo.torch.compile(model, x, "int8", calibration=batches, **options)
    [stayed] = ours.report["in_pytorch"]
    assert "i0e" in stayed["name"]
    assert "i0e" in caplog.text
    assert [report["samples"] for report in ours.report["engines"]] == [24, 24]
    assert ours.report["int8_share"] == 1
    assert max(each["max"] for each in ours.report["engines"][1]["input_ranges"].values()) > 1
    for shape in RANGE[1:]:
        assert (ours(random(*shape)) - model(random(*shape))).norm() < 0.03 * model(random(*shape)).norm()
    for twin in (pickle.loads(pickle.dumps(ours)), torch.jit.script(ours)):
        assert torch.equal(twin(x), ours(x))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["c", "c.1"]
    again = octavo.torch.compile(model, x, "int8", keep_float="after.2", **options)
    assert [[layer["precision"] for layer in each["layers"]] for each in again.report["engines"]] == [
        ["int8", "int8"],
        ["int8", "fp32"],
    ]


@pytest.mark.parametrize(
    ("options", "engines", "stayed"),
    [
        ({"torch_executed_ops": {"aten::relu"}, "min_block_size": 1}, 3, 2),
        ({"torch_executed_ops": {torch.ops.aten.relu.default}, "min_block_size": 3}, 1, 5),
        ({"torch_executed_modules": ["torch.nn.modules.linear.Linear"]}, 1, 1),
    ],
)
def test_the_user_keeps_parts_in_pytorch(options, engines, stayed, model):
    x = random(1, 3, 12, 12)
    ours = octavo.torch.compile(model, x, **options)
    assert (len(ours.report["engines"]), len(ours.report["in_pytorch"])) == (engines, stayed)
    assert_same(ours(x), model(x))


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk, self.heads = small_cnn(), nn.ModuleList([nn.Linear(4, 2), nn.Linear(4, 3)])

    def forward(self, x):
        y = self.trunk(x)
        return self.heads[0](y) if x.mean() > 0 else self.heads[1](y)


def test_control_flow_stays_in_pytorch():
    model, x = ready(Branching), random(1, 3, 12, 12).abs()
    ours = octavo.torch.compile(model, x)
    assert len(ours.report["engines"]) == 2
    assert [part["name"] for part in ours.report["in_pytorch"]] == [
        "the own code of the module (Branching)",
        "heads.1 (Linear)",
    ]
    assert isinstance(model.trunk, nn.Sequential)
    for module in (ours, torch.jit.script(copy.deepcopy(ours))):
        for given in (x, -x, random(3, 3, 20, 9).abs()):
            assert_same(module(given), model(given))
    with pytest.raises(octavo.Error, match=r"would stay in PyTorch.*require_full_compilation"):
        octavo.torch.compile(model, x, require_full_compilation=True)


class BySize(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.kind, self.conv = kind, torch.jit.script(nn.Conv2d(3, 4, 3)) if kind == "script" else nn.Conv2d(3, 4, 3)

    def forward(self, x):
        y = self.conv(x)
        if self.kind == "number":
            return y, x.shape[2]
        return -y if (x.shape[2] % 2 == 1 if self.kind == "odd" else x.shape[2] > 16) else y


@pytest.mark.parametrize("kind", ["odd", "large", "number", "script"])
def test_what_depends_on_sizes_is_not_compiled_in(kind):
    model = ready(BySize, kind)
    ours = octavo.torch.compile(model, random(*RANGE[1]), shapes={"x": RANGE})
    assert len(ours.report["engines"]) == 1
    for shape in (*RANGE, (3, 3, 9, 9)):
        assert_same(ours(random(*shape)), model(random(*shape)))


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        return self.linear(x)[x > 0] * self.calls


def test_state_is_not_compiled_in():
    model, x = ready(Counting), random(3, 4)
    ours = octavo.torch.compile(model, x)
    assert_same([ours(x), ours(x)], [model(x), model(x)])


class Masked(nn.Linear):
    def forward(self, x):
        return super().forward(x)[x > 0]


def test_sizes_that_depend_on_data():
    model = ready(Masked, 4, 4)
    ours = octavo.torch.compile(model, random(3, 4), require_full_compilation=True)
    for x in (random(3, 4, seed=1), -random(3, 4).abs()):
        assert_same(ours(x), model(x))


def test_an_exporters_wrong_model_is_caught(model, monkeypatch):
    export = torch.onnx.export

    def spoiling(*args, **options):
        result = export(*args, **options)
        for node in result.model.graph:
            node.op_type = "Tanh" if node.op_type == "Relu" else node.op_type
        return result

    monkeypatch.setattr(torch.onnx, "export", spoiling)
    module, x = model[2:5].eval(), random(1, 16, 6, 6)
    ours = octavo.torch.compile(module, x, min_block_size=1)
    assert any("off by" in part["reason"] for part in ours.report["in_pytorch"])
    assert_same(ours(x), module(x))


def test_a_bias_that_the_exporters_optimizer_spoils_is_exported_again(model, monkeypatch):
    export = torch.onnx.export

    def spoiling(*args, **options):
        result = export(*args, **options)
        for node in result.model.graph:
            if node.op_type == "Conv" and options["optimize"]:
                node.replace_input_with(2, node.inputs[1])
        return result

    monkeypatch.setattr(torch.onnx, "export", spoiling)
    module, x = ready(nn.Conv2d, 8, 8, 3, 1, 0, 1, 2), random(1, 8, 6, 6)
    assert_same(octavo.torch.compile(module, x, require_full_compilation=True)(x), module(x))


def test_the_backend_follows_weights_and_sizes():
    first, second = ready(small_cnn), small_cnn().eval().to(DEVICE)
    with torch.no_grad(), torch.profiler.profile() as profile:
        for module, batch in ((first, 2), (first, 3), (first, 5), (second, 5)):
            x = random(batch, 3, 12, 12)
            assert_same(torch.compile(module, backend="octavo")(x), module(x))
        second[-1].bias += 1
        assert_same(torch.compile(second, backend="octavo")(x), second(x))
    assert sum(event.name == "octavo::run" for event in profile.events()) == 5


def test_bad_input(model, compiled):
    x = random(1, 3, 12, 12)
    with pytest.raises(octavo.Error, match=r"training mode; call \.eval"):
        octavo.torch.compile(small_cnn(), x)
    with pytest.raises(octavo.Error, match="give inputs that it takes"):
        octavo.torch.compile(model, x.double())
    with pytest.raises(octavo.Error, match=r"inputs are \['input'\]"):
        octavo.torch.compile(model, x, shapes={"x": RANGE})
    with pytest.raises(octavo.Error, match=r"torch\.float16, but was compiled as torch\.float32; call \.to"):
        compiled(x.half())
    with pytest.raises(RuntimeError, match=r"is on meta.*\.to\(\)"):
        compiled(x.to("meta"))
    with pytest.raises(octavo.Error, match=r"\[4,3,20,24\]"):
        compiled(random(5, 3, 12, 12))


@pytest.mark.skipif(DEVICE == "cpu", reason="there is no GPU")
def test_streams_and_cuda_graphs(model, compiled):
    x, side, graph = random(2, 3, 12, 12), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    compiled(x * 2)  # a first call loads kernels, which waits
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        torch.cuda._sleep(10**8)
        late = compiled(x * 2)
        assert not side.query()
    side.synchronize()
    assert_same(late, model(x * 2))
    with torch.cuda.graph(graph):
        y = compiled(x)
    compiled(random(*RANGE[2]))
    x.copy_(random(2, 3, 12, 12, seed=1))
    graph.replay()
    assert_same(y, model(x))
