"""A network is an ONNX model, with the changes that a script makes to it."""

import os
import tempfile
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from ... import Error, inspect
from .._ported import lacking
from ._types import Closed, DataType, Dims, ErrorCode, ILogger, LayerType, Severity, TensorFormat, data_type, nptype

_LAYER_TYPES = {
    operator: LayerType[kind]
    for kind, operators in {
        "CONVOLUTION": "Conv",
        "DECONVOLUTION": "ConvTranspose",
        "MATRIX_MULTIPLY": "MatMul Gemm",
        "ACTIVATION": "Relu LeakyRelu Sigmoid Tanh Clip Elu HardSigmoid Softplus Gelu",
        "POOLING": "MaxPool AveragePool",
        "SOFTMAX": "Softmax",
        "CONCATENATION": "Concat",
        "ELEMENTWISE": "Add Sub Mul Div Pow Min Max Equal Less Greater",
        "REDUCE": "ReduceMean ReduceSum ReduceMax ReduceMin GlobalAveragePool",
        "SHUFFLE": "Reshape Transpose Flatten Squeeze Unsqueeze DepthToSpace",
        "SLICE": "Slice Split Pad Expand",
        "GATHER": "Gather GatherElements GatherND",
        "SHAPE": "Shape",
        "CONSTANT": "Constant",
        "IDENTITY": "Identity",
        "CAST": "Cast",
        "RESIZE": "Resize Upsample",
        "SCALE": "BatchNormalization",
        "NORMALIZATION": "LayerNormalization InstanceNormalization GroupNormalization",
        "TOPK": "TopK ArgMax ArgMin",
    }.items()
    for operator in operators.split()
}
_PRODUCTS = (LayerType.CONVOLUTION, LayerType.DECONVOLUTION, LayerType.MATRIX_MULTIPLY)


class ITensor(Closed):
    name = ""
    dynamic_range: tuple[float, float] | None = None

    def __init__(self, network: "INetworkDefinition", name: str) -> None:
        self._network, self._source, self.name = network, name, name
        self._shape: Dims | None = None
        self._dtype: Any = None

    @property
    def shape(self) -> Dims:
        sizes = self._network._type_of(self._source).shape.dim
        return self._shape or Dims(size.dim_value if size.HasField("dim_value") else -1 for size in sizes)

    @shape.setter
    def shape(self, shape: Iterable[int]) -> None:
        if not self.is_network_input:
            raise Error(f"'{self.name}' is no input, so its shape cannot be set")
        self._shape = Dims(shape)

    @property
    def dtype(self) -> Any:
        stored = self._network._type_of(self._source).elem_type or onnx.TensorProto.FLOAT
        return data_type(onnx.helper.tensor_dtype_to_np_dtype(stored).name) if self._dtype is None else self._dtype

    @dtype.setter
    def dtype(self, dtype: Any) -> None:
        if dtype == DataType.INT8 and self.dtype != dtype:
            raise lacking("INT8 inputs and outputs", f"leave '{self.name}' in FLOAT or HALF")
        self._dtype = dtype

    @property
    def allowed_formats(self) -> int:
        return 1 << int(TensorFormat.LINEAR)

    @allowed_formats.setter
    def allowed_formats(self, formats: int) -> None:
        if not formats & self.allowed_formats:
            raise lacking("tensor formats other than LINEAR", "pass dense row-major tensors")

    @property
    def is_network_input(self) -> bool:
        return self in self._network._inputs

    @property
    def is_network_output(self) -> bool:
        return self in self._network._outputs

    is_shape_tensor, is_execution_tensor = False, True

    def set_dynamic_range(self, min: float, max: float) -> bool:
        self.dynamic_range = (min, max)
        return True

    def reset_dynamic_range(self) -> None:
        self.dynamic_range = None


