"""TensorRT's runtime: engines, and contexts that run them on bare addresses."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ... import Engine, Error, TensorInfo, _native, deserialize
from . import _cuda
from ._types import (
    Closed,
    Dims,
    IHostMemory,
    ILogger,
    Severity,
    TensorFormat,
    TensorIOMode,
    TensorLocation,
    data_type,
    nptype,
    volume,
)


class Runtime(Closed):
    DLA_core, num_DLA_cores, max_threads, engine_host_code_allowed = -1, 0, 1, False

    def __init__(self, logger: ILogger) -> None:
        self._logger = logger

    def deserialize_cuda_engine(self, serialized_engine: Any) -> "ICudaEngine":
        try:
            return ICudaEngine(deserialize(bytes(serialized_engine)), self._logger)
        except Error as error:
            self._logger.log(Severity.ERROR, str(error))
            raise


class EngineInspector(Closed):
    execution_context = None

    def __init__(self, engine: Engine) -> None:
        self._report = engine.report

    def get_engine_information(self, format: Any) -> str:
        return json.dumps({"Layers": self._report["layers"]})

    def get_layer_information(self, layer_index: int, format: Any) -> str:
        return json.dumps(self._report["layers"][layer_index])


class ICudaEngine(Closed):
    """A binding is a name or a number: first the inputs and then the outputs, once for each profile."""

    name, max_batch_size, has_implicit_batch_dimension, refittable = "engine", 1, False, False

    def __init__(self, engine: Engine, logger: ILogger) -> None:
        self._engine, self._logger = engine, logger
        self._by_cuda_context = {_cuda.current_context(): engine}
        self._infos = {info.name: info for info in (*engine.inputs, *engine.outputs)}
        self._names = list(self._infos)
        self._profiles = engine.profiles

    def _in(self, cuda_context: int) -> Engine:
        """Kernels and weights belong to one CUDA context."""
        if cuda_context and cuda_context not in self._by_cuda_context:
            with _cuda.entered(cuda_context):
                self._by_cuda_context[cuda_context] = deserialize(self._engine.serialize())
        return self._by_cuda_context.get(cuda_context, self._engine)

    def _info(self, binding: int | str) -> TensorInfo:
        if isinstance(binding, str) and binding not in self._infos:
            raise Error(f"the engine has no tensor '{binding}'; it has {self._names}")
        return self._infos[binding if isinstance(binding, str) else self[binding]]

    num_io_tensors = property(lambda self: len(self._names))
    num_optimization_profiles = property(lambda self: max(len(self._profiles), 1))
    num_bindings = property(lambda self: self.num_io_tensors * self.num_optimization_profiles)
    num_layers = property(lambda self: len(self._engine.report["layers"]))

    def __len__(self) -> int:
        return len(self._names)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __getitem__(self, binding: Any) -> Any:
        if isinstance(binding, str):
            return self.get_binding_index(binding)
        return (self._names * self.num_optimization_profiles)[binding]

    def get_tensor_name(self, index: int) -> str:
        return self._info(index).name

    def get_binding_index(self, name: str) -> int:
        return self._names.index(name) if name in self._infos else -1

    def binding_is_input(self, binding: int | str) -> bool:
        return self._info(binding) in self._engine.inputs

    def get_tensor_mode(self, name: str) -> Any:
        if name not in self._infos:
            return TensorIOMode.NONE
        return TensorIOMode.INPUT if self.binding_is_input(name) else TensorIOMode.OUTPUT

    def get_tensor_dtype(self, name: int | str) -> Any:
        return data_type(self._info(name).dtype)

    def get_tensor_shape(self, name: int | str) -> Dims:
        """An output's size counts as dynamic only if it differs between the profiles' shapes."""
        info, inputs = self._info(name), self._engine.inputs
        if info in inputs or (info.shape is not None and None not in info.shape):
            return Dims(info.shape or ())
        context = _native.AddressContext(self._engine._native)
        corners: list[Any] = [
            [profile[each.name][n] for each in inputs] for profile in self._profiles for n in range(3)
        ]
        declared = [Dims(each.shape or ()) for each in inputs]
        results = [context.output_shapes(shapes) for shapes in corners or [declared]]
        shapes = [result[self._engine.outputs.index(info)] for result in results if result is not None]
        if len(shapes) < len(results):
            return Dims(info.shape or ())
        return Dims(sizes[0] if len(set(sizes)) == 1 else -1 for sizes in zip(*shapes, strict=True))

    get_binding_name, get_binding_dtype, get_binding_shape = get_tensor_name, get_tensor_dtype, get_tensor_shape

    def get_tensor_profile_shape(self, name: int | str, profile_index: int) -> list[Dims]:
        info = self._info(name)
        profile = self._profiles[profile_index] if self._profiles else {}
        return [Dims(shape) for shape in profile.get(info.name, [self.get_tensor_shape(info.name)] * 3)]

    def get_profile_shape(self, profile_index: int, binding: int | str) -> list[Dims]:
        return self.get_tensor_profile_shape(binding, profile_index)

    def get_tensor_location(self, name: int | str) -> Any:
        return TensorLocation.DEVICE

    def get_tensor_format(self, name: int | str, profile_index: int = 0) -> Any:
        return TensorFormat.LINEAR

    def is_shape_inference_io(self, name: int | str) -> bool:
        return False

    def is_execution_binding(self, binding: int) -> bool:
        return True

    get_location, get_binding_format, is_shape_binding = get_tensor_location, get_tensor_format, is_shape_inference_io

    def serialize(self) -> IHostMemory:
        return IHostMemory(self._engine.serialize())

    def create_execution_context(self, strategy: Any = None) -> "IExecutionContext":
        return IExecutionContext(self)

    def create_engine_inspector(self) -> EngineInspector:
        return EngineInspector(self._engine)


class IOutputAllocator:
    """For outputs whose size depends on data."""

    def reallocate_output(self, tensor_name: str, memory: int, size: int, alignment: int) -> int:
        raise NotImplementedError

    def reallocate_output_async(self, tensor_name: str, memory: int, size: int, alignment: int, stream: int) -> int:
        return self.reallocate_output(tensor_name, memory, size, alignment)

    def notify_shape(self, tensor_name: str, shape: Dims) -> None:
        pass


class IExecutionContext(Closed):
    name, active_optimization_profile, debug_sync, all_shape_inputs_specified = "context", 0, False, True

    def __init__(self, engine: ICudaEngine) -> None:
        self._engine, self._inputs, self._outputs = engine, engine._engine.inputs, engine._engine.outputs
        self._shapes = {info.name: Dims(info.shape or ()) for info in self._inputs}
        self._addresses: dict[str, int] = {}
        self._allocators: dict[str, IOutputAllocator] = {}
        self._native_contexts: dict[Engine, _native.AddressContext] = {}
        self._output_shapes: list[list[int]] | None = None
        self._is_on_gpu = engine._engine.device != "cpu"
        self._update_output_shapes()

    engine = property(lambda self: self._engine)
    all_binding_shapes_specified = property(lambda self: not self.infer_shapes())

    def _native_in(self, cuda_context: int) -> _native.AddressContext:
        engine = self._engine._in(cuda_context)
        if engine not in self._native_contexts:
            self._native_contexts[engine] = _native.AddressContext(engine._native)
        return self._native_contexts[engine]

    def _update_output_shapes(self) -> None:
        self._output_shapes = (
            None if self.infer_shapes() else self._native_in(0).output_shapes(list(self._shapes.values()))
        )

    def infer_shapes(self) -> list[str]:
        return [name for name, shape in self._shapes.items() if -1 in shape]

    def set_input_shape(self, name: int | str, shape: Iterable[int]) -> bool:
        info, shape = self._engine._info(name), Dims(shape)
        if info not in self._inputs:
            raise Error(f"'{info.name}' is an output, so its shape cannot be set")
        declared = Dims(info.shape or [-1] * len(shape))
        ranges: list[Any] = [profile[info.name][::2] for profile in self._engine._profiles]
        ranges = ranges or [
            ([max(size, 0) for size in declared], [size if size >= 0 else 1 << 62 for size in declared])
        ]
        if not any(
            len(low) == len(shape) and all(a <= n <= b for a, n, b in zip(low, shape, high, strict=True))
            for low, high in ranges
        ):
            allowed = (
                " or ".join(f"{list(low)} to {list(high)}" for low, high in ranges)
                if self._engine._profiles
                else list(declared)
            )
            raise Error(f"input '{info.name}' cannot have the shape {list(shape)}; the engine takes {allowed}")
        if shape != self._shapes[info.name]:
            self._shapes[info.name] = shape
            self._update_output_shapes()
        return True

    def get_tensor_shape(self, name: int | str) -> Dims:
        info = self._engine._info(name)
        if info in self._inputs:
            return self._shapes[info.name]
        if self._output_shapes is None:
            return self._engine.get_tensor_shape(name)
        return Dims(self._output_shapes[self._outputs.index(info)])

    set_binding_shape, get_binding_shape = set_input_shape, get_tensor_shape

    def set_optimization_profile_async(self, profile_index: int, stream_handle: int) -> bool:
        self.active_optimization_profile = range(self._engine.num_optimization_profiles)[profile_index]
        return True

    def set_tensor_address(self, name: str, memory: int) -> bool:
        self._addresses[self._engine._info(name).name] = int(memory)
        return True

    def get_tensor_address(self, name: str) -> int:
        return self._addresses.get(name, 0)

    def set_output_allocator(self, name: str, output_allocator: IOutputAllocator) -> bool:
        self._allocators[self._engine._info(name).name] = output_allocator
        return True

    def _sized_by_data(self, native: _native.AddressContext, inputs: Sequence[int], stream: int) -> list[list[int]]:
        """Runs once to learn the sizes, so that no output is written past its end."""
        declared = [Dims(info.shape or [-1]) for info in self._outputs]
        open_ended = [info.name for info, shape in zip(self._outputs, declared, strict=True) if -1 in shape]
        if not open_ended:
            return [list(shape) for shape in declared]
        if unsized := [name for name in open_ended if name not in self._allocators]:
            raise Error(
                f"the sizes of {unsized} depend on data; give each an IOutputAllocator with set_output_allocator"
            )
        native.synchronize(stream)
        return native.shapes_after_running(inputs, list(self._shapes.values()))

    def _run(self, stream: int) -> _native.AddressContext:
        if unset := self.infer_shapes():
            raise Error(f"{unset} have dynamic shapes; call set_input_shape first")
        infos = (*self._inputs, *self._outputs)
        if unset := [
            each.name for each in infos if each.name not in self._addresses and each.name not in self._allocators
        ]:
            raise Error(f"{unset} have no address; call set_tensor_address first")
        inputs = [self._addresses[info.name] for info in self._inputs]
        native = self._native_in(_cuda.context_of(inputs[0], stream) if self._is_on_gpu else 0)
        shapes = self._output_shapes or self._sized_by_data(native, inputs, stream)
        for info, shape in zip(self._outputs, shapes, strict=True):
            if allocator := self._allocators.get(info.name):
                size = volume(shape) * nptype(data_type(info.dtype))().itemsize
                address = self.get_tensor_address(info.name)
                self._addresses[info.name] = int(
                    allocator.reallocate_output_async(info.name, address, max(size, 1), 256, stream)
                )
                allocator.notify_shape(info.name, Dims(shape))
        native.run(
            inputs, list(self._shapes.values()), [self._addresses[info.name] for info in self._outputs], shapes, stream
        )
        return native

    def _bind(self, bindings: Sequence[int]) -> None:
        count = len(self._engine)
        first = self.active_optimization_profile * count if len(bindings) > count else 0
        if len(bindings) < first + count:
            raise Error(f"there are {len(bindings)} bindings for the tensors {list(self._engine)}; give one for each")
        self._addresses = dict(zip(self._engine, map(int, bindings[first : first + count]), strict=True))

    def execute_async_v3(self, stream_handle: Any) -> bool:
        self._run(int(stream_handle or 0))
        return True

    def execute_async_v2(self, bindings: Sequence[int], stream_handle: Any, input_consumed: None = None) -> bool:
        self._bind(bindings)
        return self.execute_async_v3(stream_handle)

    def execute_v2(self, bindings: Sequence[int]) -> bool:
        self._bind(bindings)
        self._run(0).synchronize(0)
        return True

    def execute_async(self, batch_size: int = 1, bindings: Sequence[int] = (), stream_handle: Any = 0) -> bool:
        """As in TensorRT, the batch is that of the inputs' shapes."""
        return self.execute_async_v2(bindings, stream_handle)

    def execute(self, batch_size: int = 1, bindings: Sequence[int] = ()) -> bool:
        return self.execute_v2(bindings)
