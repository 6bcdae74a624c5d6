"""Sending through the card."""

import time
from contextlib import AbstractContextManager
from dataclasses import dataclass
from ipaddress import ip_address

from . import _native
from ._arguments import BytesLike, exported, nanoseconds, unsigned

_FLUSH_PERIOD = 50e-6


@dataclass(frozen=True, kw_only=True)
class TransmitTotals:
    """What has become of a transmitter's datagrams. The rest of `queued` are still waiting."""

    queued: int
    sent: int
    dropped: int


@dataclass(frozen=True, kw_only=True)
class Receipt:
    """What the card did with one datagram."""

    time: int
    """When it was handed to the link or dropped, by `now`, also under replay."""
    was_dropped: bool


class Transmitter(AbstractContextManager["Transmitter"]):
    """A send queue, from `Device.transmitter`. It goes on working after the stream has ended."""

    def __init__(self, native: _native.Transmitter) -> None:
        self._native = native

    def send(self, payload: BytesLike, to: tuple[str, int]) -> None:
        """Queues one datagram for an IP address and port.

        If the queue is full, a live card raises QueueFullError, and a replay waits.
        """
        address, port = ip_address(to[0]), unsigned("a port", to[1], 16)
        self._native.send(exported(payload).tobytes(), address, port)

    def flush(self, timeout: float | None = None) -> None:
        """Waits until the card has sent or dropped all that is queued. Raises TimeoutError."""
        deadline = _native.now() + nanoseconds("timeout", timeout)
        while not self._native.is_flushed():
            if _native.now() >= deadline:
                raise TimeoutError(f"the send queue did not empty within {timeout} s")
            time.sleep(_FLUSH_PERIOD)

    def totals(self) -> TransmitTotals:
        """The totals so far."""
        queued, sent, dropped = self._native.totals()
        return TransmitTotals(queued=queued, sent=sent, dropped=dropped)

    def receipt(self, number: int) -> Receipt | None:
        """What became of a datagram. They are numbered from 0, in the order of queueing.

        None while it waits, and again once `slots` later ones have been queued.
        """
        found = self._native.receipt(unsigned("number", number))
        return None if found is None else Receipt(time=found[0], was_dropped=found[1])

    def close(self) -> None:
        """Gives the queue up, after waiting up to a second for what is still in it."""
        self._native.close()

    def __exit__(self, *_: object) -> None:
        self.close()
