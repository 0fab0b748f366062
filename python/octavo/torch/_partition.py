"""Cuts an exported graph into runs of operators that can become engines, and what stays between them."""

import operator
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch import fx, nn

from . import _export
from ._export import Inputs

# Exports a part, and gives the module that stands for it. It raises if the part cannot become an engine.
Convert = Callable[[fx.GraphModule, Inputs], nn.Module]


def _holds_tensors(node: fx.Node) -> bool:
    value = node.meta.get("val")
    return isinstance(value[0] if isinstance(value, (tuple, list)) and value else value, torch.Tensor)


def _is_operator(node: fx.Node) -> bool:
    """The others pick from a tuple or work out sizes, and go wherever they are needed."""
    return node.op == "call_function" and node.target is not operator.getitem and _holds_tensors(node)


def operator_name(target: object) -> str:
    """The same for torch.ops.aten.add.Tensor, "aten::add" and "torch.ops.aten.add_.Tensor"."""
    namespace, _, name = str(target).removeprefix("torch.ops.").replace("::", ".").partition(".")
    return f"{namespace}.{name.partition('.')[0].removesuffix('_')}" if name else f"aten.{namespace}"


def module_names(module: nn.Module | type | str) -> set[str]:
    """The ways to name a module's class."""
    if isinstance(module, str):
        return {module, module.rpartition(".")[2]} if module.startswith("torch.nn.") else {module}
    kind = module if isinstance(module, type) else type(module)
    return {f"{kind.__module__}.{kind.__qualname__}", kind.__name__}


def _scopes_of(node: fx.Node) -> set[str]:
    """The paths and classes of the modules that the node ran in."""
    names = set()
    for path, kind in node.meta.get("nn_module_stack", {}).values():
        names |= {path.removeprefix("module."), kind, str(kind).rpartition(".")[2]}
    return names


def wishes(graph: fx.Graph, operators: Collection[str], modules: Collection[str]) -> dict[fx.Node, str]:
    """The nodes that the user keeps in PyTorch, and why."""
    kept = {}
    for node in filter(_is_operator, graph.nodes):
        sources = {node.target, *(source.target for source in node.meta.get("from_node") or [])}
        if {operator_name(source) for source in sources} & set(operators):
            kept[node] = "it is in torch_executed_ops"
        elif _scopes_of(node) & set(modules):
            kept[node] = "its module is in torch_executed_modules"
    return kept


