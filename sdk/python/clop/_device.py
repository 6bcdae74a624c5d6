"""The connection to a card."""

import json
from collections.abc import Iterable
from ipaddress import ip_address
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _native
from ._arguments import BytesLike, exported, nanoseconds, unsigned
from ._buffer import Buffer
from ._gpu import GpuBuffer, device_arrays
from ._ring import Ring
from ._streams import stream_handle
from ._transmit import Transmitter

if TYPE_CHECKING:
    from typing_extensions import Self

_TIMEOUT = 350e-6


class Device:
    """A connection to the card at `path`: by default $NANET_DEVICE, this user's card or root's."""

    def __init__(self, path: str | PathLike[str] | None = None) -> None:
        self._native: _native.Device | None = _native.Device(path)

    @property
    def channels(self) -> int:
        """How many channels the card has. They are numbered from 0."""
        return self._open().channels()

    def register(
        self,
        buffers: int | None = None,
        size: int | None = None,
        *,
        timeout: float | None = _TIMEOUT,
        max_records: int | None = None,
        align: int = 1,
        huge_pages: bool = False,
        spin: float | None = 0,
        memory: Iterable[BytesLike] | None = None,
        channels: Iterable[int] = (),
        sender_address: str | None = None,
        sender_port: int | None = None,
        match_bits: tuple[int, int, int] | None = None,
        tap: bool = False,
        details: bool = False,
    ) -> Ring[Buffer]:
        """Registers a CLOP. Where registrations overlap, the earliest gets the record.

        Its channels must all be on one poll thread of the card: `register_all` takes any.

        buffers, size: their number, and the bytes in each. By default the card chooses a size that
            its records fit in, and 64 MiB of buffers. `memory` needs both.
        timeout: closes a buffer this long after its first write; None is never.
        max_records: rows in a side table; by default one for every 64 bytes, from 64 to 2**20, or
            up to 4096 if the card chooses the size.
        align: records start at multiples of this from the buffer's start.
        huge_pages: use 2 MiB pages, which the host must have reserved.
        spin: a wait spins this long before it sleeps; from 0.05 s on, it never sleeps.
        memory: the application's own, one writable piece for each buffer, such as the rows of an
            array. A library thread fills them: touch only those of held buffers.
        channels, sender_address, sender_port: take only such records.
        match_bits: (offset, bits, ignore) takes only records whose eight bytes at offset, read as
            a big-endian number, equal bits wherever ignore has a zero.
        tap: take a copy of each matching record, whichever other CLOP gets it.
        details: give each buffer `details`, a second table with a `DETAIL` for each record.
        """
        config = _config(
            buffers,
            size,
            timeout=timeout,
            max_records=max_records,
            align=align,
            huge_pages=huge_pages,
            spin=spin,
            channels=channels,
            sender_address=sender_address,
            sender_port=sender_port,
            match_bits=match_bits,
            tap=tap,
            details=details,
        )
        pieces = None if memory is None else [_piece(each) for each in memory]
        return Ring(self._open().register(config, pieces), Buffer)

    def register_gpu(
        self,
        buffers: int | None = None,
        size: int | None = None,
        *,
        gpu: int = 0,
        memory: object = None,
        stream: object = None,
        **options: Any,
    ) -> Ring[GpuBuffer]:
        """Registers a CLOP in CUDA device memory. The other `options` are those of `register`.

        gpu: its number, as CUDA counts them.
        memory: the application's own, with `__cuda_array_interface__`: one array whose rows are the
            buffers, or a sequence of one for each. Touch only those of held buffers. Registering
            then waits for all work that is queued on the GPU.
        stream: where the application works on the buffers. A released buffer is left alone until
            this stream has caught up, and those that took arrays from it. By default it is
            CUDA's legacy default stream.
        """
        config = _config(buffers, size, **options)
        stream_handle(stream)  # A bad one is refused now, and not at the first release.
        arrays = None if memory is None else device_arrays(memory, size or 0)
        native = self._open().register_gpu(config, unsigned("gpu", gpu, 32), arrays)
        return Ring(native, lambda held: GpuBuffer(held, gpu, stream))

    def register_all(
        self, buffers: int | None = None, size: int | None = None, **options: Any
    ) -> Ring[Buffer]:
        """Registers a CLOP on each poll thread that has any of the channels, as one ring.

        The `options` are those of `register`, except `memory`. A wait takes the buffer that closed
        first. Its `event.clop` says which CLOP it belongs to, and each numbers its own buffers.
        """
        return Ring(self._open().register_all(_config(buffers, size, **options), None), Buffer)

    def register_all_gpu(
        self,
        buffers: int | None = None,
        size: int | None = None,
        *,
        gpu: int = 0,
        stream: object = None,
        **options: Any,
    ) -> Ring[GpuBuffer]:
        """Like `register_all`, with each CLOP in CUDA device memory, as for `register_gpu`."""
        config = _config(buffers, size, **options)
        stream_handle(stream)
        native = self._open().register_all(config, unsigned("gpu", gpu, 32))
        return Ring(native, lambda held: GpuBuffer(held, gpu, stream))

    def transmitter(
        self, channel: int, *, slots: int = 1024, max_payload: int = 1472
    ) -> Transmitter:
        """Opens a queue of `slots` datagrams, sent from this channel's own address and port."""
        shape = unsigned("slots", slots), unsigned("max_payload", max_payload)
        return Transmitter(self._open().transmitter(unsigned("channel", channel, 16), *shape))

    def start(self) -> None:
        """Tells a replaying card that all CLOPs are registered. The first wait does the same."""
        self._open().start()

    def stats(self) -> dict[str, Any]:
        """The card's ledger, as `nanet-emu stats --json` prints it."""
        return dict(json.loads(self._open().stats_json()))

    def close(self) -> None:
        """Lets go of the device. Its rings and transmitters work until they are closed in turn."""
        self._native = None

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open(self) -> _native.Device:
        native = self._native
        if native is None:
            raise ValueError("the device is closed: use it inside its `with` block")
        return native


