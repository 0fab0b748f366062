"""A loader script that yields ONNX Runtime's outputs. The octavo program embeds it, to serve `run --onnxrt`.

It is copied into a folder with the inputs as 0.npz, 1.npz and so on, and a link to the model.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np


def load_data() -> Iterator[dict[str, Any]]:
    try:
        import onnxruntime
    except ImportError:
        sys.exit(f"--onnxrt needs ONNX Runtime: {sys.executable} -m pip install onnxruntime")
    folder = Path(__file__).parent
    session = onnxruntime.InferenceSession((folder / "model").readlink(), providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    for path in sorted(folder.glob("*.npz"), key=lambda path: int(path.stem)):
        yield dict(zip(names, session.run(None, dict(np.load(path))), strict=True))
