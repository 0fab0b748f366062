"""TensorRT's builder, over `octavo.build`."""

import itertools
import struct
import tempfile
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ... import Engine, Error, build
from .._ported import lacking, method_for, options_from_environment
from . import _calibrators
from ._network import INetworkDefinition
from ._runtime import ICudaEngine
from ._types import (
    BuilderFlag,
    CalibrationAlgoType,
    Closed,
    DataType,
    DeviceType,
    Dims,
    IHostMemory,
    ILogger,
    NetworkDefinitionCreationFlag,
    ProfilingVerbosity,
    Severity,
    nptype,
)

_LACKING_FLAGS = {
    **dict.fromkeys(["REFIT", "REFIT_IDENTICAL", "STRIP_PLAN"], "build again with the new weights"),
    **dict.fromkeys(["FP8", "INT4", "BF16"], "use INT8 or FP16"),
    **dict.fromkeys(["SAFETY_SCOPE", "WEIGHT_STREAMING"], "leave it unset"),
}


class IOptimizationProfile(Closed):
    def __init__(self) -> None:
        self._shapes: dict[str, list[Dims]] = {}

    def set_shape(self, input: str, min: Iterable[int], opt: Iterable[int], max: Iterable[int]) -> None:
        self._shapes[input] = [Dims(shape) for shape in (min, opt, max)]

    def get_shape(self, input: str) -> list[Dims]:
        return self._shapes.get(input, [])

    def set_shape_input(self, input: str, min: Any, opt: Any, max: Any) -> None:
        """Inputs that hold sizes may take any value."""


class ITimingCache(Closed):
    """Builds time nothing, so it hands back what it was given."""

    def __init__(self, data: bytes) -> None:
        self._data = IHostMemory(data)

    def serialize(self) -> IHostMemory:
        return self._data

    def combine(self, other: "ITimingCache", ignore_mismatch: bool) -> bool:
        return True


class IBuilderConfig(Closed):
    flags = 0
    int8_calibrator: _calibrators.IInt8Calibrator | None = None
    default_device_type = DeviceType.GPU
    # None of these can change a result.
    max_workspace_size, builder_optimization_level, avg_timing_iterations, min_timing_iterations = 0, 3, 1, 1
    DLA_core, max_aux_streams, hardware_compatibility_level, profile_stream, progress_monitor = -1, 0, 0, 0, None
    profiling_verbosity = ProfilingVerbosity.LAYER_NAMES_ONLY

    def __init__(self) -> None:
        self._profiles: list[IOptimizationProfile] = []
        self._calibration_profile: IOptimizationProfile | None = None
        self._pools: dict[int, int] = {}
        self._tactic_sources, self._timing_cache = 0, ITimingCache(b"")

    def set_flag(self, flag: Any) -> None:
        self.flags |= 1 << flag

    def clear_flag(self, flag: Any) -> None:
        self.flags &= ~(1 << flag)

    def get_flag(self, flag: Any) -> bool:
        return bool(self.flags >> flag & 1)

    def set_memory_pool_limit(self, pool: Any, pool_size: int) -> None:
        self._pools[pool] = pool_size

    def get_memory_pool_limit(self, pool: Any) -> int:
        return self._pools.get(pool, 0)

    def add_optimization_profile(self, profile: IOptimizationProfile) -> int:
        self._profiles.append(profile)
        return len(self._profiles) - 1

    num_optimization_profiles = property(lambda self: len(self._profiles))

    def set_calibration_profile(self, profile: IOptimizationProfile) -> bool:
        self._calibration_profile = profile
        return True

    def get_calibration_profile(self) -> IOptimizationProfile | None:
        return self._calibration_profile

    def set_quantization_flag(self, flag: Any) -> None:
        """Calibration always sees the model before fusion."""

    def set_tactic_sources(self, sources: int) -> bool:
        self._tactic_sources = sources
        return True

    def get_tactic_sources(self) -> int:
        return self._tactic_sources

    def create_timing_cache(self, serialized_timing_cache: bytes) -> ITimingCache:
        return ITimingCache(serialized_timing_cache)

    def set_timing_cache(self, cache: ITimingCache, ignore_mismatch: bool) -> bool:
        self._timing_cache = cache
        return True

    def get_timing_cache(self) -> ITimingCache:
        return self._timing_cache


