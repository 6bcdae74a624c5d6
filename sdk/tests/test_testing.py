"""The card inside a test, from Python and C. sdk/testing/tests has its rules, from Rust."""

import json
import sys
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
from rig import (
    CARD,
    DATAGRAMS,
    PORT,
    ROOT,
    SANITIZE,
    attempt,
    build,
    leaving_no_thread_or_descriptor,
    pkg_config,
    run,
)

import clop
from clop.testing import Card, Datagram, run_stages


@pytest.mark.parametrize("name", ["testing.c", "na62.c", "misuse.c"])
def test_from_c(name, capture, tmp_path):
    source = Path(__file__).with_name(name)
    run(build(source, tmp_path, *SANITIZE, package="clop-testing clop-na62"), capture)


def test_a_replay_gives_the_buffers_and_counts_that_the_command_does(tmp_path):
    stage, fault = "reorder:bits=64,hold=200us", "drop=2%,duplicate=2%,corrupt=1%,seed=5"
    run(CARD, "gen", "--out=run.pcapng", "--count=3000", "--size=200", cwd=tmp_path)
    command = "run --device=device --ledger=ledger --channel=pcap:run.pcapng --profile=nanet-1"
    recv = CARD, "recv", "--buffers=2", "--size=6000", "--events=events", "--out=-"
    options = f"--stage={stage}", f"--fault={fault}", "--allow-loss"  # a corrupt key is a stray
    data = run(CARD, *command.split(), *options, "--", *recv, cwd=tmp_path)
    events = [json.loads(line) for line in (tmp_path / "events").read_text().splitlines()]
    ledger = json.loads((tmp_path / "ledger").read_text())

    with Card(stages=stage, faults=fault, profile="nanet-1", replay=True) as card:
        card.play(tmp_path / "run.pcapng")
        card.end()
        ours = [(asdict(own.event), bytes(own.data)) for own in card.device().register(2, 6000)]
        for part in "datagrams", "records", "stages", "faults":
            assert card.ledger()[part] == ledger[part]
    assert [{key: event[key] for key in events[0]} for event, _ in ours] == events
    assert b"".join(part for _, part in ours) == data
    assert {event["reason"] for event in events} == {"full", "timeout", "flush"}


@pytest.mark.card(channels=2, keep_records=True)
def test_a_capture_starts_now_and_keeps_its_intervals(card, capture):
    card.advance(5)
    card.play(capture, channel=1, ports=[PORT + 1])
    wanted = [sent for sent in DATAGRAMS if sent.port == PORT + 1]
    shift = 5_000_000 - wanted[0].microseconds
    assert [(own.at, own.channel, own.sender, own.data) for own in card.records()] == [
        ((sent.microseconds + shift) * 1000, 1, sent.sender, sent.payload) for sent in wanted
    ]
    with pytest.raises(clop.RefusedError, match="no whole UDP datagram"):
        card.play(capture, ports=[1])


def test_a_cut_capture_is_counted_and_a_damaged_one_ends_the_stream(card, capture, tmp_path):
    ring, bad = card.device().register(1, 4 << 20, timeout=None), tmp_path / "bad.pcap"
    bad.write_bytes(capture.read_bytes()[:-1])
    card.play(bad)
    assert card.ledger()["datagrams"]["dropped"]["cut_off"] == 1
    bad.write_bytes(capture.read_bytes() + b"\x7f" * (5 << 20))
    for call in lambda: card.play(bad), lambda: card.send(b"after"):
        with pytest.raises(clop.RefusedError, match="damaged"):
            call()
    assert ring.wait(0).event.records == card.ledger()["records"]["emitted"] == 3999
    with pytest.raises(clop.LinkFailedError):
        ring.wait(0)


def test_any_bytes_like_payload_reaches_the_applications_own_memory(card):
    ring = clop.Device().register(1, 64, memory=[bytearray(64)])
    card.play([bytearray(b"a"), memoryview(b"b"), Datagram(b"c", at=10)])
    card.send(np.arange(4, dtype=np.uint8)[::2])
    card.advance(1)
    assert bytes(ring.wait(20).data) == b"abc\0\2"


