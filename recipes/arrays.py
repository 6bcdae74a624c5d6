"""What the `array` stage leaves to an application: levels, and fields of several widths."""

import numpy as np
from numpy.typing import NDArray

import clop

# Use them as `LEVELS[array.values] * array.valid`, since the zeros of a hole are a code too.
VDIF_LEVELS = np.array([-3.316505, -1, 1, 3.316505], np.float32)
MARK5B_LEVELS = VDIF_LEVELS[[0, 2, 1, 3]]

# Use it as `array.values.view(VELODYNE_BLOCK)`. The units are 0.01 degrees and 2 mm.
VELODYNE_BLOCK = np.dtype(
    [
        ("flag", ">u2"),
        ("azimuth", "<u2"),
        ("lasers", [("distance", "<u2"), ("intensity", "u1")], 32),
    ]
)

# Use these as `clop.Slice(record, ESS_VMM3)`. The ADC has 10 bits, and bit 15 is "over threshold".
ESS_VMM3 = np.dtype(
    [
        ("fiber", "u1"),
        ("fen", "u1"),
        ("length", "<u2"),
        ("seconds", "<u4"),
        ("ticks", "<u4"),
        ("bc", "<u2"),
        ("adc", "<u2"),
        ("geo", "u1"),
        ("tdc", "u1"),
        ("vmm", "u1"),
        ("channel", "u1"),
    ]
)
CLB_HIT = np.dtype([("pmt", "u1"), ("time", ">u4"), ("tot", "u1")])


def clb_hits(time_slice: clop.Merged) -> dict[int, tuple[NDArray[np.void], bool]]:
    """For each module's id, a new array of its hits, and whether all its datagrams came."""
    by_module: dict[int, list[NDArray[np.uint8]]] = {}
    for fragment in time_slice.fragments:
        by_module.setdefault(int(fragment.data[20:24].view(">u4")[0]), []).append(fragment.data)
    hits = {}
    for module, datagrams in by_module.items():
        last = datagrams[-1][:40].view(">u4")
        sequence_number, is_trailer = last[2], last[7] >> 31
        is_whole = bool(is_trailer and sequence_number == len(datagrams) - 1)
        hits[module] = np.concatenate([data[40:] for data in datagrams]).view(CLB_HIT), is_whole
    return hits