def _config(
    buffers: int | None,
    size: int | None,
    *,
    timeout: float | None = _TIMEOUT,
    max_records: int | None = None,
    align: int = 1,
    huge_pages: bool = False,
    spin: float | None = 0,
    channels: Iterable[int] = (),
    sender_address: str | None = None,
    sender_port: int | None = None,
    match_bits: tuple[int, int, int] | None = None,
    tap: bool = False,
    details: bool = False,
) -> dict[str, Any]:
    return {
        "buffers": None if buffers is None else unsigned("buffers", buffers),
        "size": None if size is None else unsigned("size", size),
        "timeout": nanoseconds("timeout", timeout),
        "max_records": None if max_records is None else unsigned("max_records", max_records),
        "align": unsigned("align", align),
        "huge_pages": bool(huge_pages),
        "spin": nanoseconds("spin", spin),
        "channels": [unsigned("a channel", channel, 16) for channel in channels],
        "sender_address": None if sender_address is None else ip_address(sender_address),
        "sender_port": None if sender_port is None else unsigned("a port", sender_port, 16),
        "match_bits": None if match_bits is None else _pattern(*match_bits),
        "tap": bool(tap),
        "details": bool(details),
    }


def _pattern(offset: int, bits: int, ignore: int) -> tuple[int, int, int]:
    return unsigned("offset", offset, 32), unsigned("bits", bits), unsigned("ignore", ignore)


def _piece(memory: BytesLike) -> tuple[object, int, int]:
    # While this export lives, the owner can be neither freed nor resized.
    export = exported(memory)
    if export.readonly or not export.c_contiguous:
        raise ValueError("a piece of memory is read-only or strided: give a fresh array")
    array = np.frombuffer(export, np.uint8)
    return array, array.ctypes.data, array.nbytes
