"""Buffers in device memory, by DLPack and by version 3 of the CUDA array interface."""

import math
from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _dlpack, _native
from ._buffer import DETAIL, ROW, Event
from ._streams import current_streams, stream_handle

# DLPack's stream for a consumer that orders its work itself.
_NO_STREAM = -1


class _Exporter:
    """Lends device memory to other libraries, and tells its buffer on which streams they are."""

    def _describe(self) -> tuple["GpuBuffer", dict[str, Any]]:
        raise NotImplementedError

    def _export(self) -> tuple["GpuBuffer", dict[str, Any]]:
        buffer, interface = self._describe()
        for stream in current_streams(buffer._gpu):
            buffer.record_stream(stream)
        return buffer, interface

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        _, interface = self._export()
        # An empty array has no address. The copy is complete, so there is no stream to wait for.
        data = interface["data"] if all(interface["shape"]) else (0, False)
        return interface | {"data": data, "stream": None}

    def __dlpack_device__(self) -> tuple[int, int]:
        return _dlpack.CUDA, self._describe()[0]._gpu

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("a buffer is only lent where it is: copy the array that you get")
        buffer, interface = self._export()
        if stream != _NO_STREAM:
            buffer.record_stream(stream)
        return _dlpack.capsule(buffer, interface, buffer._gpu)


class GpuArray(_Exporter):
    """Part of a `GpuBuffer`, for `torch.from_dlpack`, `cupy.asarray` and their like."""

    def __init__(self, buffer: "GpuBuffer", interface: dict[str, Any]) -> None:
        self._buffer, self._interface = buffer, interface

    def _describe(self) -> tuple["GpuBuffer", dict[str, Any]]:
        return self._buffer, self._interface


class GpuBuffer(_Exporter, AbstractContextManager["GpuBuffer"]):
    """A closed buffer in device memory. As an array, it is the records' bytes.

    Arrays that were made from it keep it from the garbage collector. After a release they stay
    allocated, but are overwritten.
    """

    def __init__(self, held: _native.GpuHeld, gpu: int, stream: object) -> None:
        self._held, self._gpu, self._stream = held, gpu, stream
        # By handle. The objects are kept, since dropping one can destroy its stream.
        self._readers: dict[int, object] = {}
        self.event = Event(**held.event())

    def _describe(self) -> tuple["GpuBuffer", dict[str, Any]]:
        return self, _interface(self._held.event()["address"], (self.event.bytes,), np.uint8)

    @property
    def side_table(self) -> NDArray[np.void]:
        """A copy of the side table, in host memory: one `ROW` for each record."""
        return np.frombuffer(self._held.side_table(), ROW)

    @property
    def details(self) -> NDArray[np.void] | None:
        """A copy of one `DETAIL` for each record, if the CLOP was registered with `details`."""
        table = self._held.details()
        return None if table is None else np.frombuffer(table, DETAIL)

    @property
    def gpu_side_table(self) -> GpuArray:
        """The side table on the device, as ten uint32 a record: its offset, its length, ..."""
        shape = self.event.records, ROW.itemsize // 4
        return GpuArray(self, _interface(self._held.side_table_address(), shape, np.uint32))

    @property
    def gpu_offsets(self) -> GpuArray:
        """Each record's offset, on the device, as int32, which PyTorch can compute with."""
        return self._column(0)

    @property
    def gpu_lengths(self) -> GpuArray:
        """Each record's length, likewise."""
        return self._column(4)

    def _column(self, offset: int) -> GpuArray:
        address, shape = self._held.side_table_address() + offset, (self.event.records,)
        return GpuArray(self, _interface(address, shape, np.int32) | {"strides": (ROW.itemsize,)})

    def record_stream(self, stream: object) -> None:
        """Makes the release wait for `stream` too. Taking an array does that for its own stream."""
        self._readers.setdefault(stream_handle(stream), stream)

    def release(self, stream: object = None) -> None:
        """Lets go of the buffer, which is left alone until its streams have done their work so far.

        It does not wait. The streams are those that took arrays from it, those given to
        `record_stream`, and `stream`, which by default is the one given to `Device.register_gpu`.
        """
        self.record_stream(self._stream if stream is None else stream)
        self._held.release_after(list(self._readers))

    def __exit__(self, *_: object) -> None:
        self.release()

    def __del__(self) -> None:
        with suppress(_native.GpuError):  # The ring's next wait raises it.
            self.release()


def _interface(address: int, shape: tuple[int, ...], item: type) -> dict[str, Any]:
    # PyTorch refuses an array that is read-only.
    typestr, data = np.dtype(item).str, (address, False)
    return {"version": 3, "shape": shape, "typestr": typestr, "strides": None, "data": data}


def device_arrays(memory: object, size: int) -> tuple[object, list[int]]:
    """What keeps the application's memory alive, and each buffer's address in it."""
    if hasattr(memory, "__cuda_array_interface__") or not isinstance(memory, Iterable):
        start, shape, item = _describe(memory)
        if len(shape) < 2:
            raise ValueError(f"memory cannot have the shape {shape}: give a row to each buffer")
        row = math.prod(shape[1:]) * item
        pieces = [(start + index * row, row) for index in range(shape[0])]
    else:
        memory = list(memory)
        pieces = [(at, math.prod(shape) * item) for at, shape, item in map(_describe, memory)]
    for index, (_, room) in enumerate(pieces):
        if room < size:
            raise _native.RefusedError(f"buffer {index} has only {room} bytes: give each {size}")
    return memory, [start for start, _ in pieces]


def _describe(array: object) -> tuple[int, tuple[int, ...], int]:
    """An array's address, shape and item size. Its stream is ignored: registering waits for all."""
    interface = getattr(array, "__cuda_array_interface__", None)
    if interface is None:
        kind = type(array).__name__
        raise TypeError(f"memory cannot be of type {kind}: it needs `__cuda_array_interface__`")
    start, read_only = interface["data"]
    shape, item = tuple(interface["shape"]), np.dtype(interface["typestr"]).itemsize
    strided = any(
        shape[axis] > 1 and stride != math.prod(shape[axis + 1 :]) * item
        for axis, stride in enumerate(interface.get("strides") or ())
    )
    if read_only or strided or interface.get("mask") is not None:
        raise ValueError("a piece of memory is read-only, strided or masked: give a fresh array")
    return start, shape, item
