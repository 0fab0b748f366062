"""A CNN small enough to train with NumPy in seconds: 3x3 convolutions with ReLU, a mean, and a linear layer."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

# Channels in, channels out, stride.
LAYERS = [(3, 16, 2), (16, 32, 1), (32, 64, 2), (64, 64, 1)]
TAPS = [(y, x) for y in range(3) for x in range(3)]


def tap_view(padded: Any, y: int, x: int, stride: int) -> Any:
    """The pixels of an NHWC batch that one tap of the window sees."""
    return padded[:, y : y + padded.shape[1] - 2 : stride, x : x + padded.shape[2] - 2 : stride]


class SmallCnn:
    STEPS = 500

    def __init__(self, classes: int, rng: np.random.Generator) -> None:
        sizes = [(9 * channels, filters) for channels, filters, _ in LAYERS] + [(LAYERS[-1][1], classes)]
        self.weights = [rng.standard_normal(size, np.float32) * (2 / size[0]) ** 0.5 for size in sizes]
        self.biases = [np.zeros(size[1], np.float32) for size in sizes]

    def gradients(self, images: Any, labels: Any) -> list[Any]:
        """Of the mean cross-entropy, for the weights and then the biases."""
        x, kept = images.transpose(0, 2, 3, 1), []
        for (_, _, stride), weights, bias in zip(LAYERS, self.weights, self.biases, strict=False):
            padded = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
            windows = np.concatenate([tap_view(padded, *tap, stride) for tap in TAPS], 3)
            x = np.maximum(windows.reshape(-1, len(weights)) @ weights + bias, 0).reshape(*windows.shape[:3], -1)
            kept.append((padded, windows, x, stride, weights))
        features = x.mean((1, 2))
        scores = features @ self.weights[-1] + self.biases[-1]
        slope = np.exp(scores - np.logaddexp.reduce(scores, axis=1, keepdims=True))
        slope[np.arange(len(labels)), labels] -= 1
        slope /= len(labels)

        of_weights, of_biases = [features.T @ slope], [slope.sum(0)]
        slope = (slope @ self.weights[-1].T / (x.shape[1] * x.shape[2]))[:, None, None]
        for padded, windows, result, stride, weights in reversed(kept):
            rows = (slope * (result > 0)).reshape(-1, weights.shape[1])
            of_weights.insert(0, windows.reshape(-1, len(weights)).T @ rows)
            of_biases.insert(0, rows.sum(0))
            slope = np.zeros_like(padded)
            for tap, part in zip(TAPS, np.split((rows @ weights.T).reshape(windows.shape), 9, 3), strict=True):
                tap_view(slope, *tap, stride)[...] += part
            slope = slope[:, 1:-1, 1:-1]
        return of_weights + of_biases

    def train(self, batches: Iterable[tuple[Any, Any]]) -> None:
        """Adam, with a rate that warms up and then falls to 0 over STEPS batches."""
        parameters = self.weights + self.biases
        moments = [np.zeros((2, *parameter.shape), np.float32) for parameter in parameters]
        for step, batch in enumerate(batches):
            rate = 0.004 * min(step / 100, 1) * (1 - step / self.STEPS)
            for parameter, (mean, square), gradient in zip(parameters, moments, self.gradients(*batch), strict=True):
                mean += 0.1 * (gradient - mean)
                square += 0.01 * (gradient**2 - square)
                parameter -= rate * mean / (np.sqrt(square) + 1e-8)

    def save_onnx(self, path: Path, side: int) -> None:
        nodes, tensors, x = [], {"w": self.weights[-1], "b": self.biases[-1]}, "images"
        for i, (channels, filters, stride) in enumerate(LAYERS):
            tensors[f"w{i}"] = self.weights[i].reshape(3, 3, channels, filters).transpose(3, 2, 0, 1)
            tensors[f"b{i}"] = self.biases[i]
            nodes.append(
                helper.make_node("Conv", [x, f"w{i}", f"b{i}"], [f"conv{i}"], strides=[stride] * 2, pads=[1] * 4)
            )
            nodes.append(helper.make_node("Relu", [f"conv{i}"], [x := f"relu{i}"]))
        nodes.append(helper.make_node("ReduceMean", [x], ["features"], axes=[2, 3], keepdims=0))
        nodes.append(helper.make_node("Gemm", ["features", "w", "b"], ["scores"]))
        graph = helper.make_graph(
            nodes,
            "shapes",
            [helper.make_tensor_value_info("images", onnx.TensorProto.FLOAT, ["batch", 3, side, side])],
            [helper.make_tensor_value_info("scores", onnx.TensorProto.FLOAT, ["batch", len(self.biases[-1])])],
            [numpy_helper.from_array(tensor, name) for name, tensor in tensors.items()],
        )
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
