"""The TensorRT front end on device addresses, with two CUDA contexts. It runs itself on the GPU or its host twin."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

import graphs
from support import BUILD, GPU_ENV, assert_close, onnx_runtime


def test_addresses_from_a_second_context(tmp_path):
    environment = os.environ | GPU_ENV | {"PYTHONPATH": str(BUILD / "python")}
    done = subprocess.run(
        [sys.executable, __file__, tmp_path], env=environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr


def main(folder):
    import octavo.compat.tensorrt as trt

    cuda, g, samples = ctypes.CDLL("libcuda.so.1"), graphs.Graph(), graphs.normal(6, 8, 6, 6)
    model = g.save(folder / "m.onnx", g.conv(g.input("x", [4, 8, 6, 6]), 8, 8))

    def made_by(function, *arguments):
        handle = ctypes.c_void_p()
        assert function(ctypes.byref(handle), *arguments) == 0
        return handle

    def on_gpu(array):
        address = made_by(cuda.cuMemAlloc_v2, ctypes.c_size_t(array.nbytes))
        assert cuda.cuMemcpy(address, ctypes.c_void_p(array.ctypes.data), ctypes.c_size_t(array.nbytes)) == 0
        return address.value

    assert cuda.cuInit(0) == 0
    second = made_by(cuda.cuCtxCreate_v2, 0, 0)
    addresses, stream = [on_gpu(samples[:4]), on_gpu(samples[4:]), on_gpu(samples[:4])], made_by(cuda.cuStreamCreate, 0)
    made_by(cuda.cuCtxPopCurrent_v2)

    class Calibrator(trt.IInt8MinMaxCalibrator):
        remaining = iter(addresses[:2])

        def get_batch(self, names):
            return [address] if (address := next(self.remaining, None)) else None

        def write_calibration_cache(self, cache):
            assert b'"samples": 6' in cache

    builder = trt.Builder(trt.Logger())
    network, config = builder.create_network(), builder.create_builder_config()
    assert trt.OnnxParser(network, builder.logger).parse_from_file(model)
    config.set_flag(trt.BuilderFlag.INT8)
    config.int8_calibrator = Calibrator()
    context = builder.build_engine(network, config).create_execution_context()
    assert context.execute_async_v2(addresses[::2], stream.value)

    assert cuda.cuCtxPushCurrent_v2(second) == cuda.cuStreamSynchronize(stream) == 0
    result, expected = np.empty_like(samples[:4]), onnx_runtime(model, {"x": samples[:4]})
    cuda.cuMemcpy(ctypes.c_void_p(result.ctypes.data), ctypes.c_void_p(addresses[2]), ctypes.c_size_t(result.nbytes))
    assert_close(dict.fromkeys(expected, result), expected, 30)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
