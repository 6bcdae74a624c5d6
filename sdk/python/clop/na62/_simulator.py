"""A seeded RICH: true events, and the four boards' packets for them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import _native
from .._arguments import nanoseconds, unsigned
from ..testing import Datagram
from ._events import Events, read_events

TRUTH = np.dtype(
    [("at", np.uint64), ("burst", np.uint32), ("number", np.uint32), ("rings", np.uint32)]
)
"""An event's nanoseconds since the first burst began, burst, number in that, and ring count."""

RING = np.dtype(
    [
        ("event", np.uint32),
        ("x", np.float32),
        ("y", np.float32),
        ("radius", np.float32),
        ("hits", np.uint32),
    ]
)
"""A true ring: its event's index, its circle in mm, and how many tubes it fired."""

_BOARDS = [(f"192.0.2.{10 + board}", 5000) for board in range(4)]


@dataclass(frozen=True, kw_only=True, eq=False)
class Simulation:
    """What `simulate` gives."""

    datagrams: list[Datagram]
    """The boards' packets, for `Card.play`. They come from 192.0.2.10 to 192.0.2.13."""
    events: Events
    """What the `na62-rich` stage should make of them."""
    m2egp: bytes
    """The same, as the bytes that it should emit."""
    truth: NDArray[np.void]
    """One `TRUTH` for each event."""
    rings: NDArray[np.void]
    """One `RING` for each ring, by rising event."""
    ring_hits: NDArray[np.uint16]
    """The tube ids of all rings, back to back."""


def simulate(
    count: int,
    *,
    seed: int = 1,
    rate: float = 100_000,
    rings: int | tuple[int, int] = (1, 2),
    ring_hits: float = 13,
    stray_hits: float = 2,
    burst_events: int | None = None,
    pause: float = 0,
    format: Literal["mgp", "mep"] = "mgp",
    frame: float = 100e-6,
    skew: Sequence[float] = (0, 0, 0, 0),
    max_payload: int = 1452,
) -> Simulation:
    """Simulates `count` events. The same arguments always give the same ones.

    rate: the mean events a second, from 1 to one a tick.
    rings: how many an event has, or the least and the most.
    ring_hits, stray_hits: the mean hits of a ring, and of an event beside its rings; up to 200.
    burst_events, pause: a burst's length, by default 5 s of events, and the quiet time after it.
    format: `mgp` for the `na62-rich` stage, or `mep` for `na62-mep`.
    frame, skew: how long the boards gather before they send, and each board's delay.
    """
    if format not in ("mgp", "mep"):
        raise ValueError(f"format cannot be {format!r}: give 'mgp' or 'mep'")
    if len(skew) != len(_BOARDS):
        raise ValueError(f"skew cannot have {len(skew)} delays: give one for each of four boards")
    least, most = rings if isinstance(rings, Sequence) else (rings, rings)
    burst = None if burst_events is None else unsigned("burst_events", burst_events, 32)
    columns, packets = _native.simulate(
        {
            "count": unsigned("count", count),
            "seed": unsigned("seed", seed),
            "rate": float(rate),
            "rings": (unsigned("rings", least, 8), unsigned("rings", most, 8)),
            "ring_hits": float(ring_hits),
            "stray_hits": float(stray_hits),
            "burst_events": burst,
            "pause": nanoseconds("pause", pause),
            "is_mep": format == "mep",
            "frame": nanoseconds("frame", frame),
            "skew": [nanoseconds("skew", delay) for delay in skew],
            "max_payload": unsigned("max_payload", max_payload),
        }
    )
    return Simulation(
        datagrams=[Datagram(data, at=at, sender=_BOARDS[board]) for at, board, data in packets],
        events=read_events(columns["m2egp"]),
        m2egp=columns["m2egp"],
        truth=np.frombuffer(columns["events"], TRUTH),
        rings=np.frombuffer(columns["rings"], RING),
        ring_hits=np.frombuffer(columns["ring_hits"], np.uint16),
    )


def tube_positions(ids: ArrayLike) -> NDArray[np.float32]:
    """A row of x and y in mm for each hit id, or of NaN where there is no such tube.

    This is the simulator's map, and not the real detector's.
    """
    index = np.asarray(ids)
    # The last id has no tube, so it stands for all that are out of range.
    return np.take(_map(), np.where(index < 0, len(_map()), index.astype(np.int64)), 0, mode="clip")


@cache
def _map() -> NDArray[np.float32]:
    return np.frombuffer(_native.tube_positions(), np.float32).reshape(-1, 2)
