"""The connection to a card."""

import json
from collections.abc import Iterable
from contextlib import AbstractContextManager
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _native
from ._arguments import BytesLike, exported, unsigned
from ._array import Format
from ._buffer import Buffer
from ._gpu import GpuBuffer, device_arrays
from ._options import ClopOptions, checked
from ._ring import Ring
from ._streams import stream_handle
from ._transmit import Transmitter

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Device(AbstractContextManager["Device"]):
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
        memory: Iterable[BytesLike] | None = None,
        **options: "Unpack[ClopOptions]",
    ) -> Ring[Buffer]:
        """Registers a CLOP. Where registrations overlap, the earliest gets the record.

        If its channels are on several poll threads, each thread gets a CLOP, and the ring serves
        them all. A wait takes the buffer that closed first, and its `event.clop` says whose it is.

        buffers, size: their number, and the bytes in each. By default the card chooses a size that
            its records fit in, and 64 MiB of buffers.
        memory: the application's own, one writable piece for each buffer, such as the rows of an
            array. A library thread fills them: touch only those of held buffers. It needs
            `buffers`, `size`, and channels of one poll thread.
        options: see `ClopOptions`.
        """
        config = checked(buffers, size, options)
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
        **options: "Unpack[ClopOptions]",
    ) -> Ring[GpuBuffer]:
        """Like `register`, in CUDA device memory.

        gpu: its number, as CUDA counts them.
        memory: the application's own, with `__cuda_array_interface__`: one array whose rows are the
            buffers, or a sequence of one for each. Touch only those of held buffers. Registering
            then waits for all work that is queued on the GPU.
        stream: where the application works on the buffers. A released buffer is left alone until
            this stream has caught up, and those that took arrays from it. By default it is
            CUDA's legacy default stream.
        """
        config = checked(buffers, size, options)
        stream_handle(stream)  # A bad one is refused now, and not at the first release.
        arrays = None if memory is None else device_arrays(memory, size or 0)
        native = self._open().register_gpu(config, unsigned("gpu", gpu, 32), arrays)
        return Ring(native, lambda held: GpuBuffer(held, gpu, stream))

    register_all = register
    register_all_gpu = register_gpu

    def transmitter(
        self, channel: int, *, slots: int = 1024, max_payload: int = 1472
    ) -> Transmitter:
        """Opens a queue of `slots` datagrams, sent from this channel's own address and port."""
        shape = unsigned("slots", slots), unsigned("max_payload", max_payload)
        return Transmitter(self._open().transmitter(unsigned("channel", channel, 16), *shape))

    def start(self) -> None:
        """Tells a replaying card that all CLOPs are registered. The first wait does the same."""
        self._open().start()

    def format(self, channels: Iterable[int] = ()) -> Format:
        """What the records of these channels are, for `Array`. By default, all. They must agree.

        This asks the card, so keep the answer.
        """
        last = {channel: stage for stage in self.stats()["stages"] for channel in stage["channels"]}
        known, formats = range(self.channels), set()
        for channel in list(channels) or known:
            if channel not in known:
                raise _native.RefusedError(
                    f"the card has no channel {channel}\nhelp: give one below {len(known)}"
                )
            formats.add(Format.of_stage(last.get(channel, {})))
        if len(formats) > 1:
            raise _native.RefusedError(
                "the channels have records of different formats\nhelp: take one channel at a time"
            )
        return formats.pop()

    def stats(self) -> dict[str, Any]:
        """The card's ledger, as `nanet-emu stats --json` prints it."""
        return dict(json.loads(self._open().stats_json()))

    def close(self) -> None:
        """Lets go of the device. Its rings and transmitters work until they are closed in turn."""
        self._native = None

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open(self) -> _native.Device:
        native = self._native
        if native is None:
            raise ValueError("the device is closed: use it inside its `with` block")
        return native


def _piece(memory: BytesLike) -> tuple[object, int, int]:
    # While this export lives, the owner can be neither freed nor resized.
    export = exported(memory)
    if export.readonly or not export.c_contiguous:
        raise ValueError("a piece of memory is read-only or strided: give a fresh array")
    array = np.frombuffer(export, np.uint8)
    return array, array.ctypes.data, array.nbytes
