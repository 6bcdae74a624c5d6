"""NA62's RICH from Python: merged events as arrays, answers for L0, and a seeded simulator.

Coarse times count ticks of `TICK_NS` nanoseconds, and fine times 256ths of a tick.
"""

from ._events import TICK_NS, Events, read_events
from ._mtp import PRIMITIVE, RICH, read_mtp, write_mtp
from ._simulator import RING, TRUTH, Simulation, simulate, tube_positions

__all__ = [
    "PRIMITIVE",
    "RICH",
    "RING",
    "TICK_NS",
    "TRUTH",
    "Events",
    "Simulation",
    "read_events",
    "read_mtp",
    "simulate",
    "tube_positions",
    "write_mtp",
]
