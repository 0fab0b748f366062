"""Eight threads share one INT8 engine over 100,000 runs of changing shapes. Checks each result, and watches memory."""

import ctypes
import itertools
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import octavo
import tables

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))
import graphs
from support import assert_close, onnx_runtime

THREADS, ROUNDS = 8, 10
# Far more than a context remembers, so most runs meet a new one.
SHAPES = list(itertools.product((1, 2, 3), [3], range(8, 33, 4), range(8, 33, 4)))


def host_megabytes() -> float:
    [line] = (line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmRSS"))
    return int(line.split()[1]) * 1024 / 1e6


def gpu_megabytes() -> float:
    cuda, context, free, total = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_size_t(), ctypes.c_size_t()
    cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
    cuda.cuCtxSetCurrent(context)
    cuda.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total))
    return (total.value - free.value) / 1e6


def main() -> None:
    parser = tables.parser(__doc__)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--runs", type=int, default=100_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        model, inputs = graphs.detector(Path(name) / "m.onnx"), [{"x": graphs.normal(*shape)} for shape in SHAPES]
        alone = octavo.build(model, "int8", calibration=inputs[::8], device=options.device, max_error=None)
        alone.export_onnx(model)
        expected = [alone.run(x) for x in inputs]
        for x, y in zip(inputs, expected, strict=True):
            assert_close(y, onnx_runtime(model, x), 30)
    engine = octavo.deserialize(alone.serialize(), options.device)

    def work(seed: int) -> int:
        cases = np.random.default_rng(seed).integers(len(SHAPES), size=options.runs // THREADS // ROUNDS)
        return sum(
            any(not np.array_equal(y, expected[i][name]) for name, y in engine.run(inputs[i]).items()) for i in cases
        )

    rows, wrong, start = [], 0, time.perf_counter()
    with ThreadPoolExecutor(THREADS) as threads:
        for done in range(1, ROUNDS + 1):
            wrong += sum(threads.map(work, range(done * THREADS, (done + 1) * THREADS)))
            on_gpu = [f"{gpu_megabytes():.0f}"] if options.device == "cuda" else []
            if done in (1, 2, 5, ROUNDS):
                rows.append([f"{options.runs * done // ROUNDS:,}", wrong, f"{host_megabytes():.0f}", *on_gpu])
    caption = f"{engine.hardware}: {len(SHAPES)} shapes, {time.perf_counter() - start:.0f} s."
    header = ["Runs", "Wrong results", "Host MB", "GPU MB"][: len(rows[0])]
    tables.publish(f"soak {options.device}", caption, header, rows, options.write)
    sys.exit(wrong > 0)


if __name__ == "__main__":
    main()
