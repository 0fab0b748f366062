"""`octavo.torch.compile`."""

import copy
import inspect
import logging
import os
import tempfile
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import fx, nn

from .._build import Profile, as_list, build, corners_of
from .._engine import Engine
from .._native import Error
from . import _export, _feeding
from ._calls import Call, parameter_names
from ._convert import Converter
from ._engines import EngineModule
from ._export import Inputs
from ._feeding import Pending
from ._operator import device_of

_log = logging.getLogger("octavo")
_ACT_IN_TRAINING = (nn.modules.batchnorm._BatchNorm, nn.modules.dropout._DropoutNd)


def private_copy(module: nn.Module) -> nn.Module:
    # deepcopy refuses tensors that were computed from parameters, as weight normalisation leaves them.
    computed = (
        x for each in module.modules() for x in vars(each).values() if isinstance(x, torch.Tensor) and x.grad_fn
    )
    try:
        with torch.no_grad(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return copy.deepcopy(module, {id(x): x.detach().clone() for x in computed})
    except (TypeError, RuntimeError) as error:
        raise Error(f"the module cannot be copied ({error}); remove that attribute while compiling") from error


def _check_mode(module: nn.Module) -> None:
    # An exported graph has its mode built in, and always says that it is training.
    kinds = _ACT_IN_TRAINING if isinstance(module, fx.GraphModule) else nn.Module
    for name, each in module.named_modules():
        if isinstance(each, kinds) and getattr(each, "training", False):
            raise Error(f"{name or 'the module'} is in training mode; call .eval() on the module, before any tracing")


def _call_of(module: nn.Module, inputs: Any, kwargs: Mapping[str, Any] | None) -> Call:
    if isinstance(inputs, Mapping) and kwargs is None and set(inputs) <= set(parameter_names(module)):
        inputs, kwargs = (), inputs
    call = Call.of(module, inputs if isinstance(inputs, (tuple, list)) else [inputs], kwargs or {})
    if not call.tensors:
        raise Error("give example inputs: a tensor, or a tuple of the module's arguments")
    return call.holding([x.detach() for x in call.tensors])


def _inputs_of(call: Call, profiles: list[dict[str, Any]]) -> Inputs:
    """The examples, also cut to each profile's smallest shapes."""
    names, examples = call.names, [call.tensors]
    dynamic: list[set[int]] = [set() for _ in names]
    for profile in profiles:
        if unknown := set(profile) - set(names):
            raise Error(f"shapes names {sorted(unknown)}, but the module's inputs are {names}")
        for axes, name, x in zip(dynamic, names, call.tensors, strict=True):
            if any(len(shape) != x.dim() for shape in profile.get(name, ())):
                raise Error(f"shapes['{name}'] must have {x.dim()} axes, as the example has")
            axes |= {
                axis for shape in profile.get(name, ()) for axis, size in enumerate(shape) if size != x.shape[axis]
            }
        examples.append(
            [
                _export.resized(x, profile[name][0]) if name in profile else x
                for name, x in zip(names, call.tensors, strict=True)
            ]
        )
    shapes = (
        [x.shape, *(each[name][2] for each in profiles if name in each)]
        for name, x in zip(names, call.tensors, strict=True)
    )
    largest: list[Sequence[int]] = [list(map(max, zip(*each, strict=True))) for each in shapes]
    return Inputs(names, examples if any(dynamic) else examples[:1], dynamic, largest)


def _places_of_parts(module: nn.Module) -> Iterator[tuple[nn.Module, str, Pending]]:
    for parent in module.modules():
        yield from ((parent, key, child) for key, child in parent.named_children() if isinstance(child, Pending))


def _build_part(part: Pending, batches: Iterable[Any] | None, options: dict[str, Any]) -> Engine:
    if batches is not None and not isinstance(batches, (str, os.PathLike)):
        on_device = (lambda x: x) if options["device"] != "cpu" else lambda x: x.cpu() if torch.is_tensor(x) else x
        batches = (dict(zip(part.inputs.names, map(on_device, batch), strict=True)) for batch in batches)
    try:
        return build(part.model, calibration=batches, **options)
    except Error as error:
        raise Error(str(error).removeprefix(f"{part.model}: ")) from None


def _patterns_by_part(parts: list[Pending], keep_float: str | Sequence[str]) -> list[list[str]]:
    """A pattern need match in only one of the parts."""
    by_part: list[list[str]] = [[] for _ in parts]
    for pattern in as_list(keep_float):
        errors = []
        for part, patterns in zip(parts, by_part, strict=True):
            try:
                build(part.model, device="cpu", keep_float=pattern)
                patterns.append(pattern)
            except Error as error:
                errors.append(error)
        if errors and len(errors) == len(parts):
            raise errors[0]
    return by_part


def _numbered(path: Any, number: int) -> Any:
    return f"{os.fspath(path)}.{number}" if path and number > 0 else path


def _build_engines(
    module: nn.Module, call: Call, inputs: Inputs, calibration: Any, options: dict[str, Any]
) -> list[dict[str, Any]]:
    """Puts an engine in the place of each pending part, and gives their reports."""
    places = list(_places_of_parts(module))
    parts = [part for _, _, part in places]
    is_whole = len(parts) == 1 and parts[0].inputs is inputs
    is_path = isinstance(calibration, (str, os.PathLike))
    if is_path and not is_whole:
        raise Error("part of the module stays in PyTorch, so it needs batches to calibrate on and not a path")
    batches = calibration if calibration is None or is_path else _feeding.batches_of(calibration, call)
    spool = _feeding.Spool(lambda tensors: call.holding(tensors).on(module), inputs, parts, batches)

    engines, patterns = [], [] if is_whole else _patterns_by_part(parts, options.get("keep_float", ()))
    for number, part in enumerate(parts):
        own = options | {key: _numbered(options.get(key), number) for key in ("cache", "html")}
        if is_whole:
            engines.append(_build_part(part, batches, own))
            continue
        own |= {"shapes": None, "max_samples": None, "keep_float": patterns[number]}
        try:
            reaching = None if batches is None else spool.reaching(part, options.get("max_samples"))
            engines.append(_build_part(part, reaching, own))
        except _feeding.NotReachedError:
            warnings.warn(f"no calibration sample reaches engine {number}, so it stays in FP32", stacklevel=3)
            engines.append(_build_part(part, None, {"device": options["device"], "threads": options.get("threads")}))

    for (parent, key, part), engine in zip(places, engines, strict=True):
        tried = [tuple(x.shape for x in example) for example in (*part.inputs.examples, part.inputs.for_tracing)]
        setattr(parent, key, EngineModule(engine, tried, options.get("threads")))
    return [engine.report for engine in engines]


def _summarise(reports: list[dict[str, Any]], in_pytorch: list[dict[str, str]]) -> dict[str, Any]:
    work = [report.get("multiply_adds", 0) for report in reports]
    in_int8 = sum(each * report["int8_share"] for each, report in zip(work, reports, strict=True))
    by_reason: dict[str, list[str]] = {}
    for part in in_pytorch:
        by_reason.setdefault(part["reason"], []).append(part["name"])
    lines = [f"{len(reports)} engine{'s' * (len(reports) != 1)}" + "; these stay in PyTorch:" * bool(in_pytorch)]
    for reason, names in by_reason.items():
        lines.append(f"  {', '.join(names[:4])}{f' and {len(names) - 4} more' * (len(names) > 4)}: {reason}")
    _log.log(logging.WARNING if in_pytorch else logging.INFO, "\n".join(lines))
    whole = reports[0] if len(reports) == 1 else {}
    return whole | {"int8_share": in_int8 / max(sum(work), 1), "engines": reports, "in_pytorch": in_pytorch}


def compile(
    module: nn.Module | torch.export.ExportedProgram,
    inputs: Any = (),
    precision: str = "fp32",
    *,
    kwargs: Mapping[str, Any] | None = None,
    calibration: Any = None,
    shapes: Profile | Sequence[Profile] | None = None,
    device: str | torch.device | None = None,
    require_full_compilation: bool = False,
    torch_executed_ops: Collection[object] = (),
    torch_executed_modules: Collection[str | type] = (),
    min_block_size: int = 3,
    **options: Any,
) -> nn.Module:
    """Gives a module that is called like `module`, and runs engines for as much of it as can be exported.

    `inputs` and `kwargs` are an example call. `shapes` gives ranges by argument name, and without it the example's
    shapes are fixed. `device` is by default the example's. Other options are those of `octavo.build`. The result's
    `report` says what became an engine, and what stayed in PyTorch and why.
    """
    inspect.signature(build).bind("", **options)
    program = module if isinstance(module, torch.export.ExportedProgram) else None
    if program is not None and isinstance(inputs, tuple) and not inputs and kwargs is None:
        inputs, kwargs = program.example_inputs
    module = program.module() if program is not None else module
    if not isinstance(module, nn.Module):
        raise Error(f"give an nn.Module or an ExportedProgram, not a {type(module).__name__}")
    _check_mode(module)
    module, call = private_copy(module), _call_of(module, inputs, kwargs)
    if device is not None:
        module, call = module.to(device), call.holding([x.to(device) for x in call.tensors])

    given = [shapes] if isinstance(shapes, Mapping) else shapes or []
    profiles = [{name: corners_of(name, each) for name, each in profile.items()} for profile in given]
    flat_inputs = _inputs_of(call, profiles)
    if program is not None and not profiles:
        flat_inputs = Inputs(flat_inputs.names, flat_inputs.examples, _export.open_axes(program))
    options |= {"precision": precision, "shapes": profiles, "device": str(device_of(call.tensors))}
    return compile_copy(
        module,
        call,
        flat_inputs,
        calibration,
        options,
        (torch_executed_ops, torch_executed_modules, min_block_size, require_full_compilation),
    )


def compile_copy(
    module: nn.Module, call: Call, inputs: Inputs, calibration: Any, options: dict[str, Any], wishes: tuple[Any, ...]
) -> nn.Module:
    """`module` is a private copy. `wishes` are the arguments of `Converter`."""
    # The examples must leave no trace in a module that keeps state.
    state = [(each, name, x.clone()) for each in module.modules() for name, x in each.named_buffers(recurse=False)]
    try:
        with torch.no_grad():
            for example in inputs.examples:
                call.holding([x.clone() for x in example]).on(module)
    except (RuntimeError, TypeError) as error:
        shapes = [f"{x.dtype} {list(x.shape)} on {x.device}" for x in example]
        raise Error(f"the module fails on {', '.join(shapes)}; give inputs that it takes: {error}") from error

    with tempfile.TemporaryDirectory(prefix="octavo-") as folder:
        converter = Converter(Path(folder), *wishes)
        compiled = converter.convert(module, call, inputs)
        reports = _build_engines(compiled, call, inputs, calibration, options)
    for owner, name, value in state:
        setattr(owner, name, value)
    described = [
        {"name": name, "dtype": str(x.dtype).removeprefix("torch."), "shape": list(x.shape), "dynamic": sorted(axes)}
        for name, x, axes in zip(inputs.names, inputs.examples[0], inputs.dynamic, strict=True)
    ]
    vars(compiled)["report"] = _summarise(reports, converter.in_pytorch) | {"inputs": described}
    return compiled
