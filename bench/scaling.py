"""Build time and peak memory for graphs of 5,000 and 50,000 nodes, through the command line."""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

import octavo
import tables

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))
from graphs import Graph, normal

SHAPE = (1, 16, 8, 8)


def residual(g: Graph, x: str) -> str:
    return g.Tanh(g.Add(g.conv(g.Relu(g.conv(x, 16, 16, size=1)), 16, 16, size=1), x))


def attention(g: Graph, x: str) -> str:
    normed = g.LayerNormalization(x, np.ones(8, np.float32))
    weights = g.Softmax(g.MatMul(g.MatMul(normed, g.normal(8, 8, scale=0.2)), g.Transpose(normed, perm=[0, 1, 3, 2])))
    return g.Add(x, g.MatMul(g.Gelu(g.MatMul(weights, normed)), g.normal(8, 8, scale=0.02)))


def pointwise(g: Graph, x: str) -> str:
    return g.Tanh(g.Add(g.Mul(x, 1.1), 0.1))


def views(g: Graph, x: str) -> str:
    flipped = g.Slice(g.Transpose(x, perm=[0, 1, 3, 2]), [-1], [-99], [3], [-1])
    return g.Reshape(g.Flatten(flipped), g.Shape(x))


def chain(block: Callable[[Graph, str], str]) -> Callable[[Graph, str, int], str]:
    def grow(g: Graph, x: str, nodes: int) -> str:
        while len(g.nodes) < nodes:
            x = block(g, x)
        return x

    return grow


def fan(g: Graph, x: str, nodes: int) -> str:
    return g.Concat(*(g.Relu(g.conv(x, 16, 16, size=1)) for _ in range(nodes // 2)), axis=1)


def constants(g: Graph, x: str, nodes: int) -> str:
    return g.Add(x, chain(pointwise)(g, g.constant(g.normal(16, 8, 8)), nodes))


GRAPHS = {
    "Residual convolutions": chain(residual),
    "Attention and Gelu": chain(attention),
    "Branches into one Concat": fan,
    "Pointwise": chain(pointwise),
    "Views and shapes": chain(views),
    "Constants": constants,
}
WITH_LAYERS = list(GRAPHS)[:3]


def cost(*arguments: object) -> tuple[float, float]:
    """Seconds of processor time, and megabytes."""
    # GNU time, since a child of this process would start from its peak.
    command = ["time", "-f", "%U %S %M", "octavo", *map(str, arguments), "--device", "cpu", "--threads", "1"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    user, system, kilobytes = map(float, log.split()[-3:])
    return user + system, kilobytes * 1024 / 1e6


def main() -> None:
    parser = tables.parser(__doc__)
    parser.add_argument("--nodes", type=int, nargs=2, default=[5000, 50000])
    parser.add_argument("--graphs", nargs="+", default=list(GRAPHS), choices=list(GRAPHS))
    options = parser.parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.save(folder / "x.npy", normal(*SHAPE))
        for title in options.graphs:
            for nodes in options.nodes:
                g = Graph(opset=20)
                g.save(folder / f"{nodes}.onnx", GRAPHS[title](g, g.input("x", SHAPE), nodes))
            for flags in [[], ["--int8", "--max-error", "none"]][: 2 if title in WITH_LAYERS else 1]:
                (short, small), (long, large) = (
                    cost("run", folder / f"{nodes}.onnx", *flags, "--load-inputs", folder / "x.npy")
                    for nodes in options.nodes
                )
                rows.append(
                    [
                        title,
                        "INT8" if flags else "FP32",
                        f"{short:.2f} s",
                        f"{long:.1f} s",
                        f"{long / short:.1f}x",
                        f"{small:.0f} MB",
                        f"{large:.0f} MB",
                        f"{large / small:.1f}x",
                    ]
                )
                print(*rows[-1], file=sys.stderr)
    few, many = (f"{nodes:,}" for nodes in options.nodes)
    hardware = octavo.load(Path(__file__).resolve().parent.parent / "tests/formats/1.engine", "cpu").hardware
    caption = f"{hardware}. Processor time and peak memory to build and run once, on one thread and with no budget."
    tables.publish(
        "scaling", caption, ["Graph", "Precision", few, many, "Growth", few, many, "Growth"], rows, options.write
    )


if __name__ == "__main__":
    main()
