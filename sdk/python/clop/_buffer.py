"""A held buffer, and its NumPy views."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from ipaddress import IPv6Address

import numpy as np
from numpy.typing import NDArray

from . import _native

ROW = np.dtype(
    [
        ("offset", np.uint32),
        ("length", np.uint32),
        ("arrival", np.uint64),
        ("address", np.uint8, 16),
        ("port", np.uint16),
        ("channel", np.uint16),
        ("missing_before", np.uint32),
    ]
)
"""One row of a side table. An IPv4 address is held as ::ffff:a.b.c.d."""

DETAIL = np.dtype(
    [
        ("nic_time", np.uint64),
        ("destination_address", np.uint8, 16),
        ("destination_port", np.uint16),
        ("starts_run", np.bool_),
        ("is_stray", np.bool_),
        ("queue_wait", np.uint32),
    ]
)
"""One row of a detail table, to which later releases may add fields.

`nic_time` is when the NIC received the record, on its own clock; 0 if the driver does not say.
`starts_run` marks the record at which a stage found that the keys restart, and `is_stray` one for
which it found no place in the order. `queue_wait` is its nanoseconds in the link's queue before its
arrival; 0 unless the card runs with `--queue-times`.
"""


def sender(row: np.void) -> tuple[str, int]:
    """The address and port in a row, in the form that `Transmitter.send` takes."""
    return _address(row["address"]), int(row["port"])


def destination(detail: np.void) -> tuple[str, int] | None:
    """The address and port that a record's datagram was sent to, if the card knows them."""
    port = int(detail["destination_port"])
    return (_address(detail["destination_address"]), port) if port else None


def _address(octets: NDArray[np.uint8]) -> str:
    address = IPv6Address(octets.tobytes())
    return str(address.ipv4_mapped or address)


@dataclass(frozen=True, kw_only=True)
class Event:
    """The closing of a buffer."""

    sequence: int
    """Counts this CLOP's buffers from 0, without gaps."""
    index: int
    """The sequence number modulo the buffer count."""
    address: int
    bytes: int
    records: int
    reason: str
    """`full`, `timeout` or `flush`."""
    first_arrival: int
    last_arrival: int
    closed_at: int
    lost: int
    """Records lost to this CLOP since the previous event."""
    clop: int = 0
    """Which of the ring's CLOPs the buffer belongs to: see `Device.register`."""
    strays: int = 0
    """How many of its records a stage passed on without a place in the order."""
    restarts: int = 0
    """At how many of its records a stage found that the keys restart."""


class _Span:
    """Read-only bytes. NumPy keeps this object, and so the buffer, as long as any view."""

    def __init__(self, held: _native.Held, address: int, size: int) -> None:
        self._held = held
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": (size,),
            "data": (address, True),
        }


class Buffer(AbstractContextManager["Buffer"]):
    """A closed buffer, which the card gets back once it is released and no view of it lives.

    The card fills buffers in order, so one that is kept blocks the ring: copy what must last.
    """

    def __init__(self, held: _native.Held) -> None:
        self._held: _native.Held | None = held
        self.event = Event(**held.event())

    @property
    def data(self) -> NDArray[np.uint8]:
        """A view of the records, back to back, with any alignment padding between them."""
        held = self._hold()
        return np.asarray(_Span(held, *held.data()))

    @property
    def side_table(self) -> NDArray[np.void]:
        """A view of the side table: one `ROW` for each record."""
        held = self._hold()
        return np.asarray(_Span(held, *held.side_table())).view(ROW)

    @property
    def details(self) -> NDArray[np.void] | None:
        """A view of one `DETAIL` for each record, if the CLOP was registered with `details`."""
        held = self._hold()
        span = held.details()
        return None if span is None else np.asarray(_Span(held, *span)).view(DETAIL)

    def records(self) -> Iterator[NDArray[np.uint8]]:
        """A view of each record."""
        data, spans = self.data, self.side_table[["offset", "length"]].tolist()
        return (data[offset : offset + length] for offset, length in spans)

    def release(self) -> None:
        """Lets go of the buffer. Views already made stay valid, and keep it from the card."""
        self._held = None

    def __exit__(self, *_: object) -> None:
        self.release()

    def _hold(self) -> _native.Held:
        held = self._held
        if held is None:
            raise ValueError(
                "the buffer is released: copy its data first, or take it with `wait` to keep it"
            )
        return held
