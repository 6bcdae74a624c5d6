"""Writes 20 ms of eight boards' noise, with some events in it: python boards.py run.pcapng"""

import struct
import sys

import numpy as np
from numpy.typing import NDArray

from clop.testing import Datagram, write_capture

BOARDS = 8
HITS_IN_A_DATAGRAM = 50


def simulate(events: NDArray[np.int64], noise: int, span: int) -> list[Datagram]:
    """Half of the boards see each event, within 40 ns. Each also has `noise` hits in `span` ns."""
    rng, datagrams = np.random.default_rng(1), []
    sees = rng.permuted(np.tile(np.arange(BOARDS) % 2 == 0, (len(events), 1)), axis=1)
    for board in range(BOARDS):
        hits = [(t + rng.integers(40), rng.integers(100, 900)) for t in events[sees[:, board]]]
        hits += zip(rng.integers(span, size=noise), rng.integers(120, size=noise), strict=True)
        hits.sort()
        for first in range(0, len(hits), HITS_IN_A_DATAGRAM):
            some = hits[first : first + HITS_IN_A_DATAGRAM]
            base, at = some[0][0], int(some[-1][0]) + 10_000 * board
            words = [struct.pack("<IHH", t - base, rng.integers(64), charge) for t, charge in some]
            payload = struct.pack("<Q", base) + b"".join(words)
            datagrams.append(Datagram(payload, at=at, sender=(f"192.0.2.{10 + board}", 5000)))
    return sorted(datagrams, key=lambda datagram: datagram.at)


if __name__ == "__main__":
    # Every tenth event lies on the edge of a slice.
    write_capture(sys.argv[1], simulate(np.arange(1, 200) * 100_000 - 20, 5000, 20_000_000))
