"""M2EGP events, as one array for each field."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .._arguments import BytesLike, exported
from .._buffer import Buffer

TICK_NS = 24.951059536


@dataclass(frozen=True, kw_only=True, eq=False)
class Events:
    """Events in read-only arrays. These are copies, so they do not keep a buffer from the card."""

    coarse: NDArray[np.uint32]
    fine: NDArray[np.uint8]
    counts: NDArray[np.int64]
    """How many hits each event has."""
    hits_by_board: NDArray[np.uint8]
    """For each event, a row of the four boards' counts."""
    hits: NDArray[np.uint16]
    """The tube ids of all events, back to back: 512 x board + channel."""
    record: NDArray[np.uint32]
    """Each event's row in the buffer's side table."""
    malformed: int
    """How many records `skip_malformed` left out, wholly or from some event on."""

    def __len__(self) -> int:
        return len(self.counts)

    @cached_property
    def offsets(self) -> NDArray[np.int64]:
        """Event `n` has `hits[offsets[n] : offsets[n + 1]]`."""
        return np.concatenate([np.zeros(1, np.int64), np.cumsum(self.counts)])

    @cached_property
    def event_of_hit(self) -> NDArray[np.int64]:
        """The event that each of `hits` belongs to, for `np.bincount` and the like."""
        return np.repeat(np.arange(len(self), dtype=np.int64), self.counts)

    @cached_property
    def nanoseconds(self) -> NDArray[np.float64]:
        """Each event's time since its burst began."""
        return (self.coarse + self.fine.astype(np.float64) / 256) * TICK_NS


def read_events(source: Buffer | BytesLike, *, skip_malformed: bool = False) -> Events:
    """The events in a buffer from the `na62-rich` stage, or in bytes that hold them back to back.

    Anything else raises ValueError, unless `skip_malformed` has it counted and left out.
    """
    if isinstance(source, Buffer):
        data, table = source.data.tobytes(), source.side_table
        spans = np.column_stack([table["offset"], table["length"]]).astype(np.uint64)
    else:
        data = exported(source).tobytes()
        spans = np.array([0, len(data)], np.uint64)
    columns, malformed = _native.read_m2egp(data, spans.tobytes(), bool(skip_malformed))
    return Events(
        coarse=np.frombuffer(columns["coarse"], np.uint32),
        fine=np.frombuffer(columns["fine"], np.uint8),
        counts=np.frombuffer(columns["counts"], np.int64),
        hits_by_board=np.frombuffer(columns["hits_by_board"], np.uint8).reshape(-1, 4),
        hits=np.frombuffer(columns["hits"], np.uint16),
        record=np.frombuffer(columns["record"], np.uint32),
        malformed=malformed,
    )
