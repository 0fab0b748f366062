"""Between a module's own way of being called, and flat lists of tensors."""

import functools
import inspect
import operator
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from types import GenericAlias
from typing import Any

import torch
from torch import fx, nn
from torch.utils import _pytree as pytree

from .. import _batches
from .._native import Error

SCALARS = (bool, int, float, str)


def tensors_in(value: Any) -> list[torch.Tensor]:
    return [leaf for leaf in pytree.tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def with_tensors(example: Any, tensors: Sequence[Any]) -> Any:
    remaining = iter(tensors)
    return pytree.tree_map_only(torch.Tensor, lambda _: next(remaining), example)


def children_of(value: Any) -> list[tuple[Any, Any]] | None:
    """Keys and values, for a tuple, list or dict of any class."""
    if isinstance(value, Mapping):
        return list(value.items())
    return list(enumerate(value)) if isinstance(value, (tuple, list)) else None


def parameter_names(module: nn.Module) -> list[str]:
    if isinstance(module, torch.jit.ScriptModule):
        return [argument.name.replace(".", "_") for argument in module.forward.schema.arguments[1:]]
    parameters = inspect.signature(module.forward).parameters.values()
    return [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]


@dataclass(frozen=True)
class Call:
    """The arguments of one call, by name. The first `positional` are passed by position."""

    arguments: dict[str, Any]
    positional: int

    @staticmethod
    def of(module: nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]) -> "Call":
        names = parameter_names(module)
        arguments = {names[i] if i < len(names) else f"input_{i}": value for i, value in enumerate(args)}
        in_order = sorted(kwargs, key=lambda name: names.index(name) if name in names else len(names))
        return Call(arguments | {name: kwargs[name] for name in in_order}, len(args))

    @property
    def tensors(self) -> list[torch.Tensor]:
        return tensors_in(self.arguments)

    @property
    def names(self) -> list[str]:
        """Of the tensors, such as "x" or "features.low.0"."""
        leaves = pytree.tree_leaves_with_path(self.arguments)
        steps = ([astuple(key)[0] for key in path] for path, x in leaves if isinstance(x, torch.Tensor))
        return [".".join(map(str, each)) for each in steps]

    def holding(self, tensors: Sequence[Any]) -> "Call":
        return Call(with_tensors(self.arguments, tensors), self.positional)

    def on(self, module: Any) -> Any:
        items = list(self.arguments.items())
        return module(*(value for _, value in items[: self.positional]), **dict(items[self.positional :]))

    def tensors_of_batch(self, batch: Any) -> list[Any]:
        """Finds the inputs in what a loader yields: a lone one, a dict by name, or a sequence; labels are dropped."""
        fed = [name for name, value in self.arguments.items() if tensors_in(value)]
        first = batch[0] if isinstance(batch, (tuple, list)) and batch else batch
        if isinstance(first, Mapping) and all(name in first for name in fed):
            given = [first[name] for name in fed]
        elif self.names == fed:
            by_name = _batches.by_name(fed, _batches.without_labels(fed, batch))
            given = [torch.stack(x) if isinstance(x, list) else x for name, x in by_name.items() if name in fed]
        else:
            whole = len(fed) == 1 and len(pytree.tree_leaves(batch)) == len(self.tensors)
            given = [batch] if whole or isinstance(batch, Mapping) else list(batch[: len(fed)])
        try:
            picked = [_picked(self.arguments[name], value) for name, value in zip(fed, given, strict=True)]
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise Error(
                f"a calibration batch does not hold the inputs {self.names}; yield them as the module takes them"
            ) from error
        return [leaf for each in picked for leaf in each]


def _picked(example: Any, given: Any) -> list[Any]:
    children = children_of(example)
    if children is None:
        if not isinstance(example, torch.Tensor):
            return []
        # A loader stacks items that may already be batches.
        is_stacked_twice = example.dim() > 1 and getattr(given, "ndim", 0) == example.dim() + 1
        return [given.reshape(-1, *given.shape[2:]) if is_stacked_twice else given]
    return [leaf for key, child in children if tensors_in(child) for leaf in _picked(child, given[key])]


class Flat(nn.Module):
    """Takes and returns only tensors. The other arguments are those of the example call."""

    def __init__(self, module: nn.Module, call: Call) -> None:
        super().__init__()
        self.module, self.call, self.training = module, call, False

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(tensors_in(self.call.holding(tensors).on(self.module)))