class _Build:
    def __init__(self, network: INetworkDefinition, config: IBuilderConfig, logger: ILogger, folder: Path) -> None:
        self._network, self._config, self._logger = network, config, logger
        self._model, self._cache = folder / "model.onnx", folder / "calibration.cache"

    def run(self) -> Engine:
        config, network = self._config, self._network
        for name, advice in _LACKING_FLAGS.items():
            if config.get_flag(BuilderFlag[name]):
                raise lacking(f"BuilderFlag.{name}", advice)
        if config.default_device_type == DeviceType.DLA:
            if not config.get_flag(BuilderFlag.GPU_FALLBACK):
                raise lacking("DLA", "set BuilderFlag.GPU_FALLBACK to run on the GPU")
            self._logger.log(Severity.WARNING, "octavo does not use DLA, so every layer falls back to the GPU")
        network._save(self._model)

        is_half = network._is_strongly_typed and any(x.dtype == DataType.HALF for x in network._inputs)
        precision = "fp16" if config.get_flag(BuilderFlag.FP16) or is_half else "fp32"
        precision = "int8" if config.get_flag(BuilderFlag.INT8) else precision
        options = options_from_environment() | {"shapes": [profile._shapes for profile in config._profiles]}
        options["keep_float"] += network._layers_above(DataType.INT8 if precision == "int8" else DataType.HALF)
        is_quantized = any(_is_quantized(layer._node.op_type) for layer in network._layers)
        if precision != "int8" or is_quantized:
            return self._build(precision, **options | ({"keep_float": []} if is_quantized else {}))
        if config.int8_calibrator is not None:
            return self._calibrated(config.int8_calibrator, options)
        if not (scales := network._scales()):
            raise Error("INT8 needs config.int8_calibrator, dynamic ranges, or a model with Q/DQ nodes")
        lines = (f"{name}: {struct.pack('>f', scale).hex()}\n" for name, scale in scales.items())
        self._cache.write_text("TRT-dynamic-ranges\n" + "".join(lines))
        return self._build("int8", cache=self._cache, **options)

    def _build(self, precision: str, **options: Any) -> Engine:
        def log(severity: Any, line: str) -> None:
            self._logger.log(severity, self.in_users_terms(line))

        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=__name__)
            engine = build(self._model, precision, log=lambda line: log(Severity.INFO, line), **options)
        report = engine.report
        for warning in report["warnings"]:
            log(Severity.WARNING, warning)
        if report.get("unchecked"):
            log(Severity.WARNING, "the scales are unchecked, since there is no data to try them on")
        for layer in report["layers"]:
            if "reason" in layer:
                log(Severity.INFO, f"{layer['name']} stays in float: {layer['reason']}")
        log(Severity.INFO, f"built in {report['precision']}, with {report['int8_share']:.1%} of multiply-adds in INT8")
        return engine

    def in_users_terms(self, text: str) -> str:
        for path, name in (
            (f"the cache {self._cache}", "the cache"),
            (self._cache, "from read_calibration_cache"),
            (self._model, "the network"),
        ):
            text = text.replace(str(path), name)
        return text

    def _batches(self, calibrator: _calibrators.IInt8Calibrator) -> Iterator[dict[str, Any]]:
        profile = self._config._calibration_profile or next(iter(self._config._profiles), IOptimizationProfile())
        inputs = {}
        for tensor in self._network._inputs:
            shape = profile.get_shape(tensor.name)[1] if profile.get_shape(tensor.name) else tensor.shape
            inputs[tensor.name] = np.dtype(nptype(tensor.dtype)).name, None if -1 in shape else shape
        return _calibrators.batches(calibrator, inputs)

    def _calibrated(self, calibrator: _calibrators.IInt8Calibrator, options: dict[str, Any]) -> Engine:
        if self._network._scales():
            self._logger.log(Severity.WARNING, "dynamic ranges are not used, since there is a calibrator")
        method, news = method_for(CalibrationAlgoType(calibrator.get_algorithm()).name)
        self._logger.log(Severity.INFO, news)
        old = calibrator.read_calibration_cache() or b""
        old = old.encode() if isinstance(old, str) else bytes(old)
        if old:
            self._cache.write_bytes(old)
        batches: Any = self._batches(calibrator)
        if _calibrators.is_tensorrts(self._cache):
            first = list(itertools.islice(batches, 1))
            batches, method = (itertools.chain(first, batches), method) if first else (None, None)
        use = "reuse" if old else "replace"
        try:
            return self._build("int8", calibration=batches, cache=self._cache, cache_use=use, method=method, **options)
        finally:
            # A finished calibration outlives a build that fails after it.
            if self._cache.exists() and (new := self._cache.read_bytes()) != old:
                for name in _calibrators.write_cache(calibrator, new):
                    self._logger.log(Severity.WARNING, f"TensorRT's cache was saved as {name}")


def _is_quantized(op: str) -> bool:
    return op in ("QuantizeLinear", "DequantizeLinear") or op.startswith("QLinear") or op.endswith("Integer")


class Builder(Closed):
    platform_has_fast_fp16 = platform_has_fast_int8 = platform_has_tf32 = True
    num_DLA_cores, max_batch_size, max_threads = 0, 1, 1
    # Before version 8 the builder held the settings of `build_cuda_engine`.
    fp16_mode, int8_mode, int8_calibrator, strict_type_constraints, max_workspace_size = False, False, None, False, 0

    def __init__(self, logger: ILogger) -> None:
        self._logger = logger

    logger = property(lambda self: self._logger)

    def create_network(self, flags: int = 0) -> INetworkDefinition:
        return INetworkDefinition(bool(flags >> NetworkDefinitionCreationFlag.STRONGLY_TYPED & 1))

    def create_builder_config(self) -> IBuilderConfig:
        return IBuilderConfig()

    def create_optimization_profile(self) -> IOptimizationProfile:
        return IOptimizationProfile()

    def _built(self, network: INetworkDefinition, config: IBuilderConfig) -> Engine:
        with tempfile.TemporaryDirectory(prefix="octavo-") as folder:
            work = _Build(network, config, self._logger, Path(folder))
            try:
                return work.run()
            except Exception as error:
                if isinstance(error, Error):
                    error.args = (work.in_users_terms(str(error)),)
                self._logger.log(Severity.ERROR, f"the build failed: {str(error) or type(error).__name__}")
                raise

    def build_serialized_network(self, network: INetworkDefinition, config: IBuilderConfig) -> IHostMemory:
        return IHostMemory(self._built(network, config).serialize())

    def build_engine(self, network: INetworkDefinition, config: IBuilderConfig) -> ICudaEngine:
        return ICudaEngine(self._built(network, config), self._logger)

    build_engine_with_config = build_engine

    def build_cuda_engine(self, network: INetworkDefinition) -> ICudaEngine:
        config = IBuilderConfig()
        config.flags = self.fp16_mode << BuilderFlag.FP16 | self.int8_mode << BuilderFlag.INT8
        config.int8_calibrator = self.int8_calibrator
        return self.build_engine(network, config)
