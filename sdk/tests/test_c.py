"""The C library, under AddressSanitizer."""

import json
import socket
import subprocess
from pathlib import Path
from typing import Any

import pytest
from rig import (
    DATAGRAMS,
    MERGED,
    PAYLOADS,
    PORT,
    ROOT,
    SANITIZE,
    Datagram,
    build,
    channel,
    numbered,
    run,
    two_channels,
)

EXAMPLES = ROOT / "lib-clop/c/examples"
FULL, TIMEOUT, FLUSH = 1, 2, 3

either_memory = pytest.mark.parametrize("memory", ["own=0", "own=1"])


@pytest.fixture(scope="module")
def scenarios(tmp_path_factory):
    source = Path(__file__).with_name("scenarios.c")
    return build(source, tmp_path_factory.mktemp("c"), *SANITIZE, "-pthread")


def dump(scenarios: Path, *settings: str) -> list[dict[str, Any]]:
    return [json.loads(line) for line in run(scenarios, "dump", *settings).splitlines()]


def rows(buffers: list[dict[str, Any]]) -> list[list[Any]]:
    """Without their offsets."""
    return [row[1:] for buffer in buffers for row in buffer["rows"]]


def row_of(sent: Datagram) -> list[Any]:
    address = socket.inet_pton(socket.AF_INET6, f"::ffff:{sent.sender[0]}").hex()
    arrival = sent.microseconds * 1000
    return [arrival, sent.port - PORT, sent.sender[1], 0, address, sent.payload.hex()]


@pytest.mark.parametrize("flags", [[], SANITIZE], ids=["plain", "sanitized"])
@pytest.mark.parametrize("static", [False, True], ids=["shared", "static"])
def test_the_c_example(replay, tmp_path, flags, static):
    program = build(EXAMPLES / "receive.c", tmp_path, *flags, static=static)
    assert (b"[libclop.so.1]" in run("readelf", "--dynamic", program)) != static
    assert run(program) == PAYLOADS


@pytest.mark.parametrize("flags", [[], SANITIZE], ids=["plain", "sanitized"])
def test_the_cpp_example(replay, tmp_path, flags):
    lines = run(build(EXAMPLES / "own_memory.cpp", tmp_path, *flags)).decode().splitlines()
    assert lines == [f"{d.port - PORT} {d.sender[1]} {len(d.payload)}" for d in DATAGRAMS]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("layout.c", []),
        ("frames.c", ["--stage=assemble:key=u8@0,slot=u8@1,slots=3,size=2,skip=2,hold=1s"]),
        ("times.c", ["--queue-times", "--stage=filter:keep=length==0"]),
    ],
)
def test_a_program_that_checks_itself(start_card, tmp_path, name, options):
    start_card("--channel=udp:127.0.0.1:0", *options)
    run(build(Path(__file__).with_name(name), tmp_path, *SANITIZE))


@pytest.mark.parametrize("name", ["receive.c", "own_memory.cpp"])
def test_an_example_that_cannot_write_says_so(replay, tmp_path, name):
    with open("/dev/full", "w") as full:
        program = build(EXAMPLES / name, tmp_path)
        done = subprocess.run([program], stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 1 and done.stderr.startswith(b"error: cannot write")


@either_memory
def test_every_record_and_row_arrives(replay, scenarios, memory):
    buffers = dump(scenarios, memory)
    assert rows(buffers) == [row_of(sent) for sent in DATAGRAMS]
    assert {buffer["reason"] for buffer in buffers} == {FULL, TIMEOUT, FLUSH}


@pytest.mark.parametrize(
    ("settings", "is_wanted"),
    [
        ("channel=1", lambda sent: sent.port == PORT + 1),
        ("sender_address=10.0.0.2", lambda sent: sent.sender[0] == "10.0.0.2"),
        ("sender_port=5003", lambda sent: sent.sender[1] == 5003),
        (
            f"match_offset=1 match_bits={9 << 56} match_mask={0xFF << 56}",
            lambda sent: sent.payload[1:2] == b"\x09",
        ),
    ],
)
def test_filters(start_card, capture, scenarios, settings, is_wanted):
    start_card(*two_channels(capture), "--wait-clients=1")  # and not for a taker on each channel
    wanted = [row_of(sent) for sent in DATAGRAMS if is_wanted(sent)]
    assert wanted
    assert rows(dump(scenarios, *settings.split())) == wanted


def test_geometry_and_timeout(replay, scenarios):
    buffers = dump(scenarios, "align=256", "max_records=3", "timeout_ns=500000")
    assert all(row[0] % 256 == 0 for buffer in buffers for row in buffer["rows"])
    assert max(len(buffer["rows"]) for buffer in buffers) == 3
    ages = {b["closed_at"] - b["rows"][0][1] for b in buffers if b["reason"] == TIMEOUT}
    assert ages == {500_000}


@either_memory
def test_a_ring_finishes_and_the_next_takes_over(replay, scenarios, memory):
    assert run(scenarios, "hand_over", memory) == PAYLOADS


@either_memory
def test_a_tap_gets_a_copy(replay, scenarios, memory):
    channels, taken, tapped, ledger = json.loads(run(scenarios, "tap_and_wait_any", memory))
    assert channels == 2
    assert taken == tapped == ledger["datagrams"]["received"] == len(DATAGRAMS)


@pytest.mark.parametrize("name", ["bad_handles", "bad_arguments", "newer_header"])
def test_misuse(replay, scenarios, name):
    run(scenarios, name)


@either_memory
@pytest.mark.parametrize("name", ["event_loop", "threads"])
def test_on_a_live_card(live, scenarios, name, memory):
    run(scenarios, name, memory, f"card_process={live.process.pid}")


def test_the_copy_thread_takes_no_signal(live, scenarios):
    run(scenarios, "signals", "own=1")


def test_waits_and_releases_allocate_nothing(live, scenarios):
    run(scenarios, "no_allocation")


def test_wait_any_says_which_ring_failed(live, scenarios):
    run(scenarios, "failed_ring")


@pytest.mark.card(replay=True)
def test_merged_records(card, scenarios):
    card.send(MERGED)
    card.end()
    run(scenarios, "merged")


def test_frames_and_marks(start_card, scenarios, tmp_path):
    whole = [bytes([key, 0]) + b"0123456789" for key in (*range(10, 15), 99, *range(15, 40))]
    sent = numbered([*whole, b"\0\0ab", b"\0\5yz"], 100_000)
    start_card(channel(tmp_path, sent), "--stage=assemble:key=u8@0,at=u8@1,bytes=10,skip=2,hold=1s")
    run(scenarios, "frames")
