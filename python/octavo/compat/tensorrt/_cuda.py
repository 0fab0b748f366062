"""What the CUDA driver knows about the addresses and streams that scripts pass around."""

import contextlib
import ctypes
import functools
import os
from collections.abc import Iterator
from typing import Any

from ... import Error

CONTEXT, DEVICE, RANGE_START, RANGE_SIZE = 1, 9, 11, 12
LAST_DEFAULT_STREAM = 2


@functools.cache
def _driver() -> Any:
    try:
        library = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    return library if library.cuInit(0) == 0 else None


def _attribute(address: int, which: int) -> int | None:
    """None if the address is not CUDA's."""
    value = ctypes.c_uint64()
    if _driver() is None or _driver().cuPointerGetAttribute(ctypes.byref(value), which, ctypes.c_uint64(address)):
        return None
    return value.value


def _handle(function: str, *arguments: Any) -> int:
    handle = ctypes.c_void_p()
    if _driver() is not None:
        getattr(_driver(), function)(*(ctypes.byref(handle) if each is None else each for each in arguments))
    return handle.value or 0


def current_context() -> int:
    return _handle("cuCtxGetCurrent", None)


def context_of(address: int, stream: int = 0) -> int:
    """The context in which work on the address and stream belongs; 0 if neither has one."""
    if stream > LAST_DEFAULT_STREAM:
        return _handle("cuStreamGetCtx", ctypes.c_void_p(stream), None)
    return _attribute(address, CONTEXT) or 0


@contextlib.contextmanager
def entered(context: int) -> Iterator[None]:
    if not context or _driver().cuCtxPushCurrent_v2(ctypes.c_void_p(context)):
        yield
        return
    try:
        yield
    finally:
        _handle("cuCtxPopCurrent_v2", None)


def bytes_left(address: int) -> int | None:
    """From the address to the end of its allocation, if CUDA made that."""
    start, size = _attribute(address, RANGE_START), _attribute(address, RANGE_SIZE)
    return start + size - address if start and size else None


def read(address: int, size: int) -> bytes:
    """From the GPU once its pending work is done, or from the host."""
    device = _attribute(address, DEVICE)
    if device is None:
        return _read_host(address, size)
    copy = ctypes.create_string_buffer(size)
    _driver().cuCtxSynchronize()
    # Memory from a pool belongs to no context.
    with entered(context_of(address) or current_context() or _handle("cuDevicePrimaryCtxRetain", None, device)):
        api = _driver()
        if api.cuCtxSynchronize() or api.cuMemcpy(copy, ctypes.c_uint64(address), ctypes.c_size_t(size)):
            raise Error(f"CUDA cannot read {size} bytes at {address:#x}; return the tensor itself from get_batch")
    return copy.raw


def _read_host(address: int, size: int) -> bytes:
    """The kernel does the copy, so that a wild address is an error and not a crash."""
    with os.fdopen(os.memfd_create("batch"), "r+b", buffering=0) as file:
        with contextlib.suppress(OSError):
            file.write((ctypes.c_char * size).from_address(address))
        file.seek(0)
        if len(copy := file.read()) < size:
            raise Error(f"there are no {size} bytes at {address:#x}; return the array itself from get_batch")
    return copy
