"""Reading the slices of `hits`."""

import struct
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ._arguments import BytesLike
from ._buffer import sender

# See "hits" in docs/reference/stages.md.
_TRAILER = struct.Struct("<4Q5I4xH2?H2s")
_ENTRY = np.dtype(
    [
        ("stream", "<u8"),
        ("is_absent", "<u4"),
        ("channel", "<u2"),
        ("port", "<u2"),
        ("address", "u1", 16),
    ]
)
_NO_CHANNEL = 0xFFFF
_NO_SLICE = "the record is not a slice, or is cut off: check `--stage`"


@dataclass(frozen=True, kw_only=True)
class HitSource:
    """Something that sends hits."""

    channel: int | None
    sender: tuple[str, int] | None
    """Its address and port, if it has ever sent anything."""
    stream: int
    """The value of the stage's `stream`, or zero."""
    is_absent: bool
    """Whether the slice went out without waiting for it, and has none of its hits."""


class Slice:
    """A record from the `hits` stage: all sources' hits in one slice of time, in order.

    `dtype` describes one hit. Any other record, or a dtype of another size, raises ValueError.
    """

    hits: NDArray[Any]
    """A view of the hits, with the overlap. Without a `dtype`, each is a row of bytes."""
    times: NDArray[np.uint64]
    """A view of each hit's time: the stage's `time` plus its `base`."""
    source_numbers: NDArray[np.uint16]
    """A view of each hit's place in `sources`."""
    overlap: int
    """So many of the hits, the last, belong to the next slice."""
    start: int
    end: int
    """The first time of the next slice, and so of the overlap."""
    overlap_end: int
    wrap: int | None
    """Where the times return to zero, if they do."""
    run: int
    """How many times the stage had found that the times restart, before this slice."""
    part: int
    """How many records of the same slice came before this one."""
    has_more: bool
    """Whether the next record goes on with this slice."""
    is_stray: bool
    """Whether it has no place in the order, as when its hits' times are wild."""
    record: NDArray[np.uint8]
    """A view of the whole record."""

    def __init__(self, record: BytesLike, dtype: DTypeLike | None = None) -> None:
        self.record = data = np.frombuffer(record, np.uint8)
        if data.size < _TRAILER.size:
            raise ValueError(_NO_SLICE)
        trailer = _TRAILER.unpack(data[-_TRAILER.size :].tobytes())
        self.start, self.end, self.overlap_end, wrap, count, self.overlap, size = trailer[:7]
        self.part, self.run, sources, self.has_more, self.is_stray, length, magic = trailer[7:]
        self.wrap = wrap or None
        times_at = (count * size + 7) // 8 * 8
        table_at = (times_at + 10 * count + 7) // 8 * 8
        is_whole = table_at + sources * _ENTRY.itemsize + length == data.size
        if magic != b"HS" or not is_whole or length < _TRAILER.size or self.overlap > count:
            raise ValueError(_NO_SLICE)

        hit = np.dtype((np.uint8, (size,)) if dtype is None else dtype)
        if count and hit.itemsize != size:
            raise ValueError(
                f"the dtype has {hit.itemsize} bytes, and a hit has {size}: give it that `itemsize`"
            )
        self.hits = np.frombuffer(data.data, hit, count)
        self.times = data[times_at:][: 8 * count].view("<u8")
        self.source_numbers = data[times_at + 8 * count :][: 2 * count].view("<u2")
        self._table = data[table_at:-length].view(_ENTRY)

    @property
    def own(self) -> slice:
        """Picks the hits that are not overlap, as in `times[own]`."""
        return slice(len(self.times) - self.overlap)

    @property
    def sources(self) -> list[HitSource]:
        """All the stage's sources, by their numbers."""
        return [
            HitSource(
                channel=None if row["channel"] == _NO_CHANNEL else int(row["channel"]),
                sender=sender(row) if row["address"].any() else None,
                stream=int(row["stream"]),
                is_absent=bool(row["is_absent"]),
            )
            for row in self._table
        ]
