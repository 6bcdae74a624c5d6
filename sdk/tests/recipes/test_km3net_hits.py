"""Real datagrams beside km3pipe. They are of one module, so those of a string are ours."""

import struct

import numpy as np
from km3net_testdata import data_path
from rig import Datagram
from traffic import arrays, disorder, lose, play, with_and_without_faults

import clop


def read(outcome):
    """Each hit's time, module, tube and time over threshold."""
    rows = []
    for record in outcome.records:
        got = clop.Slice(record, arrays.CLB_HIT)
        modules = np.array([source.stream for source in got.sources])[got.source_numbers]
        columns = got.times, modules, got.hits["pmt"], got.hits["tot"]
        rows += zip(*(column[got.own].tolist() for column in columns), strict=True)
    assert [row[0] for row in rows] == sorted(row[0] for row in rows)
    return sorted(rows)


def test_real_datagrams(tmp_path):
    from km3pipe.io.clb import CLBPump  # It takes seconds, which each worker would pay.

    path, sent, wanted = data_path("daq/clb.dqd"), [], []
    with open(path, "rb") as file:
        while length := int.from_bytes(file.read(4), "little"):
            sent.append(Datagram(20_000 * len(sent), ("10.0.1.1", 56015), 56015, file.read(length)))
    for blob in CLBPump(file=path):
        info, hits = blob["PacketInfo"], blob["Hits"]
        base = int(info.timestamp[0]) * 10**9 + int(info.ns_ticks[0]) * 16
        wanted += [(base + time, int(info.dom_id[0]), pmt, tot) for pmt, time, tot in hits.tolist()]
    assert len(wanted) == 599
    assert read(play("km3net-hits", sent, tmp_path)) == sorted(wanted)


@with_and_without_faults
def test_a_string_of_modules_with_the_longer_header(seed, tmp_path):
    rng, sent = np.random.default_rng(0), {}
    for tenth in range(17_000_000_008, 17_000_000_012):
        for module in range(808_951_763, 808_951_763 + 18):
            times = np.sort(rng.integers(10**8, size=1000)).tolist()
            hits = [(time % 31, time, 1 + time % 255) for time in times]
            for n, first in enumerate(range(0, len(hits), 238)):
                some, clock = hits[first : first + 238], (tenth // 10, tenth % 10 * 6_250_000)
                header = struct.pack(">4s5I", b"TTDC", 42, n, *clock, module)
                header += struct.pack(">2I8x", 1 << 31, (n == 4) << 31)
                payload = header + b"".join(struct.pack(">BIB", *hit) for hit in some)
                at = (tenth % 100 * 10**8 + some[-1][1]) // 1000
                datagram = Datagram(at, (f"10.0.1.{module % 256}", 56015), 56015, payload)
                sent[datagram] = [(tenth * 10**8 + t, module, pmt, tot) for pmt, t, tot in some]
    arrived = lose(sorted(sent, key=lambda datagram: datagram.microseconds), seed)
    outcome = play("km3net-hits", disorder(arrived, seed, 30_000), tmp_path)
    assert read(outcome) == sorted(hit for datagram in arrived for hit in sent[datagram])
