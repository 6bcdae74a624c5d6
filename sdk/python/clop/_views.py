"""Finding the NumPy views that keep a released buffer from the card."""

import sys
import warnings
from weakref import ref

from . import _native
from ._buffer import Buffer


class KeptViews:
    """Follows one ring's buffers, without keeping any of them alive."""

    def __init__(self) -> None:
        self._lent: dict[tuple[int, int], tuple[ref[Buffer], ref[object]]] = {}
        self._latest: dict[int, int] = {}

    def note(self, buffer: Buffer, held: object) -> None:
        clop, index = buffer.event.clop, buffer.event.index
        self._lent[clop, index] = ref(buffer), ref(held)
        self._latest[clop] = index

    def warn_if_blocking(self, ring: _native.Ring) -> None:
        """Warns once for each buffer that the card needs next, and that only views still hold."""
        for clop, latest in self._latest.items():
            key = clop, (latest + 1) % (ring.buffers_of(clop) or 1)
            if key not in self._lent:
                continue
            buffer, held = (weak() for weak in self._lent[key])
            if held is not None and not (isinstance(buffer, Buffer) and buffer._held is not None):
                del self._lent[key]
                warnings.warn(
                    "the ring is blocked by a view of a released buffer: keep a `.copy()` instead",
                    RuntimeWarning,
                    stacklevel=_callers_level(),
                )


def _callers_level() -> int:
    """The `stacklevel` of the first frame outside this package."""
    # Not `inspect.stack`, whose cycle of references would itself keep the buffer from the card.
    level = 1
    while sys._getframe(level).f_globals.get("__package__") == __package__:
        level += 1
    return level
