"""Replaces as much of a module as can be exported with parts that wait for their engines."""

import contextlib
import functools
import itertools
import logging
import operator
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import fx, nn

from .._native import Error
from . import _calls, _export, _partition
from ._calls import Call, Flat
from ._export import Inputs
from ._feeding import Pending

_log = logging.getLogger("octavo")


class Guarded(nn.Module):
    """A compiled child of a module that stays in PyTorch. Calls that no example foresaw go to the original."""

    def __init__(self, compiled: nn.Module, original: nn.Module) -> None:
        super().__init__()
        self.compiled, self.original, self.training, self.has_fallen_back = compiled, original, False, False

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return self.compiled(*args, **kwargs)
        except (AssertionError, LookupError, RuntimeError, TypeError) as error:
            if not self.has_fallen_back:
                self.has_fallen_back = True
                _log.warning("a %s runs in PyTorch for this call: %s", type(self.original).__name__, error)
        return self.original(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in ("compiled", "original"):
            return super().__getattr__(name)
        return getattr(self.original, name)

    def __getitem__(self, key: Any) -> Any:
        original: Any = self.original
        return original[key]

    def __prepare_scriptable__(self) -> nn.Module:
        return self.compiled


def run_unchanged(flat: Flat, tensors: list[torch.Tensor], may_change_inputs: bool = True) -> Any:
    """What the module returns. It is an error if that changes its state."""
    tensors = [x.clone() for x in tensors]
    watched = [*flat.buffers(), *flat.parameters(), *([] if may_change_inputs else tensors)]
    before, buffers = [x._version for x in watched], list(map(id, flat.buffers()))
    with torch.no_grad():
        result = flat.call.holding(tensors).on(flat.module)
    if before != [x._version for x in watched] or buffers != list(map(id, flat.buffers())):
        raise Error("it changes its own state or its inputs")
    return result


def _graph_around(part: Pending, outputs: int) -> fx.GraphModule:
    graph = fx.Graph()
    results = graph.call_module("engine_0", ([graph.placeholder(f"x{i}") for i in range(len(part.inputs.names))],))
    graph.output(tuple(graph.call_function(operator.getitem, (results, i)) for i in range(outputs)))
    return fx.GraphModule({"engine_0": part}, graph)


class Converter:
    def __init__(
        self, folder: Path, operators: Collection[object], modules: Collection[Any], least_size: int, in_full: bool
    ) -> None:
        self._paths = (folder / f"{number}.onnx" for number in itertools.count())
        self._operators = set(map(_partition.operator_name, operators))
        self._modules = {name for module in modules for name in _partition.module_names(module)}
        self._least_size, self._in_full = least_size, in_full
        self.in_pytorch: list[dict[str, str]] = []

    def _leave(self, name: str, reason: str) -> None:
        if self._in_full:
            raise Error(f"{name} would stay in PyTorch: {reason}; drop require_full_compilation to allow that")
        self.in_pytorch.append({"name": name, "reason": reason})

    def convert(self, module: nn.Module, call: Call, inputs: Inputs, path: str = "") -> nn.Module:
        """`module` is a private copy, and may be changed."""
        name = f"{path or 'the module'} ({type(module).__name__})"
        if ({path} | _partition.module_names(module)) & self._modules:
            self._leave(name, "it is in torch_executed_modules")
            return module
        flat, program = Flat(module, call), None
        try:
            _calls.check_is_plain(call.arguments, "inputs", _calls.SCALARS)
            result = run_unchanged(flat, inputs.examples[0])
            # A number in the result may change with the inputs.
            _calls.check_is_plain(result, "outputs", (str,))
            if not isinstance(module, torch.jit.ScriptModule):
                program = _export.capture(flat, inputs)
                _export.check_other_sizes(flat, program, inputs)
            elif (body := self._from_script(flat, inputs, result)) is None:
                program = _export.capture(self._as_graph(module, call, inputs), inputs)
        except Exception as error:
            self._leave(f"the own code of {name}", _export.reason_of(error))
            return module if isinstance(module, torch.jit.ScriptModule) else self._by_children(flat, inputs, path)
        if program is not None:
            body = self._from_program(flat, program, inputs, result, path)
        assert body is not None
        return _calls.with_signature(body, call, result)

    def _from_script(self, flat: Flat, inputs: Inputs, result: Any) -> fx.GraphModule | None:
        """TorchScript's own exporter keeps its branches and loops, but takes it only whole."""
        if self._operators or self._modules:
            return None
        path, module = next(self._paths), flat.module
        assert isinstance(module, torch.jit.ScriptModule)
        try:
            with _export.quietly():
                _export.write_scripted(
                    module, tuple(flat.call.holding(inputs.for_tracing).arguments.values()), inputs, path
                )
                _export.check(flat, inputs, path)
        except Exception as error:
            _log.info("the script does not export whole: %s", _export.reason_of(error))
            return None
        return _graph_around(Pending(flat, inputs, path), len(_calls.tensors_in(result)))

    @staticmethod
    def _as_graph(module: torch.jit.ScriptModule, call: Call, inputs: Inputs) -> Flat:
        from torch._export.converter import TS2EPConverter

        with _export.quietly():
            arguments = tuple(call.holding(inputs.examples[0]).arguments.values())
            return Flat(TS2EPConverter(module, arguments).convert().module(), Call(call.arguments, len(arguments)))

    def _exported(
        self, flat: nn.Module, inputs: Inputs, program: torch.export.ExportedProgram | None = None
    ) -> Pending:
        path = next(self._paths)
        _export.write_checked(flat, program or _export.capture(flat, inputs), inputs, path)
        return Pending(flat, inputs, path)

    def _from_program(
        self, flat: Flat, program: torch.export.ExportedProgram, inputs: Inputs, result: Any, path: str
    ) -> fx.GraphModule:
        prefix = f"{path}." if path else ""
        modules = self._modules | {name.removeprefix(prefix) for name in self._modules}
        if not _partition.wishes(program.graph, self._operators, modules):
            with contextlib.suppress(Exception):
                return _graph_around(self._exported(flat, inputs, program), len(_calls.tensors_in(result)))
        with _export.quietly():
            graph: Any = _export.without_guards(program.run_decompositions({}))
        partitioner = _partition.Partitioner(graph, inputs, self._exported, 1 if self._in_full else self._least_size)
        for node, reason in partitioner.run(_partition.wishes(graph.graph, self._operators, modules)).items():
            self._leave(f"{prefix}{node.name} ({node.target})", reason)
        return _partition.tidied(graph)

    def _by_children(self, flat: Flat, inputs: Inputs, path: str) -> nn.Module:
        """Converts each child on what the examples pass to it."""
        calls: dict[nn.Module, list[Call]] = defaultdict(list)

        def record(child: nn.Module, _: nn.Module, args: Any, kwargs: Any) -> None:
            call = Call.of(child, args, kwargs)
            calls[child].append(call.holding([x.clone() for x in call.tensors]))

        places = list(_callable_children(flat.module, path))
        with contextlib.ExitStack() as hooks, torch.no_grad():
            for parent, key, child, _ in places:
                # A script takes no hooks.
                setattr(parent, key, Guarded(child, child) if isinstance(child, torch.jit.ScriptModule) else child)
                hook = functools.partial(record, child)
                hooks.enter_context(getattr(parent, key).register_forward_pre_hook(hook, with_kwargs=True))
            for example in inputs.examples:
                flat(*map(torch.clone, example))

        converted: dict[nn.Module, nn.Module] = {}
        for parent, key, child, name in places:
            if child not in converted:
                converted[child] = self._child(child, calls[child], name)
            setattr(parent, key, converted[child])
        return flat.module

    def _child(self, child: nn.Module, calls: list[Call], name: str) -> nn.Module:
        if next(child.parameters(), None) is None and next(child.buffers(), None) is None:
            return child
        if not calls:
            self._leave(f"{name} ({type(child).__name__})", "no example reaches it")
            return child
        ranks = [x.dim() for x in calls[0].tensors]
        examples = [each.tensors for each in calls if [x.dim() for x in each.tensors] == ranks][:2]
        # The parent decides the sizes, so all are left open that the child allows.
        inputs = Inputs(
            calls[0].names,
            examples,
            [{axis for axis, size in enumerate(x.shape) if size > 1 or axis == 0} for x in examples[0]],
        )
        compiled = self.convert(child, calls[0], inputs, name)
        return child if compiled is child else Guarded(compiled, child)


def _callable_children(module: nn.Module, path: str) -> Iterator[tuple[nn.Module, str, nn.Module, str]]:
    """Each with its parent, its key there, and its whole name."""
    for key, child in module._modules.items():
        name = f"{path}.{key}".lstrip(".")
        if isinstance(child, (nn.ModuleList, nn.ModuleDict)):
            yield from _callable_children(child, name)
        elif child is not None:
            yield module, key, child, name