class Partitioner:
    """`module` is functional, and is rewritten in place."""

    def __init__(self, module: fx.GraphModule, inputs: Inputs, convert: Convert, least_size: int) -> None:
        self._module, self._convert, self._least_size = module, convert, least_size
        self._values: list[dict[fx.Node, Any]] = []
        for example in inputs.examples:
            interpreter = fx.Interpreter(module, garbage_collect_values=False)
            with torch.no_grad():
                interpreter.run(*example, enable_io_processing=False)
            self._values.append(interpreter.env)
        self._tried: dict[tuple[fx.Node, ...], nn.Module | str] = {}

    def run(self, kept: dict[fx.Node, str]) -> dict[fx.Node, str]:
        """Returns `kept` with the other operators that stay in PyTorch."""
        kept = dict(kept)
        while failed := next((run for run in self._runs(kept) if isinstance(self._try(run), str)), None):
            culprits, reason = self._culprits(failed)
            alike = [node for node in self._module.graph.nodes if node.target is culprits[0].target]
            # A fault of the operator itself will meet each of its uses.
            is_of_kind = len(culprits) == 1 and _export.is_lacking(reason)
            kept |= {node: reason for node in (alike if is_of_kind else culprits) if node not in kept}
        runs = self._runs(kept)
        in_engines = {node for run in runs for node in run}
        for node in filter(_is_operator, self._module.graph.nodes):
            if node not in in_engines:
                kept.setdefault(node, "it is in a block that is too small to pay, or reads no input")
        replaced: dict[fx.Node, fx.Node] = {}
        for number, (run, (_, reads, writes)) in enumerate([(run, self._boundary(run)) for run in runs]):
            self._replace(run, reads, writes, f"engine_{number}", replaced)
        return kept

    def _runs(self, kept: Collection[fx.Node]) -> list[tuple[fx.Node, ...]]:
        runs: list[list[fx.Node]] = [[]]
        for node in filter(_is_operator, self._module.graph.nodes):
            runs.append([]) if node in kept else runs[-1].append(node)
        return [tuple(run) for run in runs if len(run) >= max(self._least_size, 1) and self._boundary(run)[1]]

    def _culprits(self, run: tuple[fx.Node, ...]) -> tuple[tuple[fx.Node, ...], str]:
        """By halving. If both halves pass, the node between them gives way."""
        middle = len(run) // 2
        for half in (run[:middle], run[middle:]) if middle else ():
            if self._boundary(half)[1] and isinstance(self._try(half), str):
                return self._culprits(half)
        return run[middle : middle + 1], str(self._try(run))

    def _boundary(self, run: Sequence[fx.Node]) -> tuple[list[fx.Node], list[fx.Node], list[fx.Node]]:
        """What the run needs inside it, its inputs, and its outputs."""
        own = set(run) | {user for node in run for user in node.users if user.target is operator.getitem}
        inside, inputs, waiting = set(own), set(), [read for node in own for read in node.all_input_nodes]
        while waiting:
            if (node := waiting.pop()) in inside:
                continue
            if node.op != "get_attr" and isinstance(self._values[0][node], torch.Tensor):
                inputs.add(node)
            else:
                inside.add(node)
                waiting += node.all_input_nodes
        leaving = [node for node in sorted(own) if not own.issuperset(node.users)]
        return (
            sorted(inside),
            sorted(inputs),
            [node for node in leaving if isinstance(self._values[0][node], torch.Tensor)],
        )

    def _try(self, run: tuple[fx.Node, ...]) -> nn.Module | str:
        if run not in self._tried:
            inside, reads, writes = self._boundary(run)
            graph = fx.Graph()
            copies = {node: graph.placeholder(node.name) for node in reads}
            for node in inside:
                copies[node] = graph.node_copy(node, copies.__getitem__)
            graph.output(tuple(copies[node] for node in writes))
            dynamic = [
                {axis for axis, size in enumerate(node.meta["val"].shape) if not isinstance(size, int)}
                for node in reads
            ]
            inputs = Inputs(
                [node.name for node in reads], [[env[node] for node in reads] for env in self._values], dynamic
            )
            try:
                self._tried[run] = self._convert(fx.GraphModule(self._module, graph), inputs)
            except Exception as error:
                self._tried[run] = _export.reason_of(error)
        return self._tried[run]

    def _replace(
        self,
        run: tuple[fx.Node, ...],
        reads: list[fx.Node],
        writes: list[fx.Node],
        name: str,
        replaced: dict[fx.Node, fx.Node],
    ) -> None:
        graph = self._module.graph
        self._module.add_module(name, self._try(run))
        with graph.inserting_before(run[-1]):
            call = graph.call_module(name, ([replaced.get(node, node) for node in reads],))
            replaced |= {node: graph.call_function(operator.getitem, (call, i)) for i, node in enumerate(writes)}
        for node in writes:
            node.replace_all_uses_with(replaced[node])


def tidied(module: fx.GraphModule) -> fx.GraphModule:
    """A plain graph of what the outputs need, in an order that works."""
    graph, copies = fx.Graph(), {}
    for node in module.graph.find_nodes(op="placeholder"):
        copies[node] = graph.placeholder(node.name)
    [output] = module.graph.find_nodes(op="output")
    waiting = output.all_input_nodes[::-1]
    while waiting:
        if missing := [read for read in waiting[-1].all_input_nodes if read not in copies]:
            waiting += missing[::-1]
        elif (node := waiting.pop()) not in copies:
            copies[node] = graph.node_copy(node, copies.__getitem__)
            copies[node].meta, copies[node].type = {}, None
            # TorchScript knows operators, but not their overloads.
            copies[node].target = getattr(node.target, "overloadpacket", node.target)
    graph.output(fx.map_arg(tuple(output.args[0]), copies.__getitem__))
    return fx.GraphModule(module, graph)