class ILayer(Closed):
    """One node of the model."""

    name = ""
    precision: Any = None

    def __init__(self, network: "INetworkDefinition", node: onnx.NodeProto) -> None:
        self._network, self._node, self.name = network, node, node.name or node.output[0]

    @property
    def type(self) -> Any:
        return _LAYER_TYPES.get(self._node.op_type, LayerType.UNARY)

    @property
    def precision_is_set(self) -> bool:
        return self.precision is not None

    @property
    def num_inputs(self) -> int:
        return 1 if self.type in _PRODUCTS[:2] else len(self._node.input)

    @property
    def num_outputs(self) -> int:
        return len(self._node.output)

    def get_input(self, index: int) -> ITensor | None:
        return self._network._tensor(self._node.input[index]) if self._node.input[index] else None

    def get_output(self, index: int) -> ITensor:
        return self._network._tensor(self._node.output[index])

    def get_output_type(self, index: int) -> Any:
        return self.get_output(index).dtype

    def set_output_type(self, index: int, dtype: Any) -> None:
        """Outputs are computed in FP32, and rounded only for a layer that reads them in less."""

    def reset_precision(self) -> None:
        self.precision = None


class INetworkDefinition(Closed):
    name = "network"
    has_implicit_batch_dimension = False

    def __init__(self, is_strongly_typed: bool = False) -> None:
        self._is_strongly_typed = is_strongly_typed
        self._model: onnx.ModelProto | None = None
        self._tensors: dict[str, ITensor] = {}
        self._inputs: list[ITensor] = []
        self._outputs: list[ITensor] = []
        self._layers: list[ILayer] = []

    def _lacking(self, name: str) -> AttributeError:
        if name.startswith("add_"):
            return lacking(f"{name}: it builds no network layer by layer", "put the layer into the ONNX model")
        return super()._lacking(name)

    def _adopt(self, model: onnx.ModelProto) -> None:
        self._model, weights = model, {each.name for each in model.graph.initializer}
        self._inputs = [self._tensor(each.name) for each in model.graph.input if each.name not in weights]
        self._outputs = [self._tensor(each.name) for each in model.graph.output]
        self._layers = [ILayer(self, node) for node in model.graph.node]

    def _tensor(self, name: str) -> ITensor:
        return self._tensors.setdefault(name, ITensor(self, name))

    @cached_property
    def _inferred(self) -> dict[str, Any]:
        assert self._model is not None
        graph = onnx.shape_inference.infer_shapes(self._model, data_prop=True).graph
        return {each.name: each.type.tensor_type for each in (*graph.value_info, *graph.output)}

    def _type_of(self, name: str) -> Any:
        assert self._model is not None
        for each in (*self._model.graph.input, *self._model.graph.output):
            if each.name == name and each.type.tensor_type.HasField("shape"):
                return each.type.tensor_type
        return self._inferred.get(name, onnx.TypeProto.Tensor())

    num_inputs = property(lambda self: len(self._inputs))
    num_outputs = property(lambda self: len(self._outputs))
    num_layers = property(lambda self: len(self._layers))

    def get_input(self, index: int) -> ITensor:
        return self._inputs[index]

    def get_output(self, index: int) -> ITensor:
        return self._outputs[index]

    def get_layer(self, index: int) -> ILayer:
        return self._layers[index]

    __getitem__ = get_layer

    def __len__(self) -> int:
        return len(self._layers)

    def __bool__(self) -> bool:
        return True

    def mark_output(self, tensor: ITensor) -> None:
        if tensor not in self._outputs:
            self._outputs.append(tensor)

    def unmark_output(self, tensor: ITensor) -> None:
        self._outputs = [each for each in self._outputs if each is not tensor]

    def _layers_above(self, precision: Any) -> list[str]:
        """The outputs of the layers that were asked for in more than this."""
        wider = (DataType.FLOAT, DataType.HALF) if precision == DataType.INT8 else (DataType.FLOAT,)
        return [layer._node.output[0] for layer in self._layers if layer.type in _PRODUCTS and layer.precision in wider]

    def _scales(self) -> dict[str, float]:
        ranges = {name: tensor.dynamic_range for name, tensor in self._tensors.items()}
        return {name: max(map(abs, ends)) / 127 for name, ends in ranges.items() if ends is not None}

    def _save(self, path: Path) -> None:
        """A tensor with another name or type than the model's gets a Cast."""
        if self._model is None or not self._outputs:
            raise Error("the network has no outputs; parse an ONNX model into it, and check that parsing succeeded")
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        graph, nodes = model.graph, list(self._model.graph.node)
        is_reshaped = any(tensor._shape for tensor in self._inputs)
        ends: tuple[list[Any], list[Any]] = [], []
        for tensors, declared in zip((self._inputs, self._outputs), ends, strict=True):
            for tensor in tensors:
                stored = self._type_of(tensor._source)
                kind = stored.elem_type or onnx.TensorProto.FLOAT
                wanted = (
                    kind
                    if tensor._dtype is None
                    else onnx.helper.np_dtype_to_tensor_dtype(np.dtype(nptype(tensor._dtype)))
                )
                info = onnx.helper.make_tensor_value_info(
                    tensor.name, wanted, tensor._shape and [None if n < 0 else n for n in tensor._shape]
                )
                if stored.HasField("shape") and not tensor._shape and (tensors is self._inputs or not is_reshaped):
                    info.type.tensor_type.shape.CopyFrom(stored.shape)
                declared.append(info)
                if wanted == kind and tensor.name == tensor._source:
                    continue
                inner = tensor._source + ("/inner" if tensor.name == tensor._source else "")
                nodes = [_renamed(node, tensor._source, inner) for node in nodes]
                source, result, to = (
                    (tensor.name, inner, kind) if tensors is self._inputs else (inner, tensor.name, wanted)
                )
                nodes.append(onnx.helper.make_node("Cast", [source], [result], to=to))
        for field, items in (
            (graph.node, nodes),
            (graph.input, ends[0]),
            (graph.output, ends[1]),
            (graph.value_info, []),
        ):
            del field[:]
            field.extend(items)
        _write(model, path)


