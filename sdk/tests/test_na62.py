"""NA62 from Python. The expected bytes are written out from the tables of the manual."""

import struct

import numpy as np
import pytest
from rig import CARD, run

import clop
from clop import na62
from clop.testing import run_stages


def m2egp(coarse: int, fine: int, hits: list[int]) -> bytes:
    by_board = [sum(hit // 512 == board for hit in hits) for board in range(4)]
    event = struct.pack(f"<BIBH4B4x{len(hits)}H", fine, coarse, len(hits), 0xFFFF, *by_board, *hits)
    return event + bytes(-len(event) % 16)


def test_events_become_arrays():
    hits = [[0, 5, 513, 2047], [], list(range(255))]
    events = na62.read_events(b"".join(map(m2egp, [7, 8, 2**32 - 1], [128, 0, 255], hits)))
    assert (events.coarse.tolist(), events.fine.tolist()) == ([7, 8, 2**32 - 1], [128, 0, 255])
    assert [own.tolist() for own in np.split(events.hits, events.offsets[1:-1])] == hits
    assert events.hits_by_board.tolist() == [[2, 1, 0, 1], [0, 0, 0, 0], [255, 0, 0, 0]]
    assert events.event_of_hit.tolist() == [0] * 4 + [2] * 255
    assert events.nanoseconds[0] == 7.5 * 24.951059536


def test_nothing_gives_empty_arrays_all_the_way():
    events = na62.simulate(0).events
    assert (len(events), events.offsets.tolist(), events.hits_by_board.shape) == (0, [0], (0, 4))
    assert na62.tube_positions(events.hits).shape == na62.tube_positions([]).shape == (0, 2)
    assert na62.write_mtp([], events.coarse, events.fine) == []
    assert na62.read_mtp([]).size == 0


def test_a_buffers_padding_is_skipped_and_a_bad_record_costs_only_itself(card):
    ring = card.device().register(1, 4096, align=256)
    one, two, three = (m2egp(time, 0, [time]) for time in (1, 2, 3))
    card.play([one, b"no event" * 2, two + three + one[:20], one])
    card.advance(1)
    with ring.wait(0) as buffer:
        with pytest.raises(ValueError, match="record 1 holds no M2EGP event"):
            na62.read_events(buffer)
        events = na62.read_events(buffer, skip_malformed=True)
    card.send(bytes(4096))
    assert ring.wait(0).event.lost == 0, "the arrays have kept the buffer"
    assert (events.hits.tolist(), events.record.tolist()) == ([1, 2, 3, 1], [0, 2, 2, 3])
    assert events.malformed == 2


def test_the_simulator_is_the_one_behind_gen(tmp_path):
    options = "--format=na62-rich --seed=9 --rate=50k --burst-events=700 --count=2000 --skew=30us"
    run(CARD, "gen", "--out=run.pcapng", *options.split(), cwd=tmp_path)
    skew = [0, 30e-6, 60e-6, 90e-6]
    beam = na62.simulate(2000, seed=9, rate=50_000, burst_events=700, skew=skew)
    assert [
        (own.at + beam.datagrams[0].at, own.data)
        for own in run_stages([], tmp_path / "run.pcapng").records
    ] == [(own.at, own.payload) for own in beam.datagrams]
    assert b"".join(run_stages("na62-rich", beam.datagrams).data) == beam.m2egp
    assert beam.truth[["burst", "number"]].tolist() == [divmod(n, 700) for n in range(2000)]


def test_meps_merge_into_the_true_hits():
    beam = na62.simulate(300, format="mep")
    events = map(clop.Merged, run_stages("na62-mep:sources=4", beam.datagrams).data)
    hits = b"".join(bytes(part.data[8:]) for event in events for part in event.fragments)
    assert hits == beam.events.hits.tobytes()


def test_each_true_ring_has_its_hits_on_its_circle_and_in_its_event():
    beam = na62.simulate(500, rings=(0, 3))
    assert np.array_equal(np.bincount(beam.rings["event"], minlength=500), beam.truth["rings"])
    assert set(beam.truth["rings"]) == {0, 1, 2, 3}
    ring = np.repeat(beam.rings, beam.rings["hits"])
    x, y = na62.tube_positions(beam.ring_hits).T
    assert abs(np.hypot(x - ring["x"], y - ring["y"]) - ring["radius"]).max() < 18 / 3**0.5 + 0.01
    seen = set(zip(beam.events.event_of_hit, beam.events.hits, strict=True))
    assert set(zip(ring["event"], beam.ring_hits, strict=True)) < seen


def test_an_id_without_a_tube_is_nan():
    unknown = np.isnan(na62.tube_positions([0, 487, 488, 2047, 65535, -1])).all(axis=1)
    assert unknown.tolist() == [False, False, True, True, True, True]


def test_mtp_is_written_and_read_word_for_word():
    words = 0x1C_123456, 0x03_02_0014, 0x8001_78_09, 0x00_123457, 0x0100_00_FF
    packet = struct.pack("<5I", *words)
    assert na62.write_mtp([0x8001, 256], [0x12345678, 0x12345700], [9, 255], sub_id=3) == [packet]
    assert na62.read_mtp(packet).tolist() == [
        (0x8001, 0x12345678, 9, 0x1C, 3),
        (256, 0x12345700, 255, 0x1C, 3),
    ]


@pytest.mark.parametrize("step", [1, 256])
@pytest.mark.parametrize("max_payload", [12, 19, 1472, 9000])
def test_many_answers_are_split_to_fit(step, max_payload):
    coarse = np.arange(1000) * step
    packets = na62.write_mtp(0x8000, coarse, 0, max_payload=max_payload)
    assert max(map(len, packets)) <= max_payload
    assert all(own[6] == 255 or len(own) + 8 > max_payload for own in packets[:-1])
    assert np.array_equal(na62.read_mtp(packets)["coarse"], coarse)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: na62.read_events(m2egp(1, 1, [1])[:-1]), ValueError, "cut off"),
        (lambda: na62.read_mtp([bytes(8)]), ValueError, "packet 0 is not MTP"),
        (lambda: na62.write_mtp(255, 0, 0), ValueError, "id cannot be 255"),
        (lambda: na62.write_mtp([256, 65536], 0, 0), ValueError, "0 to 65535"),
        (lambda: na62.write_mtp(256, -1, 0), ValueError, "coarse cannot span -1"),
        (lambda: na62.write_mtp(256, 0, 0.5), TypeError, "whole numbers"),
        (lambda: na62.write_mtp([[256], [257]], [1, 2], 0), ValueError, "one row"),
        (lambda: na62.write_mtp([256] * 3, [1, 2], 0), ValueError, "shape"),
        (lambda: na62.write_mtp(256, 0, 0, max_payload=11), ValueError, "12 or more"),
        (lambda: na62.simulate(10**9), ValueError, "at most"),
        (lambda: na62.simulate(10**6, rate=1), ValueError, "frames"),
        (lambda: na62.simulate(1, format="m2egp"), ValueError, "'mgp' or 'mep'"),
        (lambda: na62.simulate(1, skew=[0]), ValueError, "four boards"),
    ],
)
def test_mistakes(call, error, words):
    with pytest.raises(error, match=words):
        call()
