"""One ring over a card's poll threads, and the detail table, from Python and the examples."""

import ctypes
import socket
import subprocess
import sys
from pathlib import Path

import cuda  # noqa: F401  (it loads the stand-in for the driver)
import pytest
from rig import ROOT, SANITIZE, WAIT_TIMEOUT, build, build_rust, run, until

import clop


@pytest.fixture
def card(start_card, tmp_path):
    channels = "{spec = 'udp:127.0.0.1:0'}, {spec = 'udp:127.0.0.1:0', thread = 1}"
    (tmp_path / "card.toml").write_text(f"channel = [{channels}]")
    return start_card(f"--config={tmp_path}/card.toml")


def send(channel: int, payload: bytes) -> None:
    _, host, port = clop.Device().stats()["channels"][channel]["spec"].split(":")
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        sender.sendto(payload, (host, int(port)))


@pytest.mark.parametrize("call", ["register", "register_gpu", "register_all", "register_all_gpu"])
def test_one_ring_reads_both_threads(card, call):
    with getattr(clop.Device(), call)(4, 64, details=True) as ring:
        for channel, sequence in [(1, 0), (0, 0), (1, 1)]:
            send(channel, b"data")
            with ring.wait(WAIT_TIMEOUT) as buffer:
                assert (buffer.event.clop, buffer.event.sequence) == (channel, sequence)
                assert buffer.side_table["channel"].tolist() == [channel]
                assert buffer.details["nic_time"].tolist() == [0]
        assert ring.totals() == clop.Totals(buffers=3, records=3, bytes=12, lost=0)
    with pytest.raises(clop.RefusedError, match="register once for each"):
        clop.Device().register(1, 64, memory=[bytearray(64)])


def test_from_c(card, tmp_path):
    run(build(Path(__file__).with_name("threads.c"), tmp_path, *SANITIZE))


def test_details_are_a_view_of_the_cards_table_and_only_there_on_request(card):
    device, options = clop.Device(), {"channels": [0], "max_records": 2, "timeout": None}
    memory = [bytearray(64)]
    ring = device.register(1, 64, details=True, memory=memory, **options)
    tap = device.register(1, 64, tap=True, **options)
    send(0, b"one")
    send(0, b"two")
    assert tap.wait(WAIT_TIMEOUT).details is None
    details = ring.wait(WAIT_TIMEOUT).details
    # Loopback has no timestamps, so this writes one where the card would, in the second row.
    ctypes.c_uint64.from_address(details.ctypes.data + 32).value = 2**63 + 5
    assert details["nic_time"].tolist() == [0, 2**63 + 5]


@pytest.mark.parametrize(
    ("example", "ending"),
    [
        ("c/examples/receive.c", b"onezero"),
        ("python/examples/receive.py", b"onezero"),
        ("examples/count.rs", b"2 records in all, 0 lost\n"),
    ],
)
def test_the_examples(card, tmp_path, example, ending):
    source = ROOT / "lib-clop" / example
    compiler = {".c": build, ".rs": build_rust}.get(source.suffix)
    command = [compiler(source, tmp_path)] if compiler else [sys.executable, source]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as program:
        try:
            until(lambda: len(clop.Device().stats()["clops"]) == 2)
            send(1, b"one")
            until(lambda: clop.Device().stats()["records"]["delivered"] == 1)
            send(0, b"zero")
            until(lambda: clop.Device().stats()["records"]["delivered"] == 2)
        finally:
            card.process.terminate()
        assert program.communicate()[0].endswith(ending) and program.returncode == 0
