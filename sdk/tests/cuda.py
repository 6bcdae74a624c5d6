"""The stand-in for the CUDA driver, loaded into this process, and arrays in its memory."""

import ctypes
import math
import os
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from ctypes import byref, c_size_t, c_void_p
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rig import until

FOLDER = Path(os.environ["GPU_TESTS"], "double")
OUT_OF_MEMORY, ILLEGAL_ADDRESS = 2, 700

# From here on, it is what the name libcuda.so.1 means in this process.
driver = ctypes.CDLL(str(FOLDER / "libcuda.so.1"))
assert driver.cuInit(0) == 0


@contextmanager
def context(gpu: int = 0) -> Iterator[None]:
    """Only for the length of a call, so that the library never finds one made current for it."""
    handle = c_void_p()
    assert driver.cuDevicePrimaryCtxRetain(byref(handle), gpu) == 0
    assert driver.cuCtxPushCurrent_v2(handle) == 0
    yield
    assert driver.cuCtxPopCurrent_v2(byref(handle)) == 0
    assert driver.cuDevicePrimaryCtxRelease_v2(gpu) == 0


def call(symbol: str, *arguments: object, gpu: int = 0) -> None:
    with context(gpu):
        result = getattr(driver, symbol)(*arguments)
    assert result == 0, symbol


def fail(symbol: str, code: int, skip: int = 0) -> None:
    driver.cuda_double_fail(symbol.encode(), skip, code)


def resources() -> int:
    return int(driver.cuda_double_resources())


def finishes(task: Future[Any], seconds: float) -> bool:
    return bool(wait([task], seconds).done)


def until_waiting(threads: int) -> None:
    until(lambda: driver.cuda_double_waiters() == threads)


@contextmanager
def held_copies() -> Iterator[None]:
    driver.cuda_double_hold_copies(1)
    try:
        yield
    finally:
        driver.cuda_double_hold_copies(0)


@contextmanager
def held_stream(stream: int) -> Iterator[None]:
    with context():
        driver.cuda_double_hold_stream(c_void_p(stream), 1)
    try:
        yield
    finally:
        with context():
            driver.cuda_double_hold_stream(c_void_p(stream), 0)


@contextmanager
def graph_capture(stream: int) -> Iterator[None]:
    """Captures in the strictest mode, as PyTorch does, and fails if anything spoils the graph."""
    graph = c_void_p()
    call("cuStreamBeginCapture_v2", c_void_p(stream), 0)
    try:
        yield
    finally:
        with context():
            result = driver.cuStreamEndCapture(c_void_p(stream), byref(graph))
    assert result == 0, "the capture was spoilt"
    call("cuGraphDestroy", graph)


def from_dlpack(array: Any, stream: int | None = None) -> NDArray[Any]:
    """NumPy's reading of a capsule that is relabelled as the host's. Its items must not be read."""
    signature = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)
    capsule = array.__dlpack__(stream=stream, max_version=(1, 0))
    tensor = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    device = (ctypes.c_int32 * 2).from_address(tensor + 8)
    assert tuple(device) == array.__dlpack_device__()
    device[:] = 1, 0
    return np.from_dlpack(SimpleNamespace(__dlpack__=lambda **_: capsule))


def read(array: Any) -> NDArray[Any]:
    """Copies an array to the host, by its interface alone."""
    interface = array.__cuda_array_interface__
    copy = np.empty(interface["shape"], interface["typestr"])
    if copy.size:
        addresses = c_void_p(copy.ctypes.data), c_void_p(interface["data"][0])
        call("cuMemcpyDtoH_v2", *addresses, c_size_t(copy.nbytes))
    return copy


class Stream:
    """A non-blocking one, with the attribute that CuPy's has."""

    def __init__(self) -> None:
        handle = c_void_p()
        call("cuStreamCreate", byref(handle), 1)
        self.ptr = handle.value

    def __del__(self) -> None:
        call("cuStreamDestroy_v2", c_void_p(self.ptr))


class Array:
    """Floats in device memory. `changes` go into its interface."""

    def __init__(self, *shape: int, gpu: int = 0, **changes: object) -> None:
        self._start, self._gpu = c_void_p(), gpu
        call("cuMemAlloc_v2", byref(self._start), c_size_t(4 * math.prod(shape)), gpu=gpu)
        self.address = self._start.value
        interface = {"version": 3, "shape": shape, "typestr": "<f4", "data": (self.address, False)}
        self.__cuda_array_interface__ = interface | changes

    def __del__(self) -> None:
        call("cuMemFree_v2", self._start, gpu=self._gpu)
