"""rich-trigger's account of a late answer, beside what L0 sees. Each test stops a real process."""

import json
import signal
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pytest
from conftest import Card
from rig import PREFIX, until

import clop

EMPTY_EVENT = bytes(6) + b"\xff\xff" + bytes(8)
STALL = 0.2


def await_state(process: subprocess.Popen[bytes], state: str) -> None:
    def holds() -> bool:
        # A thread may end while it is being read.
        with suppress(OSError):
            stats = Path(f"/proc/{process.pid}/task").glob("*/stat")
            return all(f") {state} " in stat.read_text() for stat in stats)
        return False

    until(holds)


@contextmanager
def stopped(process: subprocess.Popen[bytes]) -> Iterator[None]:
    process.send_signal(signal.SIGSTOP)
    try:
        await_state(process, "T")
        yield
    finally:
        process.send_signal(signal.SIGCONT)


def stall_in(step: str, card: Card, trigger: subprocess.Popen[bytes]) -> None:
    """Sends one event, and holds it up in that step."""
    if step == "queueing":
        with stopped(card.process):
            card.send(EMPTY_EVENT)
            time.sleep(STALL)
        return
    with stopped(trigger):
        card.send(EMPTY_EVENT)
        until(lambda: clop.Device().stats()["records"]["delivered"])
        if step == "waiting":
            time.sleep(STALL)
            return
        with stopped(card.process):
            trigger.send_signal(signal.SIGCONT)
            await_state(trigger, "S")
            time.sleep(STALL)


def run_chain(card: Card, folder: Path, step: str) -> tuple[dict[str, Any], str, range]:
    """The trigger's report and warnings, and when the event was on its way, as L0 sees it."""
    with socket.socket(type=socket.SOCK_DGRAM) as l0:
        l0.bind(("127.0.0.1", 0))
        command = [PREFIX / "bin/rich-trigger", "run", "--json", "--trace=trace.json"]
        command += ["--l0={}:{}".format(*l0.getsockname()), "--budget=100ms"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(command, cwd=folder, **pipes) as trigger:
            try:
                until(lambda: clop.Device().stats()["clops"])
                # The ring is in the ledger before the card has answered the registration.
                await_state(card.process, "S")
                sent = clop.now()
                stall_in(step, card, trigger)
                l0.recv(1500)
                heard = clop.now()
            finally:
                trigger.terminate()
            report, warnings = trigger.communicate()
    return json.loads(report), warnings.decode(), range(sent, heard)


@pytest.mark.parametrize("step", ["queueing", "waiting", "transmitting"])
def test_a_late_answer_is_late_to_the_trigger_too_and_the_trace_says_where(
    start_live, tmp_path, step
):
    report, warnings, at_l0 = run_chain(start_live("--queue-times"), tmp_path, step)
    assert (report["answered"], report["in_time"], report["share_in_time"]) == (1, 0, 0)
    assert "--queue-times" not in warnings

    _, whole, *inner, end = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    lengths = {b["name"]: e["ts"] - b["ts"] for b, e in zip(inner[::2], inner[1::2], strict=True)}
    assert (whole["name"], whole["args"]["late_events"]) == ("late", 1)
    assert lengths[step] > 0.9 * STALL * 1e6
    assert report["late"] == {max(lengths, key=lengths.get): 1}
    assert sum(lengths.values()) == pytest.approx(report["total"]["max_us"], rel=0.01)
    # A socket's stamp is converted from the wall clock, which can err by a preemption.
    assert at_l0.start - STALL * 1e8 < whole["ts"] * 1000 and end["ts"] * 1000 < at_l0.stop


def test_python_reads_the_same_times(start_live):
    address = start_live("--queue-times").address
    device, start = clop.Device(), clop.now()
    with device.register(2, 64, details=True) as ring, device.transmitter(0) as transmitter:
        assert transmitter.receipt(0) is None
        transmitter.send(b"to the card itself", address)
        transmitter.send(b"nowhere", ("127.0.0.1", 0))
        transmitter.flush()
        sent, dropped, buffer = transmitter.receipt(0), transmitter.receipt(1), ring.wait()
        assert (sent.was_dropped, dropped.was_dropped) == (False, True)
        assert start < sent.time < buffer.event.first_arrival
        assert 0 < buffer.details["queue_wait"][0] < clop.now() - start


def test_the_trigger_warns_if_it_cannot_see_the_links_queue(start_live, tmp_path):
    report, warnings, _ = run_chain(start_live(), tmp_path, "queueing")
    assert report["queueing"] is None and "help: run the card with --queue-times" in warnings
