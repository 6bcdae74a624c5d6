"""A registered CLOP, and waiting on it."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic

from . import _native
from ._arguments import nanoseconds
from ._buffer import Buffer
from ._gpu import GpuBuffer
from ._views import KeptViews

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    _B = TypeVar("_B", bound=Buffer | GpuBuffer, covariant=True, default=Buffer)
else:
    from typing import TypeVar  # which takes no default before Python 3.13

    _B = TypeVar("_B", bound=Buffer | GpuBuffer, covariant=True)

# How often a wait returns to the interpreter, so that it can handle Ctrl-C or a closed ring.
_SIGNAL_CHECK_NS = 50_000_000


@dataclass(frozen=True, kw_only=True)
class Totals:
    """Buffers closed, the records and bytes in them, and records lost, since registration."""

    buffers: int
    records: int
    bytes: int
    lost: int


class Ring(AbstractContextManager["Ring[_B]"], Generic[_B]):
    """A CLOP, or those of one `Device.register`. It serves one wait at a time."""

    def __init__(self, native: _native.Ring, wrap: Callable[[Any], _B]) -> None:
        self._wrap = wrap
        self._native: _native.Ring | None = native
        self._views = KeptViews()

    def wait(self, timeout: float | None = None) -> _B | None:
        """The next buffer, or None at the end of the stream. Raises TimeoutError."""
        found = wait_any([self], timeout)
        return None if found is None else found[1]

    def __iter__(self) -> Iterator[_B]:
        """Each buffer to the end of the stream, released when the loop moves on."""
        while (buffer := self.wait()) is not None:
            with buffer:
                yield buffer

    async def __aiter__(self) -> AsyncIterator[_B]:
        """The same under asyncio. Other tasks run between buffers, and cancelling loses none."""
        while True:
            await asyncio.sleep(0)
            try:
                buffer = self.wait(0)
            except TimeoutError:
                await _readable(self.fileno())
                continue
            if buffer is None:
                return
            with buffer:
                yield buffer

    def fileno(self) -> int:
        """A descriptor that is readable when there is news.

        Then call `wait(0)` until it raises TimeoutError, which arms the descriptor again.
        """
        return self._open().fileno()

    def totals(self) -> Totals:
        """The totals so far."""
        buffers, records, size, lost = self._open().totals()
        return Totals(buffers=buffers, records=records, bytes=size, lost=lost)

    def finish(self) -> None:
        """Leaves without loss: the stream ends after the records that the ring has matched so far.

        Read on to its end. The next registration takes over at the next record. Any thread may
        call this, and so may a signal handler.
        """
        self._open().finish()

    def close(self) -> None:
        """Deregisters the CLOP, and ends another thread's wait. Held buffers stay valid."""
        native, self._native = self._native, None
        if native is not None:
            native.close()

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open(self) -> _native.Ring:
        native = self._native
        if native is None:
            raise ValueError("the ring is closed: use it inside its `with` block")
        return native


async def _readable(descriptor: int) -> None:
    """Waits for news on a ring's descriptor, or until it is time to see whether it is closed."""
    # A copy, since another task may close the ring while the event loop watches it.
    loop, news, copy = asyncio.get_running_loop(), asyncio.Event(), os.dup(descriptor)
    timer = loop.call_later(_SIGNAL_CHECK_NS / 1e9, news.set)
    try:
        loop.add_reader(copy, news.set)
        await news.wait()
    finally:
        timer.cancel()
        loop.remove_reader(copy)
        os.close(copy)


def wait_any(rings: Sequence[Ring[_B]], timeout: float | None = None) -> tuple[int, _B] | None:
    """The oldest buffer of any of `rings`, after its ring's position among them.

    None once every stream has ended. Raises TimeoutError. If a ring has failed, the `position` of
    the `Error` says which, and the wait can go on without it.
    """
    left = nanoseconds("timeout", timeout)
    deadline = _native.now() + left
    while True:
        natives = [ring._open() for ring in rings]
        found, ended = _native.wait_any(natives, min(left, _SIGNAL_CHECK_NS))
        if found is not None:
            position, held = found
            buffer = rings[position]._wrap(held)
            if isinstance(buffer, Buffer):
                rings[position]._views.note(buffer, held)
            return position, buffer
        if ended:
            return None
        for ring, native in zip(rings, natives, strict=True):
            ring._views.warn_if_blocking(native)
        if left <= _SIGNAL_CHECK_NS:
            raise TimeoutError(f"no buffer closed within {timeout} s")
        left = max(deadline - _native.now(), 0)
