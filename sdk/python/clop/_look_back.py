"""The raw data around a trigger."""

import operator
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum

from numpy.typing import DTypeLike

from . import _native
from ._arguments import BytesLike, unsigned
from ._buffer import Buffer
from ._ring import Ring
from ._slice import Slice


class Coverage(Enum):
    """How much of its window an `Answer` has. If several hold, it is the last of them."""

    WHOLE = 0
    """All hits that the card has delivered for it, which may be none."""
    INCOMPLETE = 1
    """A source was absent, or slices were lost on their way to the ring."""
    NOT_YET = 2
    """Its end has not come. For a request that waited, the run or the stream ended first."""
    PARTLY_TOO_OLD = 3
    """Its start is no longer held, or lies before the run's first slice."""
    TOO_OLD = 4


@dataclass(frozen=True, eq=False)
class Answer:
    """The hits in a window of time. It is a copy, so it keeps no buffer from the card."""

    tag: int
    coverage: Coverage
    slice: Slice
    """Its `start` and `end` are the part of the window that was there."""


class LookBack:
    """Holds the latest slices of one `hits` stage, and answers with all hits in a window of time.

    It keeps a quarter of the ring's buffers, so register more of them to look further back.
    `dtype` is that of a `Slice`.
    """

    def __init__(self, ring: Ring[Buffer], dtype: DTypeLike | None = None) -> None:
        self._native = _native.LookBack(ring._open())
        self._dtype = dtype

    def slices(self, buffer: Buffer) -> Iterator[Slice]:
        """Takes the ring's next buffer, and gives its slices. Give it every buffer.

        Requests are in the time of the run whose slice was given last. A stray is given too, but
        is in no answer.
        """
        if not isinstance(buffer, Buffer):
            raise TypeError("a look-back needs buffers in host memory: use `register`")
        self._native.push(buffer._hold())
        return map(self._read, buffer.records())

    def request(self, start: int, length: int, tag: int = 0) -> None:
        """Asks for the hits from `start` on, for `length`. `start` may be below zero.

        Each request gets one of the `answers`, with its `tag`, as soon as the whole window has
        come. If 65,536 requests wait, the furthest gives up.
        """
        self._native.request(*_window(start, length), unsigned("tag", tag))

    def answers(self) -> Iterator[Answer]:
        """Takes the answers that are ready."""
        while found := self._native.next_answer():
            yield self._answer(*found)

    def get(self, start: int, length: int) -> Answer:
        """What it has of that window now."""
        return self._answer(*self._native.get(*_window(start, length)))

    def end(self) -> None:
        """Says that the stream has ended. It answers all that waits, and releases its buffers."""
        self._native.end()

    def _read(self, record: BytesLike) -> Slice:
        found = Slice(record, self._dtype)
        self._native.next_slice()
        return found

    def _answer(self, tag: int, coverage: int, record: bytes) -> Answer:
        return Answer(tag, Coverage(coverage), Slice(record, self._dtype))


def _window(start: int, length: int) -> tuple[int, int]:
    return operator.index(start) % 2**64, unsigned("length", length)
