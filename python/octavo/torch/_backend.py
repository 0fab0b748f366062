"""`torch.compile(module, backend="octavo")`."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from .._native import Error
from ._calls import Call, Flat
from ._compile import compile_copy
from ._convert import run_unchanged
from ._export import Inputs

_WISHES = {
    "torch_executed_ops": (),
    "torch_executed_modules": (),
    "min_block_size": 3,
    "require_full_compilation": False,
}


def _example(node: fx.Node) -> Any:
    return node.meta.get("example_value")


def _is_weight(value: Any) -> bool:
    return isinstance(value, torch.nn.Parameter) or getattr(value, "_dynamo_static_input_type", None) is not None


class _Specialising:
    """Dynamo passes weights and sizes as arguments. Engines hold their weights, so each set of them gets its own."""

    def __init__(self, graph: fx.GraphModule, examples: Sequence[Any], options: dict[str, Any]) -> None:
        self._graph, self._options = graph, options
        nodes = graph.graph.find_nodes(op="placeholder")
        self._fed = [i for i, x in enumerate(examples) if isinstance(x, torch.Tensor) and not _is_weight(x)]
        axes = {
            str(size): (i, axis)
            for i in self._fed
            for axis, size in enumerate(_example(nodes[i]).shape)
            if isinstance(size, torch.SymInt)
        }
        self._dynamic = [{n for n, size in enumerate(_example(nodes[i]).shape) if str(size) in axes} for i in self._fed]
        values = map(_example, nodes)
        self._sizes = {i: axes[str(x)] for i, x in enumerate(values) if isinstance(x, torch.SymInt) and str(x) in axes}
        self._held = [i for i in range(len(nodes)) if i not in self._fed and i not in self._sizes]
        self._compiled: dict[tuple[Any, ...], tuple[tuple[int, ...], Any, Callable[..., Any] | None]] = {}

    def __call__(self, *arguments: Any) -> Any:
        held = [arguments[i] for i in self._held]
        key = tuple([id(x) if isinstance(x, torch.Tensor) else x for x in held])
        versions = tuple([x._version for x in held if isinstance(x, torch.Tensor)])
        if key not in self._compiled or (self._compiled[key][0] != versions and self._compiled[key][2] is not None):
            # Keeping the weights keeps their ids from being used again.
            self._compiled[key] = versions, held, self._compile(arguments)
        compiled = self._compiled[key][2]
        return self._graph(*arguments) if compiled is None else compiled(*[arguments[i] for i in self._fed])

    def _with_weights(self, arguments: Sequence[Any]) -> fx.GraphModule:
        module = fx.GraphModule(self._graph, copy.deepcopy(self._graph.graph))
        graph, nodes = module.graph, module.graph.find_nodes(op="placeholder")
        with graph.inserting_before(next(node for node in graph.nodes if node.op != "placeholder")):
            for i in [*self._held, *self._sizes]:
                value = arguments[i]
                if i in self._sizes:
                    value = graph.call_method("size", (nodes[self._sizes[i][0]], self._sizes[i][1]))
                elif isinstance(value, torch.Tensor):
                    module.register_buffer(f"held_{i}", value.detach().clone())
                    value = graph.get_attr(f"held_{i}")
                nodes[i].replace_all_uses_with(value)
                graph.erase_node(nodes[i])
        module.recompile()
        return module

    def _compile(self, arguments: Sequence[Any]) -> Callable[..., Any] | None:
        """None if the graph must stay as it is."""
        module, tensors = self._with_weights(arguments), [arguments[i].detach() for i in self._fed]
        call, options = Call.of(module, tensors, {}), dict(self._options)
        if not tensors:
            return None
        try:
            run_unchanged(Flat(module, call), tensors, may_change_inputs=False)
        except Error:
            return None
        wishes = tuple(options.pop(name, default) for name, default in _WISHES.items())
        options.setdefault("device", str(tensors[0].device))
        calibration = options.pop("calibration", None)
        return compile_copy(module, call, Inputs(call.names, [tensors], self._dynamic), calibration, options, wishes)


def backend(
    graph: fx.GraphModule, examples: Sequence[Any], options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """`options` are those of `octavo.torch.compile`, less `shapes`."""
    options = dict(options or {})
    is_cut = getattr(getattr(graph, "compile_subgraph_reason", None), "graph_break", False)
    if is_cut and (options.get("calibration") is not None or options.get("cache")):
        raise Error("the module has a graph break, so its data cannot reach each part; use octavo.torch.compile")
    return _Specialising(graph, examples, options)
