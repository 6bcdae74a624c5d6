"""Real captures, whose datagrams tshark reads beside the card. No outside reader checks hits."""

import struct
from itertools import pairwise

import pytest
from rig import Datagram
from traffic import Outcome, disorder, lose, play, real_capture, with_and_without_faults


def check(outcome: Outcome, arrived: list[Datagram]) -> list[tuple[str, int]]:
    """Each FEC's datagrams must come once, in order, with their gaps. Returns those missing."""
    assert len(outcome.records) == len(arrived)
    senders, missing = {datagram.payload: datagram.sender[0] for datagram in arrived}, []
    for fec in sorted(set(senders.values())):
        rows = zip(outcome.records, outcome.missing_before, strict=True)
        records, gaps = zip(*(row for row in rows if senders[row[0]] == fec), strict=True)
        assert list(records) == [d.payload for d in arrived if d.sender[0] == fec]
        counters = [int.from_bytes(record[:4], "big") for record in records]
        steps = [(b - a) % (1 << 32) for a, b in pairwise(counters)]
        assert list(gaps) == [0] + [step - 1 for step in steps]
        for counter, gap in zip(counters, gaps, strict=True):
            missing += [(fec, number) for number in range(counter - gap, counter)]
    assert outcome.counter("missing") == len(missing)
    return missing


@pytest.mark.parametrize(
    ("name", "missing"),
    [
        ("vmm_example.pcapng", [("10.0.0.1", 11888191), ("10.0.0.2", 11867958)]),
        ("vmm_example_pad.pcapng", []),
        ("vmm_example_triggered_mode.pcapng", []),
    ],
)
def test_real_captures(name, missing, tmp_path):
    path, sent = real_capture(name, 6006)
    assert check(play("vmm3-srs", path, tmp_path), sent) == missing


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_a_real_capture_with_faults(seed, tmp_path):
    arrived = lose(real_capture("vmm_example.pcapng", 6006)[1], seed)
    assert check(play("vmm3-srs", disorder(arrived, seed, 1000), tmp_path), arrived)


@with_and_without_faults
def test_counters_that_wrap(seed, tmp_path):
    sent = []
    for n in range(500):
        for fec in 1, 2:
            header = struct.pack(">I3sBI4x", (n - 100 * fec) % (1 << 32), b"VM3", fec << 4, n)
            sent.append(Datagram(140 * n, (f"10.0.0.{fec}", 6006), 6006, header + bytes(6 * n)))
    arrived = lose(sent, seed)
    missing = check(play("vmm3-srs", disorder(arrived, seed, 1000), tmp_path), arrived)
    assert bool(missing) == (seed is not None)
