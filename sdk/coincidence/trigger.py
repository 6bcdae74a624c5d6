"""A coincidence trigger: python trigger.py ADDRESS PORT > events.bin

It sends each event's time to that address, and writes the 2 us of hits around it. trigger.cpp does
the same. See docs/guides/hits.md.
"""

import struct
import sys

import numpy as np
from numpy.typing import NDArray

import clop

HIT = np.dtype([("time", "<u4"), ("channel", "<u2"), ("charge", "<u2")])
# An event: so many boards have a hit of this charge, within this many ns from the first.
BOARDS, CHARGE, WINDOW = 3, 100, 50
KEPT = 2000


class Trigger:
    def __init__(self) -> None:
        self.run = self.start = -1
        # The times and boards of the slice's large hits, from each of its parts.
        self.parts: list[NDArray[np.uint64]] = []
        # The end of the last event's window. No other begins before it.
        self.ready = 0

    def find(self, slice: clop.Slice) -> list[int]:
        """The events that begin in a slice. Its overlap completes those at its end."""
        if slice.is_stray:
            return []
        if slice.run != self.run:
            self.ready = 0
        if (slice.run, slice.start) != (self.run, self.start):
            self.run, self.start, self.parts = slice.run, slice.start, []
        large = slice.hits["charge"] >= CHARGE
        self.parts.append(np.stack([slice.times[large], slice.source_numbers[large]]))
        if slice.has_more:
            return []

        hits = np.hstack(self.parts)
        times, boards = hits[:, hits[0].argsort(kind="stable")]
        ends, events = times.searchsorted(times + np.uint64(WINDOW)), []
        for first in np.flatnonzero(ends - np.arange(len(ends)) >= BOARDS):
            time = int(times[first])
            if self.ready <= time < slice.end and len(set(boards[first : ends[first]])) >= BOARDS:
                events.append(time)
                self.ready = time + WINDOW
        return events


def save(look_back: clop.LookBack) -> None:
    for answer in look_back.answers():
        record = answer.slice.record.tobytes()
        header = struct.pack("<QII", answer.tag, answer.coverage.value, len(record))
        sys.stdout.buffer.write(header + record)
    sys.stdout.buffer.flush()


def main(address: str, port: str) -> None:
    with clop.Device() as device, device.transmitter(0) as transmitter, device.register() as ring:
        trigger, look_back = Trigger(), clop.LookBack(ring, HIT)
        for buffer in ring:
            for slice in look_back.slices(buffer):
                for time in trigger.find(slice):
                    transmitter.send(struct.pack("<Q", time), (address, int(port)))
                    look_back.request(time - KEPT // 2, KEPT, tag=time)
            save(look_back)
        look_back.end()
        save(look_back)
        transmitter.flush()


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit("usage: trigger.py ADDRESS PORT > events.bin")
    main(*sys.argv[1:])