def _renamed(node: onnx.NodeProto, old: str, new: str) -> onnx.NodeProto:
    if old not in node.input and old not in node.output:
        return node
    copy = onnx.NodeProto()
    copy.CopyFrom(node)
    for names in (copy.input, copy.output):
        names[:] = [new if name == old else name for name in names]
    return copy


def _write(model: onnx.ModelProto, path: Path) -> None:
    weights = sum(len(each.raw_data) for each in model.graph.initializer)
    onnx.save(model, path, save_as_external_data=weights > 1 << 30)


class ParserError:
    def __init__(self, code: Any, text: str) -> None:
        self._code, self._text = code, text

    def code(self) -> Any:
        return self._code

    def desc(self) -> str:
        return self._text

    __str__ = __repr__ = desc

    def node(self) -> int:
        return -1

    line = node

    def file(self) -> str:
        return ""

    func = file


class OnnxParser(Closed):
    def __init__(self, network: INetworkDefinition, logger: ILogger) -> None:
        self._network, self._logger = network, logger
        self._errors: list[ParserError] = []

    def parse(self, model: bytes, path: str | None = None) -> bool:
        """`path` is the model's file, beside which its weights lie."""
        if path:
            return self.parse_from_file(path)
        with tempfile.TemporaryDirectory(prefix="octavo-") as folder:
            (file := Path(folder) / "model.onnx").write_bytes(model)
            return self._read(file, "the parsed bytes")

    def parse_from_file(self, model: str | os.PathLike[str]) -> bool:
        return self._read(Path(model), os.fspath(model))

    def _read(self, path: Path, name: str) -> bool:
        try:
            description = inspect(path)
            code, problem = ErrorCode.UNSUPPORTED_NODE, description.get("problem")
            if description["kind"] != "model":
                problem = f"it is no ONNX model, but of the kind '{description['kind']}'"
        except Error as error:
            code, problem = ErrorCode.MODEL_DESERIALIZE_FAILED, str(error).removeprefix(f"{path}: ")
        if problem:
            self._errors.append(ParserError(code, f"{name}: {problem}"))
            self._logger.log(Severity.ERROR, str(self._errors[-1]))
        else:
            self._network._adopt(onnx.load(path, format="protobuf"))
        return not problem

    num_errors = property(lambda self: len(self._errors))

    def get_error(self, index: int) -> ParserError:
        return self._errors[index]

    def clear_errors(self) -> None:
        self._errors = []

    def set_flag(self, flag: Any) -> None:
        """The only one picks between two forms of InstanceNormalization."""
