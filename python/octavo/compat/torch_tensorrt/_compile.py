"""Torch-TensorRT's settings, as those of `octavo.torch.compile`."""

import logging
from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import nn
from torch.utils import _pytree as pytree

from ... import Error
from ... import torch as octavo_torch
from ...torch._calls import Call
from ...torch._compile import private_copy
from ...torch._export import Inputs
from .._ported import lacking, method_for, options_from_environment
from . import ptq
from ._specs import Device, DeviceType, EngineCapability, Input, torch_type

_log = logging.getLogger("octavo")
_SHARED = {"require_full_compilation", "torch_executed_ops", "torch_executed_modules", "min_block_size"}
# None of these can change a result.
_WITHOUT_EFFECT = set(
    """assume_dynamic_shape_support allow_shape_tensors cache_built_engines debug disable_tf32 dla_global_dram_size
    dla_local_dram_size dla_sram_size enable_experimental_decompositions engine_cache_dir engine_cache_size
    hardware_compatible l2_limit_for_tiling lazy_engine_init max_aux_streams max_batch_size num_avg_timing_iters
    num_min_timing_iters offload_module_to_cpu optimization_level pass_through_build_failures reuse_cached_engines
    sparse_weights strict_types tiling_optimization_level timing_cache_path truncate_double truncate_long_and_double
    use_explicit_typing use_fast_partitioner use_fp32_acc use_python_runtime version_compatible workspace_size
    """.split()  # noqa: SIM905
)
# These are accepted only as they are by default.
_DEFAULTS = {
    **dict.fromkeys(["refit", "make_refittable", "dryrun", "strip_engine_weights", "enable_weight_streaming"], False),
    **dict.fromkeys(["capability", "engine_capability"], EngineCapability.STANDARD),
    "immutable_weights": True,
}


def options_for(
    enabled_precisions: Collection[Any] = (), calibrator: Any = None, device: Any = None, **settings: Any
) -> dict[str, Any]:
    for name, value in settings.items():
        if name not in _SHARED | _WITHOUT_EFFECT and (name not in _DEFAULTS or value != _DEFAULTS[name]):
            raise lacking(f"the setting {name}={value!r}", "leave it out")
    if device is not None and (device := Device.of(device)).device_type == DeviceType.DLA:
        if not device.allow_gpu_fallback:
            raise lacking("DLA", "set allow_gpu_fallback=True to run on the GPU")
        _log.warning("octavo does not use DLA, so every layer falls back to the GPU")

    is_many = isinstance(enabled_precisions, Collection)
    types = set(map(torch_type, enabled_precisions if is_many else [enabled_precisions]))
    options = options_from_environment() | {name: settings[name] for name in _SHARED if settings.get(name) is not None}
    options["precision"] = "int8" if torch.int8 in types else "fp16" if torch.float16 in types else "fp32"
    if calibrator is None or options["precision"] != "int8":
        if calibrator is not None:
            _log.warning("the calibrator is not used, since torch.int8 is not in enabled_precisions")
        return options
    if isinstance(calibrator, ptq.CacheCalibrator):
        return options | {"cache": calibrator.cache_file, "cache_use": "require"}
    if not isinstance(calibrator, ptq.DataLoaderCalibrator):
        raise Error(f"the calibrator is a {type(calibrator).__name__}; use ptq.DataLoaderCalibrator or CacheCalibrator")
    method, news = method_for(calibrator.algo_type.name)
    _log.info(news)
    use = "reuse" if calibrator.use_cache else "replace"
    return options | {
        "calibration": calibrator.dataloader,
        "cache": calibrator.cache_file,
        "cache_use": use,
        "method": method,
    }


def _place_for(module: nn.Module, leaves: list[Any], device: Any) -> torch.device:
    """Where the script put its module or its inputs."""
    tensors = [*module.parameters(), *module.buffers(), *(x for x in leaves if isinstance(x, torch.Tensor))]
    on_gpu = next((x.device for x in tensors if x.is_cuda), None)
    if on_gpu is None and (tensors or not torch.cuda.is_available()):
        return torch.device("cpu")
    return torch.device("cuda", Device.of(device).gpu_id) if device is not None else on_gpu or torch.device("cuda")


