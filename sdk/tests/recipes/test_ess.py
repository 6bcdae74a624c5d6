"""The datagrams are ours, from the published source. No outside reader checks them here."""

import struct

import numpy as np
from rig import Datagram
from traffic import arrays, disorder, lose, play, with_and_without_faults

import clop

READOUT = struct.Struct("<BBHII8s")
TICKS = 88_052_500
# 0.1 s before a second ends.
START = 1_700_000_000 * TICKS - TICKS // 10


def traffic():
    """Each datagram, with the time, queue and bytes of its readouts."""
    rng, sent = np.random.default_rng(0), {}
    for queue in range(4):
        times = np.sort(START + rng.integers(TICKS // 5, size=3000))
        for n, some in enumerate(np.array_split(times, 10)):
            readouts = [
                (t, queue, READOUT.pack(2 * queue, t % 3, 20, *divmod(t, TICKS), rng.bytes(8)))
                for t in rng.permutation(some).tolist()
            ]
            # The second of these is a heartbeat.
            for number, own in (2 * n, readouts), (2 * n + 1, []):
                version, pulse = queue % 2, divmod(START, TICKS)
                length = 30 + 2 * version + 20 * len(own)
                header = struct.pack("<xB3sBHBx", version, b"ESS", 0x48, length, queue)
                header += struct.pack("<5I", *pulse, *pulse, number) + bytes(2 * version)
                at = (int(some[-1]) - START) * 10**6 // TICKS
                payload = header + b"".join(readout for *_, readout in own)
                sent[Datagram(at, ("10.0.0.1", 9000), 9000, payload)] = own
    return sent


@with_and_without_faults
def test_four_queues_with_both_headers(seed, tmp_path):
    sent = traffic()
    arrived = lose(sorted(sent, key=lambda datagram: datagram.microseconds), seed)
    got = []
    for record in play("ess", disorder(arrived, seed, 30_000), tmp_path).records:
        found = clop.Slice(record, arrays.ESS_VMM3)
        hits, times = found.hits[found.own], found.times[found.own]
        assert np.array_equal(hits["seconds"].astype(np.uint64) * TICKS + hits["ticks"], times)
        queues = np.array([source.stream for source in found.sources])[found.source_numbers]
        got += zip(times.tolist(), queues[found.own].tolist(), map(bytes, hits), strict=True)
    assert [row[:2] for row in got] == sorted(row[:2] for row in got)
    assert sorted(got) == sorted(readout for datagram in arrived for readout in sent[datagram])
