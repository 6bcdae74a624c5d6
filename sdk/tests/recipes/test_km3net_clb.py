"""The datagrams are ours, from the published header. No outside reader checks them."""

import struct

import numpy as np
from rig import Datagram
from traffic import arrays, disorder, lose, play, with_and_without_faults

import clop

MODULES = range(808_951_763, 808_951_763 + 18)
SLICES = range(17_000_000_006, 17_000_000_018)
HITS_IN_A_DATAGRAM = 238


def datagram(kind: bytes, module: int, time_slice: int, n: int, count: int, hits: bytes):
    seconds, tenths = divmod(time_slice, 10)
    time_is_valid, trailer = 1 << 31, (n == count - 1) << 31
    header = struct.pack(">4s5I", kind, 42, n, seconds, tenths * 6_250_000, module)
    header += struct.pack(">2I8x", time_is_valid, trailer)
    at = 100_000 * (time_slice - SLICES[0]) + 100_000 * (n + 1) // count
    return Datagram(at, (f"10.0.1.{module % 256}", 56015), 56015, header + hits)


@with_and_without_faults
def test_slices_of_a_string_of_modules(seed, tmp_path):
    rng, sent = np.random.default_rng(0), {}
    for time_slice in SLICES:
        for module in MODULES:
            hits, size = rng.bytes(6 * rng.integers(3000)), 6 * HITS_IN_A_DATAGRAM
            count = len(hits) // size + 1
            sent[time_slice, module] = [
                datagram(b"TTDC", module, time_slice, n, count, hits[n * size :][:size])
                for n in range(count)
            ]
    optical = lose([datagram for own in sent.values() for datagram in own], seed)
    acoustic = [datagram(b"TAES", MODULES[0], at, 0, 1, bytes(600)) for at in SLICES]
    traffic = sorted(optical + acoustic, key=lambda datagram: datagram.microseconds)

    outcome = play("km3net-clb", disorder(traffic, seed, 30_000), tmp_path)
    slices = [clop.Merged(record) for record in outcome.records]
    assert [time_slice.key for time_slice in slices] == list(SLICES)
    got = {
        (time_slice.key, module): (hits.tobytes(), is_whole)
        for time_slice in slices
        for module, (hits, is_whole) in arrays.clb_hits(time_slice).items()
    }
    arrived, expected = set(optical), {}
    for place, own in sent.items():
        if came := [datagram.payload[40:] for datagram in own if datagram in arrived]:
            expected[place] = b"".join(came), len(came) == len(own)
    assert got == expected