class Expect(nn.Module):
    """Refuses an argument that differs from the example in what was compiled in: a constant, or a length."""

    def __init__(self, name: str, example: Any) -> None:
        super().__init__()
        self.name, self.expected, self.training = name, self._described(example), False

    @staticmethod
    @torch.jit.unused
    def _described(value: Any) -> str:
        return f"{len(value)} items" if isinstance(value, (tuple, list, Mapping)) else repr(value)[:80]

    def forward(self, value: Any) -> None:
        if not torch.jit.is_scripting():
            self._check(value)

    @torch.jit.unused
    def _check(self, value: Any) -> None:
        if (found := self._described(value)) != self.expected:
            raise Error(f"'{self.name}' was compiled as {self.expected}, but is now {found}; compile the module again")


class Restore(nn.Module):
    """Gives outputs their own classes back, such as Hugging Face's. A script keeps plain tuples and dicts."""

    def __init__(self, example: Any) -> None:
        super().__init__()
        self.spec, self.training = pytree.tree_structure(example), False
        self.plain = pytree.tree_map_only(torch.Tensor, lambda _: torch.empty(0), _plain(example))

    def forward(self, plain: Any) -> Any:
        return pytree.tree_unflatten(pytree.tree_leaves(plain), self.spec)

    def __prepare_scriptable__(self) -> nn.Module:
        graph = fx.Graph()
        graph.output(graph.placeholder("plain", _annotation(self.plain)))
        return fx.GraphModule({}, graph)


def _plain(value: Any) -> Any:
    children = children_of(value)
    if children is None:
        return value
    if isinstance(value, Mapping):
        return {key: _plain(child) for key, child in children}
    return (list if isinstance(value, list) else tuple)(_plain(child) for _, child in children)


def _annotation(value: Any) -> Any:
    """TorchScript's type for the value; Any where it has none."""
    children = children_of(value)
    if children is None:
        return torch.Tensor if isinstance(value, torch.Tensor) else type(value) if type(value) in SCALARS else Any
    types = [_annotation(child) for _, child in children]
    if isinstance(value, tuple):
        return GenericAlias(tuple, tuple(types)) if types else Any
    if len(set(types)) != 1:
        return Any
    if isinstance(value, list):
        return GenericAlias(list, types[0])
    return GenericAlias(dict, (_annotation(children[0][0]), types[0]))


def check_is_plain(value: Any, role: str, constants: tuple[type, ...]) -> None:
    for leaf in pytree.tree_leaves(_plain(value)):
        if leaf is not None and not isinstance(leaf, (torch.Tensor, *constants)):
            raise Error(f"its {role} hold a {type(leaf).__name__}, which is no tensor, tuple, list or dict")
    if not tensors_in(value):
        raise Error(f"its {role} hold no tensor")


def with_signature(body: fx.GraphModule, call: Call, result: Any) -> fx.GraphModule:
    """Wraps a graph of flat tensors so that it is called as the module was, and returns what that did."""
    graph, inputs = fx.Graph(), []

    def through(module: nn.Module, value: Any) -> fx.Node:
        name = f"{type(module).__name__.lower()}_{len(graph.nodes)}"
        body.add_module(name, module)
        return graph.call_module(name, (value,))

    def take_apart(node: fx.Node, example: Any, name: str) -> None:
        if isinstance(example, torch.Tensor):
            inputs.append(node)
        elif isinstance(example, SCALARS):
            message = f"'{name}' was compiled as {example!r}; compile the module again to change it"
            graph.call_function(torch._assert, (graph.call_function(operator.eq, (node, example)), message))
        else:
            through(Expect(name, example), node)
        for key, child in children_of(example) or []:
            take_apart(graph.call_function(operator.getitem, (node, key)), child, f"{name}.{key}")

    # Constants at the end may be left out.
    required = max(
        i for i, value in enumerate(call.arguments.values()) if value is not None and not isinstance(value, SCALARS)
    )
    placeholder = functools.partial(graph.create_node, "placeholder")
    nodes = [
        placeholder(name, (value,) if i > required else (), type_expr=_annotation(value))
        for i, (name, value) in enumerate(call.arguments.items())
    ]
    for node, (name, value) in zip(nodes, call.arguments.items(), strict=True):
        take_apart(node, value, name)
    given = dict(zip(body.graph.find_nodes(op="placeholder"), inputs, strict=True))
    outputs: Any = with_tensors(_plain(result), graph.graph_copy(body.graph, given))
    if pytree.tree_structure(result) != pytree.tree_structure(_plain(result)):
        outputs = through(Restore(result), outputs)
    graph.output(outputs)
    return fx.GraphModule(body, graph, "Compiled").eval()