def examples_for(specs: Any, place: torch.device, floats: torch.dtype = torch.float32) -> Any:
    def example(spec: Input) -> torch.Tensor:
        tensor = spec.example_tensor() if spec.torch_tensor is None else spec.torch_tensor
        return tensor.to(place, spec.dtype or floats)

    return pytree.tree_map_only(Input, example, pytree.tree_map_only(torch.Tensor, lambda x: x.to(place), specs))


def compile_module(module: Any, inputs: Any, kwarg_inputs: Mapping[str, Any] | None, **settings: Any) -> nn.Module:
    options = options_for(**settings)
    if isinstance(module, torch.export.ExportedProgram):
        if not inputs and not kwarg_inputs:
            return octavo_torch.compile(module, **options)
        original, module = module, module.module()
    else:
        original = module
    if not isinstance(module, nn.Module):
        raise Error(f"give an nn.Module or an ExportedProgram, not a {type(module).__name__}")
    specs = Call.of(
        module, inputs if isinstance(inputs, (tuple, list)) else [] if inputs is None else [inputs], kwarg_inputs or {}
    )
    leaves = [x for x in pytree.tree_leaves(specs.arguments) if isinstance(x, (Input, torch.Tensor))]
    weights = next((x.dtype for x in module.parameters() if x.is_floating_point()), torch.float32)
    place = _place_for(module, leaves, settings.get("device"))
    call = Call(examples_for(specs.arguments, place, weights), specs.positional)
    # TensorRT lets half inputs meet float weights.
    if {x.dtype for x in call.tensors if x.is_floating_point()} == {torch.float16} != {weights}:
        original = private_copy(module).half()

    ranges = zip(call.names, leaves, strict=True)
    shapes = {name: tuple(x.shape.values()) for name, x in ranges if isinstance(x.shape, dict)}
    if options.get("cache_use") == "require" and all(torch.is_tensor(x) or x.torch_tensor is not None for x in leaves):
        options["calibration"] = [call.arguments]
    args, kwargs = call.on(lambda *args, **kwargs: (args, kwargs))
    return octavo_torch.compile(original, args, kwargs=kwargs, shapes=shapes or None, device=place, **options)


def _place_of(compiled: nn.Module) -> torch.device:
    return next((x.device for x in compiled.buffers()), torch.device("cpu"))


def as_script(module: nn.Module, inputs: Any) -> torch.jit.ScriptModule:
    """Some operators that stay in PyTorch cannot be scripted. Their graph has no control flow, so it may be traced."""
    if isinstance(module, torch.fx.GraphModule) and vars(module).get("report", {}).get("in_pytorch"):
        try:
            return torch.jit.script(module)
        except Exception:
            if inputs is None:
                raise
        return torch.jit.trace(module, tuple(examples_for(inputs, _place_of(module))), strict=False)
    return torch.jit.script(module)


def as_program(module: nn.Module, inputs: Any, kwarg_inputs: Any) -> torch.export.ExportedProgram:
    """Axes that the engines leave open stay open."""
    place = _place_of(module)
    described = vars(module).get("report", {}).get("inputs")
    if described is None:
        raise Error("this module did not come from compile; export it with torch.export")
    if inputs is None and not kwarg_inputs:
        inputs = [torch.zeros(each["shape"], dtype=getattr(torch, each["dtype"])) for each in described]
    call = Call.of(module, examples_for(inputs or [], place), examples_for(kwarg_inputs or {}, place))
    flat = Inputs(call.names, [call.tensors], [set(each["dynamic"]) for each in described])
    call, shapes = call.holding(flat.for_tracing), torch.export.ShapesCollection()
    for tensor, axes in zip(call.tensors, flat.dynamic, strict=True):
        shapes[tensor] = dict.fromkeys(axes, torch.export.Dim.AUTO)
    args, kwargs = call.on(lambda *args, **kwargs: (args, kwargs))
    return torch.export.export(module, args, kwargs, dynamic_shapes=shapes, strict=False)


def engine_bytes(module: nn.Module) -> bytes:
    engines = [each for each in module.modules() if isinstance(each, octavo_torch.EngineModule)]
    return bytes(engines[0].engine.numpy())
