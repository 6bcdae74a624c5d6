"""The example in sdk/coincidence, in both languages, against a search of all that was sent."""

import runpy
import struct
import sys
from dataclasses import replace

import numpy as np
import pytest
from rig import DOC, SANITIZE, build, run

import clop
from clop.testing import Card, Datagram

EXAMPLE = DOC / "sdk/coincidence"
simulate = runpy.run_path(str(EXAMPLE / "boards.py"))["simulate"]
STAGE = "hits:skip=8,size=8,base=u64le@0,time=u32le@0,slice=1000000,overlap=2000"
TO = ("192.0.2.9", 6000)
MS = 1_000_000


@pytest.fixture(scope="module")
def versions(tmp_path_factory):
    program = build(EXAMPLE / "trigger.cpp", tmp_path_factory.mktemp("cpp"), *SANITIZE)
    return [sys.executable, EXAMPLE / "trigger.py"], [program]


@pytest.fixture(scope="module")
def traffic():
    """Events at and around the slices' edges, some of them piled up, and many in between."""
    edges = np.arange(1, 13) * MS
    near = edges + np.array([-1001, -999, -60, -49, -39, -20, -10, -1, 0, 1, 999, -70])
    between = np.random.default_rng(2).integers(13 * MS, size=700)
    return simulate(np.concatenate([near, edges[::3] - 15, between]), 1000, 13 * MS)


def all_hits(traffic):
    """Time, board, charge and bytes."""
    hits = []
    for datagram in traffic:
        board, (base,) = int(datagram.sender[0][-1]), struct.unpack_from("<Q", datagram.payload)
        for (word,) in struct.iter_unpack("8s", datagram.payload[8:]):
            time, _, charge = struct.unpack("<IHH", word)
            hits.append((base + time, board, charge, word))
    return sorted(hits)


def search(traffic):
    """Each event's time, and the hits around it. It knows nothing of slices."""
    hits, events = all_hits(traffic), []
    times, boards, charges = np.array([hit[:3] for hit in hits]).T
    for time in times[charges >= 100].tolist():
        seen = set(boards[(times >= time) & (times < time + 50) & (charges >= 100)])
        if len(seen) >= 3 and not (events and time < events[-1][0] + 50):
            around = np.flatnonzero((times >= time - 1000) & (times < time + 1000))
            events.append((time, sorted((*hits[n][:2], hits[n][3]) for n in around)))
    return events


def trigger(versions, traffic, options="", split_at=None):
    """What both versions write: each event's time and hits. Also the stage's counters."""
    outputs = []
    for command in versions:
        with Card(stages=STAGE + options, replay=True) as card, card.device() as device:
            # A ring that gets nothing, but whose small buffers have the stage split its slices.
            with device.register(1, split_at or 1 << 20, sender_port=1):
                card.play(traffic)
                card.end()
                outputs.append(run(*command, *TO, NANET_DEVICE=str(card.path)))
            sent, ledger = card.transmitted(), card.ledger()
        events, rest = [], memoryview(outputs[-1])
        while rest:
            time, coverage, length = struct.unpack_from("<QII", rest)
            kept, rest = clop.Slice(rest[16:][:length]), rest[16 + length :]
            assert (coverage, kept.start, kept.end) == (0, max(time - 1000, 0), time + 1000)
            columns = kept.times.tolist(), kept.source_numbers.tolist(), map(bytes, kept.hits)
            events.append((time, sorted(zip(*columns, strict=True))))
        assert [(d.payload, d.destination) for d in sent] == [
            (struct.pack("<Q", time), TO) for time, _ in events
        ]
        assert ledger.lost == 0
    assert outputs[0] == outputs[1]
    return events, ledger["stages"][0]["counters"]


@pytest.mark.parametrize(
    ("options", "split_at"),
    [("", None), ("", 512), (",memory=600k", None)],
    ids=["whole", "split by buffers", "split by memory"],
)
def test_each_event_is_found_once(versions, traffic, options, split_at):
    wanted = search(traffic)
    assert len(wanted) > 700 and sum(time % MS > MS - 50 for time, _ in wanted) >= 6
    events, counters = trigger(versions, traffic, options, split_at)
    assert events == wanted
    assert counters.get("split", 0) >= 10 if options or split_at else not counters


def test_a_second_run_has_its_own_events_and_wild_times_make_none(versions, traffic):
    # A run lasts longer than the stage waits for a wild slice, in which several boards coincide.
    first = [replace(datagram, at=100 * datagram.at) for datagram in traffic]
    second = [replace(datagram, at=datagram.at + 4000 * MS) for datagram in first]
    for n, datagram in enumerate(first[:8]):
        wild = 4000 * MS - int.from_bytes(datagram.payload[:8], "little")
        first[n] = replace(datagram, payload=datagram.payload + struct.pack("<IHH", wild, 0, 500))
    events, counters = trigger(versions, first + second)
    assert events == 2 * search(traffic)
    assert counters["restarts"] == 1 and counters["strays"] > 0


def test_an_event_at_the_very_start_and_end(versions):
    hits = struct.pack("<Q" + "IHH" * 2, 0, 5, 0, 500, MS - 1, 0, 500)
    traffic = [Datagram(hits, sender=(f"192.0.2.1{board}", 5000)) for board in range(3)]
    assert [time for time, _ in search(traffic)] == [5, MS - 1]
    assert trigger(versions, traffic)[0] == search(traffic)