def test_a_stage_in_c_runs_in_the_harness(tmp_path):
    source, library = ROOT / "nanet-emu/examples/pack.c", tmp_path / "pack.so"
    run("gcc", "-shared", "-fPIC", source, *pkg_config("--cflags"), "-o", library)
    traffic = [Datagram(b"ab", at=1000), Datagram(b"too large", at=900_000)]
    outcome = run_stages(f"plugin:path={library},descriptor=bytes=8,wait_us=100", traffic)
    assert [(own.data, own.at) for own in outcome.records] == [(b"\2\0ab", 101_000)]
    assert outcome.ledger["stages"][0]["dropped"] == {"too_large": 1}


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda card: Card(stages=["shuffle"]), clop.RefusedError, "no such stage"),
        (lambda card: Card(channels=-1), ValueError, "channels cannot be -1"),
        (lambda card: card.send("text"), TypeError, "payload cannot be str"),
        (lambda card: card.play(b"payload"), TypeError, "`play` a list"),
        (lambda card: card.play("/nowhere/run.pcap"), FileNotFoundError, "run.pcap"),
        (lambda card: card.play([b""], ports=[1]), ValueError, "only a capture"),
        (lambda card: card.play([Datagram(b"", at=0.001)]), TypeError, "nanoseconds"),
        (lambda card: card.send(b"", channel=1), clop.RefusedError, "no channel 1"),
        (lambda card: card.send(b"", sender="10.0.0.1:5"), TypeError, "give a pair"),
        (lambda card: card.send(b"", sender=("detector", 5)), ValueError, "detector"),
        (lambda card: card.advance(-1), ValueError, "cannot be -1"),
        (lambda card: card.advance(float("inf")), clop.RefusedError, "100 years"),
    ],
)
def test_mistakes(card, call, error, words):
    with pytest.raises(error, match=words):
        call(card)


def test_a_temporary_folder_too_long_for_a_socket_is_named(tmp_path, monkeypatch):
    (tmp_path / ("x" * 108)).mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / ("x" * 108)))
    with pytest.raises(clop.RefusedError, match="set TMPDIR"):
        Card()


def test_cards_leave_no_thread_descriptor_or_file(capture, tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("t")
    monkeypatch.setenv("TMPDIR", str(folder))
    with leaving_no_thread_or_descriptor():
        for _ in range(30):
            # Each is dropped in the middle of a capture, without `with`.
            card = Card(replay=True)
            card.play(capture)
            card.device().register(1, 2048).wait(20)
        del card
    assert not list(folder.iterdir())


def test_a_forked_child_is_refused_and_leaves_the_card_alone():
    script = """
import os, sys, clop.testing
def main():
    with clop.testing.Card() as card:
        if os.fork() == 0:
            try:
                card.send(b"child")
            except clop.RefusedError as error:
                sys.exit("parent process" not in str(error))
        assert os.wait()[1] == 0
        card.send(b"parent")
        print(card.device().stats()["datagrams"]["received"])
main()
"""
    assert run(sys.executable, "-c", script) == b"1\n"


def test_the_fixture_joins_markers_and_shows_the_ledger_of_a_failure(tmp_path):
    (tmp_path / "test_it.py").write_text("""
import clop, pytest
pytestmark = pytest.mark.card(channels=3, stages="strip:bytes=1")

@pytest.mark.card(channels=2)
def test_passes(card):
    assert (clop.Device().channels, card.ledger()["stages"][0]["name"]) == (2, "strip")
    card.kill()

def test_fails(card):
    card.send(b"nobody listens")
    assert False
""")
    command = sys.executable, "-m", "pytest", "--strict-markers"
    printed = attempt(*command, cwd=tmp_path, status=1).stdout.decode()
    assert "1 failed, 1 passed in" in printed and "1 unmatched: " in printed, printed
