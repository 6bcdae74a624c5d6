"""Slices and the look-back in Python. The look-back's rules are tested in sdk/testing."""

import struct
from contextlib import suppress

import numpy as np
import pytest

import clop
from clop import Coverage
from clop.testing import run_stages

HIT = np.dtype([("time", ">u2"), ("charge", "u1")])
STAGE = "hits:size=3,time=u16be@0,slice=256,overlap=16,ordered=true"


def hits(*times):
    return b"".join(struct.pack(">HB", time, time % 7) for time in times)


@pytest.mark.card(stages=f"{STAGE},sources=3")
def test_the_columns_are_views_of_the_buffer(card):
    ring = card.device().register()
    card.send(hits(300, 515, 290), sender=("10.0.0.2", 7))
    card.send(hits(300, 600), sender=("fd00::1", 8), destination=("fd00::2", 9))
    card.end()
    buffer = ring.wait(0)
    first, _ = (clop.Slice(record, HIT) for record in buffer.records())
    assert first.hits.tolist() == [(290, 3), (300, 6), (300, 6), (515, 4)]
    assert first.times[first.own].tolist() == [290, 300, 300]
    assert first.source_numbers.tolist() == [0, 0, 1, 0]
    assert (first.start, first.end, first.overlap_end, first.wrap) == (256, 512, 528, 65536)
    assert (first.overlap, first.run, first.part) == (1, 0, 0)
    assert not first.has_more and not first.is_stray
    assert [(own.sender, own.channel, own.is_absent) for own in first.sources] == [
        (("10.0.0.2", 7), 0, False),
        (("fd00::1", 8), 0, False),
        (None, None, True),
    ]
    for column in first.hits, first.times, first.source_numbers:
        assert np.shares_memory(column, buffer.data) and not column.flags.writeable
    assert clop.Slice(first.record).hits.tolist()[0] == [1, 34, 3]


@pytest.mark.card(stages=STAGE)
def test_the_hits_keep_their_buffer_from_the_card(card):
    ring = card.device().register(1, 4096)
    card.send(hits(20, 21))
    card.advance(2)
    with ring.wait(0) as buffer:
        kept = clop.Slice(buffer.data, HIT).hits
    card.send(hits(300))
    card.advance(2)
    assert kept["time"].tolist() == [20, 21] and ring.totals().buffers == 1


def test_what_is_no_slice_is_refused():
    [record] = run_stages(STAGE, [hits(20, 21)]).data
    for other in b"", bytes(len(record)), record[8:], record[:-1], bytes(8) + record:
        with pytest.raises(ValueError, match="not a slice"):
            clop.Slice(other)
    with pytest.raises(ValueError, match="the dtype has 2 bytes, and a hit has 3"):
        clop.Slice(record, np.uint16)


@pytest.mark.card(stages=f"{STAGE},sources=1")
@pytest.mark.filterwarnings("error")
def test_a_look_back_across_a_wrap(card):
    ring = card.device().register(8, 4096, max_records=1)
    look_back = clop.LookBack(ring, HIT)
    assert look_back.get(0, 1).slice.hits.size == 0
    look_back.request(-20, 60, tag=7)
    look_back.request(np.uint64(2000), 1, tag=8)
    for time in range(62_000, 66_200, 25):
        card.send(hits(time % 65536))
        with suppress(TimeoutError), ring.wait(0) as buffer:
            assert [own.run for own in look_back.slices(buffer)] == [0]
    assert ring.totals().lost == 0

    [answer] = look_back.answers()
    assert (answer.tag, answer.coverage) == (7, Coverage.WHOLE)
    assert answer.slice.times.tolist() == [65525, 65550, 65575]
    assert answer.slice.hits["time"].tolist() == [65525, 14, 39]
    assert look_back.get(-20, 60).coverage == Coverage.PARTLY_TOO_OLD
    assert look_back.get(-20, 20).coverage == Coverage.TOO_OLD
    look_back.end()
    assert [(own.tag, own.coverage) for own in look_back.answers()] == [(8, Coverage.NOT_YET)]
