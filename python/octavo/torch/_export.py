"""From a module of flat tensors to an ONNX file that is known to compute the same."""

import contextlib
import io
import logging
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import fx, nn

from .._build import build
from .._native import Error

Shape = tuple[int, ...]
# A half module rounds to FP16, and a user may have let products round to TF32.
MOST_ERROR = 0.02
OPSET = 18


@dataclass(frozen=True)
class Inputs:
    """Examples of a module's flat inputs. Axes in `dynamic` may take other sizes, where the module allows it."""

    names: list[str]
    examples: list[list[torch.Tensor]]
    dynamic: list[set[int]]
    largest: list[Sequence[int]] | None = None

    @property
    def for_tracing(self) -> tuple[torch.Tensor, ...]:
        """An exporter takes a size of 1 for a constant."""
        return tuple(
            resized(x, [max(size, 2) if axis in axes else size for axis, size in enumerate(x.shape)])
            for x, axes in zip(self.examples[0], self.dynamic, strict=True)
        )


def resized(tensor: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """A copy that is cut or repeated to the shape."""
    for axis, size in enumerate(shape):
        if size != tensor.shape[axis]:
            tensor = tensor.index_select(axis, torch.arange(size, device=tensor.device) % tensor.shape[axis])
    return tensor.clone()


def reason_of(error: BaseException) -> str:
    """Exporters wrap the cause in pages of advice."""
    while error.__cause__ is not None and not isinstance(error, Error):
        error = error.__cause__
    text = str(error).strip().partition("\n")[0][:300]
    return text if isinstance(error, Error) else f"{type(error).__name__}: {text}"


def is_lacking(reason: str) -> bool:
    """Whether the exporter or octavo has no such operator or type, as opposed to getting one use of it wrong."""
    return "No ONNX function" in reason or "supported" in reason


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """A failed attempt is no news: the summary says what came of it."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()), torch.no_grad():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)


def capture(flat: nn.Module, inputs: Inputs) -> torch.export.ExportedProgram:
    """Unlike tracing, this fails where control flow depends on data."""
    axes = tuple(dict.fromkeys(each, torch.export.Dim.AUTO) or None for each in inputs.dynamic)
    is_variadic = not isinstance(flat, torch.fx.GraphModule)
    with quietly():
        shapes = ((axes,) if is_variadic else axes) if any(axes) else None
        return torch.export.export(flat, inputs.for_tracing, dynamic_shapes=shapes, strict=False)


def open_axes(program: torch.export.ExportedProgram) -> list[set[int]]:
    nodes, given = program.graph.find_nodes(op="placeholder"), program.graph_signature.user_inputs
    values = [node.meta["val"] for node in nodes if node.name in given and isinstance(node.meta["val"], torch.Tensor)]
    return [{axis for axis, size in enumerate(x.shape) if not isinstance(size, int)} for x in values]


def without_guards(program: torch.export.ExportedProgram) -> fx.GraphModule:
    """The graph as an engine will run it, with no checks on sizes."""
    module = program.module()
    for node in list(module.graph.nodes):
        if not node.users and (
            node.op == "call_module" or "assert" in str(node.target) or "constrain" in str(node.target)
        ):
            module.graph.erase_node(node)
    return module


def _other_sizes(inputs: Inputs, axes: list[set[int]]) -> Iterator[list[torch.Tensor]]:
    """The examples; one more than the first; and as large as they may get, but for the batch."""
    yield from inputs.examples[1:]
    first = inputs.examples[0]
    limits = inputs.largest or [[2 * size for size in x.shape] for x in first]
    for step in (1, 1 << 62):
        yield [
            resized(x, [min(n + (step if i > 0 else 1), limit[i]) if i in each else n for i, n in enumerate(x.shape)])
            for x, each, limit in zip(first, axes, limits, strict=True)
        ]


def check_other_sizes(flat: nn.Module, program: torch.export.ExportedProgram, inputs: Inputs) -> None:
    """A graph holds only the branches that the example's sizes took."""
    axes = inputs.dynamic if inputs.largest else open_axes(program)
    if not any(axes):
        return
    module = without_guards(program)
    for tensors in _other_sizes(inputs, axes):
        try:
            with torch.no_grad():
                expected = flat(*map(torch.clone, tensors))
        except Exception:  # no size that the module takes
            continue
        with contextlib.suppress(RuntimeError), torch.no_grad():
            actual = fx.Interpreter(module).run(*map(torch.clone, tensors), enable_io_processing=False)
            if all(_error_between(a, b) <= MOST_ERROR for a, b in zip(actual, expected, strict=True)):
                continue
        raise Error(f"it draws random numbers, or takes another path for the shapes {[list(x.shape) for x in tensors]}")


def write_captured(program: torch.export.ExportedProgram, inputs: Inputs, path: Path, optimize: bool) -> None:
    result: Any = torch.onnx.export(
        program, (), input_names=inputs.names, dynamo=True, optimize=optimize, opset_version=OPSET, verbose=False
    )
    # Layers go by their modules' names, for reports and `keep_float`.
    for node in result.model.graph:
        scopes = node.metadata_props.get("pkg.torch.onnx.name_scopes", "").split("'")[1::2]
        if len(scopes) > 1 and (scope := scopes[-2].removeprefix("module").lstrip(".")):
            node.name = f"{scope}/{node.name.removeprefix('node_')}"
    result.save(path)


def write_scripted(module: torch.jit.ScriptModule, arguments: tuple[Any, ...], inputs: Inputs, path: Path) -> None:
    axes = {
        name: {axis: f"{name}_{axis}" for axis in each} for name, each in zip(inputs.names, inputs.dynamic, strict=True)
    }
    names: Any = {"input_names": inputs.names, "dynamic_axes": axes}
    # A dict at the end would be taken for keyword arguments.
    torch.onnx.export(module, (*arguments, {}), path, dynamo=False, opset_version=OPSET, **names)


def _error_between(actual: torch.Tensor, expected: torch.Tensor) -> float:
    if actual.shape != expected.shape or actual.dtype != expected.dtype:
        return float("inf")
    if not expected.is_floating_point():
        return float((actual != expected).sum() / max(expected.numel(), 1))
    finite = expected.isfinite()
    if not torch.equal(finite, actual.isfinite()):
        return float("inf")
    actual, expected = actual[finite].double(), expected[finite].double()
    return float((actual - expected).norm() / expected.norm().clamp_min(1e-6))


@contextlib.contextmanager
def without_cudnn() -> Iterator[None]:
    """Its convolutions round to TF32 by default, which a deep network can magnify past MOST_ERROR."""
    before, torch.backends.cudnn.enabled = torch.backends.cudnn.enabled, False
    try:
        yield
    finally:
        torch.backends.cudnn.enabled = before


@without_cudnn()
def check(flat: nn.Module, inputs: Inputs, path: Path) -> None:
    """Exporters have bugs. This runs on the CPU, which has no kernels to compile."""
    try:
        engine = build(path, device="cpu")
        for example in inputs.examples:
            outputs = engine.run({name: x.cpu() for name, x in zip(inputs.names, example, strict=True)}).values()
            for number, (actual, expected) in enumerate(zip(outputs, flat(*map(torch.clone, example)), strict=True)):
                if not (error := _error_between(torch.as_tensor(actual), expected.cpu())) <= MOST_ERROR:
                    raise Error(f"once exported, its output {number} is off by {error:.2g}")
    except Error as error:
        raise Error(str(error).removeprefix(f"{path}: ")) from None


def write_checked(flat: nn.Module, program: torch.export.ExportedProgram, inputs: Inputs, path: Path) -> None:
    with quietly():
        write_captured(program, inputs, path, optimize=True)
        try:
            check(flat, inputs, path)
        except Error as error:
            if is_lacking(str(error)):
                raise
            write_captured(program, inputs, path, optimize=False)
            check(flat, inputs, path)
