"""The Python package, from its wheel."""

import gc
import os
import select
import signal
import socket
import subprocess
import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from rig import (
    CARD,
    DATAGRAMS,
    MERGED,
    PAYLOADS,
    PORT,
    ROOT,
    WAIT_TIMEOUT,
    Datagram,
    leaving_no_thread_or_descriptor,
    run,
    started,
    take,
    two_channels,
    until,
)

import clop

PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


@pytest.fixture(params=["shared", "own"])
def register(request):
    def register(buffers: int = 4, size: int = 8192, **options: Any) -> clop.Ring:
        memory = np.zeros((buffers, size), np.uint8) if request.param == "own" else None
        return clop.Device().register(buffers, size, memory=memory, **options)

    return register


def read_all(device: clop.Device, rings: list[clop.Ring]) -> list[bytes]:
    """What each ring gets, through `wait_any`."""
    received = [b"" for _ in rings]
    device.start()
    while found := clop.wait_any(rings, WAIT_TIMEOUT):
        with found[1] as buffer:
            received[found[0]] += buffer.data.tobytes()
    return received


def test_the_example(replay):
    assert run(sys.executable, ROOT / "sdk/python/examples/receive.py") == PAYLOADS


def test_a_ring_finishes_and_the_next_takes_over(replay, register):
    first, second = register(), clop.Device().register()
    parts = []
    for buffer in first:
        parts.append(bytes(buffer.data))
        first.finish()
    assert 0 < len(b"".join(parts)) < len(PAYLOADS)
    assert b"".join(parts + [bytes(buffer.data) for buffer in second]) == PAYLOADS


def test_finish_ends_another_threads_wait(live):
    with clop.Device().register() as ring, ThreadPoolExecutor() as pool:
        waiting = pool.submit(ring.wait, WAIT_TIMEOUT)
        time.sleep(0.1)
        ring.finish()
        assert waiting.result() is None


def test_own_memory_needs_its_sizes(live):
    with pytest.raises(clop.RefusedError, match="give the number of buffers"):
        clop.Device().register(memory=np.zeros((8, 64), np.uint8))


@pytest.mark.filterwarnings("error")
def test_only_a_view_that_blocks_the_ring_is_warned_of(card):
    ring = card.device().register(2, 1)

    def pass_one() -> clop.Buffer:
        card.send(b"x")
        return take(ring)

    def wait_in_vain() -> None:
        with pytest.raises(TimeoutError):
            ring.wait(0)

    first = pass_one()
    view = first.data
    pass_one().release()
    wait_in_vain()  # The application holds the buffer on purpose.
    first.release()
    with pytest.warns(RuntimeWarning, match="blocked by a view") as warned:
        wait_in_vain()
    assert warned[0].filename == __file__
    del view
    _harmless = pass_one().data
    wait_in_vain()


def test_every_record_and_row_arrives(replay, register):
    received, events = [], []
    with register() as ring:
        for buffer in ring:
            events.append(buffer.event)
            assert buffer.event.first_arrival == buffer.side_table["arrival"][0]
            assert buffer.event.last_arrival == buffer.side_table["arrival"][-1]
            assert not buffer.side_table["missing_before"].any()
            received += [
                Datagram(
                    row["arrival"] // 1000, clop.sender(row), PORT + row["channel"], bytes(data)
                )
                for row, data in zip(buffer.side_table, buffer.records(), strict=True)
            ]
        assert ring.wait() is None
        totals = ring.totals()
    assert received == DATAGRAMS
    assert [(e.sequence, e.index) for e in events] == [(n, n % 4) for n in range(len(events))]
    assert {event.reason for event in events} == {"full", "timeout", "flush"}
    assert totals == clop.Totals(
        buffers=len(events), records=len(DATAGRAMS), bytes=len(PAYLOADS), lost=0
    )


@pytest.mark.parametrize(
    ("options", "is_wanted"),
    [
        ({"channels": [1]}, lambda sent: sent.port == PORT + 1),
        ({"sender_address": "10.0.0.2"}, lambda sent: sent.sender[0] == "10.0.0.2"),
        ({"sender_port": 5003}, lambda sent: sent.sender[1] == 5003),
        ({"match_bits": (1, 9 << 56, 2**56 - 1)}, lambda sent: sent.payload[1:2] == b"\x09"),
    ],
)
def test_filters(start_card, capture, options, is_wanted):
    start_card(*two_channels(capture), "--wait-clients=1")  # and not for a taker on each channel
    ring = clop.Device().register(4, 8192, **options)
    wanted = [sent.payload for sent in DATAGRAMS if is_wanted(sent)]
    assert wanted
    assert [bytes(record) for buffer in ring for record in buffer.records()] == wanted


def test_geometry_and_timeout(replay):
    ages = set()
    for buffer in clop.Device().register(4, 8192, align=256, max_records=3, timeout=500e-6):
        assert not (buffer.side_table["offset"] % 256).any()
        assert buffer.event.records <= 3
        if buffer.event.reason == "timeout":
            ages.add(buffer.event.closed_at - buffer.event.first_arrival)
    assert ages == {500_000}


def test_wait_any_serves_both_kinds_of_memory(replay):
    device = clop.Device(replay.device)
    own = device.register(2, 8192, memory=[bytearray(8192), bytearray(9000)], spin=1e-4)
    assert read_all(device, [own, device.register(4, 4096, tap=True)]) == [PAYLOADS, PAYLOADS]
    assert (device.channels, device.stats()["datagrams"]["received"]) == (2, len(DATAGRAMS))


def test_a_raw_tap_gets_what_the_stages_get(start_card, capture):
    card = start_card(*two_channels(capture), "--stage=filter:keep=length>1000")
    device = clop.Device(card.device)
    received = read_all(device, [device.register(4, 4096), device.register(raw=True)])
    long = b"".join(datagram.payload for datagram in DATAGRAMS if len(datagram.payload) > 1000)
    assert received == [long, PAYLOADS]


def test_views_are_not_copies_and_cannot_be_written(replay, register):
    buffer = take(register())
    assert buffer.data.ctypes.data == buffer.event.address
    assert np.shares_memory(buffer.side_table, buffer.side_table)
    for view in buffer.data, buffer.side_table:
        with pytest.raises(ValueError, match="WRITEABLE"):
            view.flags.writeable = True


@pytest.mark.parametrize(
    "make_view",
    [
        lambda buffer: buffer.data[5:50],
        lambda buffer: buffer.side_table["length"],
        lambda buffer: memoryview(list(buffer.records())[-1]),
    ],
    ids=["slice", "column", "memoryview"],
)
def test_a_view_keeps_its_buffer_from_the_card(replay, register, make_view):
    ring = register(2)
    with take(ring) as first:
        view = make_view(first)
    before = view.tobytes()
    with pytest.raises(ValueError, match="released"):
        make_view(first)
    take(ring).release()
    with pytest.warns(RuntimeWarning, match="blocked"), pytest.raises(TimeoutError):
        ring.wait(0.2)
    assert view.tobytes() == before
    del view
    assert take(ring).event.sequence == 2


def test_one_buffer_is_enough_for_a_loop(replay, register):
    assert b"".join(buffer.data.tobytes() for buffer in register(1)) == PAYLOADS


def test_own_memory_is_filled_and_kept_as_long_as_needed(replay):
    pieces = [np.zeros(2048, np.float32) for _ in range(2)]
    ring = clop.Device().register(2, 8192, memory=pieces)
    view = take(ring).data
    assert pieces[0].tobytes()[: view.size] == PAYLOADS[: view.size]
    watched = weakref.ref(pieces[0])
    ring.close()
    del pieces, ring
    gc.collect()
    assert watched() is not None
    del view
    assert watched() is None


def test_own_memory_cannot_be_resized_while_registered(card):
    piece = bytearray(64)
    with clop.Device().register(1, 64, memory=[piece]), pytest.raises(BufferError):
        piece.clear()
    piece.clear()


def test_a_slow_application_is_told_what_it_lost(card, register):
    ring = register(1, max_records=1)
    card.send(b"kept")
    with take(ring) as buffer:
        card.send(b"lost")
        assert (bytes(buffer.data), ring.totals().lost) == (b"kept", 1)
    card.send(b"next")
    buffer = take(ring)
    assert (bytes(buffer.data), buffer.event.lost) == (b"next", 1)


def test_the_descriptor_tells_of_buffers_and_the_end(live, register):
    ring = register()
    for payload in b"first", b"again":
        assert not select.select([ring], [], [], 0.02)[0]
        live.send(payload)
        assert select.select([ring], [], [], WAIT_TIMEOUT)[0]
        assert bytes(ring.wait(0).data) == payload
        with pytest.raises(TimeoutError):
            ring.wait(0)
    live.process.terminate()
    assert select.select([ring], [], [], WAIT_TIMEOUT)[0]
    assert ring.wait(WAIT_TIMEOUT) is None


@pytest.mark.parametrize("spin", [0, None])
def test_closed_buffers_outlive_the_card(live, register, spin):
    ring = register(spin=spin)
    live.send(b"last words")
    until(lambda: ring.totals().buffers)
    clop.Device().stats()  # Once it answers, the poll thread has finished publishing
    live.process.kill()
    live.process.wait()
    data = take(ring).data
    with pytest.raises(clop.CardGoneError):
        ring.wait(WAIT_TIMEOUT)
    ring.close()
    assert bytes(data) == b"last words"


def wait_despite_probes(ring: clop.Ring) -> None:
    """Waits on the ring, trying again whenever `until_in_a_wait` has it."""
    while True:
        with suppress(RuntimeError):
            ring.wait(WAIT_TIMEOUT)
            return


def until_in_a_wait(ring: clop.Ring) -> None:
    """Returns once another thread's native wait has the ring, which needs the GIL released."""
    deadline = time.monotonic() + WAIT_TIMEOUT
    with pytest.raises(RuntimeError, match="another wait"):
        while time.monotonic() < deadline:
            time.sleep(0.001)
            with suppress(TimeoutError):
                ring.wait(0)


def test_waiting_frees_the_gil_and_closing_ends_the_wait(live, register):
    ring = register()
    with ThreadPoolExecutor() as pool:
        waiter = pool.submit(wait_despite_probes, ring)
        until_in_a_wait(ring)
        ring.close()
        with pytest.raises(ValueError, match="closed"):
            waiter.result()


def test_ctrl_c_ends_a_wait(live):
    script = """
import signal, clop
signal.signal(signal.SIGINT, signal.default_int_handler)
ring = clop.Device().register(1, 64, memory=[bytearray(64)])
print(flush=True)
ring.wait()
"""
    with started(sys.executable, "-c", script, **PIPES) as child:
        child.stdout.readline()
        # After that line, the wait is the only place where the child sleeps.
        until(lambda: ") S " in Path(f"/proc/{child.pid}/stat").read_text())
        child.send_signal(signal.SIGINT)
        assert b"KeyboardInterrupt" in child.communicate(timeout=WAIT_TIMEOUT)[1]


def test_a_buffer_that_closes_during_an_interrupted_wait_is_kept(live, register, monkeypatch):
    # One native wait must span both the signal and the datagram.
    monkeypatch.setattr("clop._ring._SIGNAL_CHECK_NS", WAIT_TIMEOUT * 10**9)

    def interrupt(*_: object) -> None:
        raise InterruptedError

    def signal_then_send() -> None:
        until_in_a_wait(ring)
        os.kill(os.getpid(), signal.SIGUSR1)
        live.send(b"kept")

    previous = signal.signal(signal.SIGUSR1, interrupt)
    with register() as ring, ThreadPoolExecutor() as pool:
        with pytest.raises(InterruptedError):
            pool.submit(signal_then_send)
            wait_despite_probes(ring)
        assert take(ring).data.tobytes() == b"kept"
    signal.signal(signal.SIGUSR1, previous)


def test_wait_any_says_which_ring_failed(live, capture, root):
    other = root / "other"
    with started(CARD, "run", "--device", other, f"--channel=pcap:{capture}", "--wait-clients=2"):
        until(other.exists)
        rings = [clop.Device().register(2, 64), clop.Device(other).register(2, 64)]
    with pytest.raises(clop.CardGoneError) as failure:
        clop.wait_any(rings, WAIT_TIMEOUT)
    assert (failure.value.position, clop.Error().position) == (1, None)


@pytest.mark.parametrize("memory", ["None", "[bytearray(1)]"])
def test_a_forked_child_is_refused_while_its_parent_waits(live, memory):
    script = f"""
import os, signal, threading, time, clop
ring = clop.Device().register(1, 1, memory={memory})
threading.Thread(target=ring.wait, daemon=True).start()
time.sleep(0.02)
if os.fork() == 0:
    signal.alarm({WAIT_TIMEOUT})
    try:
        ring.wait()
    except clop.RefusedError as error:
        ring.close()
        print(error, flush=True)
else:
    os.wait()
os._exit(0)
"""
    assert b"help: a forked child must open" in run(sys.executable, "-c", script)


@pytest.mark.parametrize("memory", ["None", "[bytearray(1)]"])
def test_a_forked_child_that_exits_leaves_the_ring_alone(live, memory):
    script = f"""
import os, sys, clop
def main():
    ring = clop.Device().register(1, 1, memory={memory})
    print(flush=True)
    held = ring.wait()
    if os.fork() == 0:
        sys.exit(0)
    assert os.wait()[1] == 0
    print(flush=True)
    while ring.totals().lost == 0 and held.data.tobytes() == b"a":
        pass
    print(held.data.tobytes(), ring.totals().lost)
main()
"""
    with started(sys.executable, "-c", script, **PIPES) as child:
        for datagram in (b"a", b"b"):
            child.stdout.readline()
            live.send(datagram)
        out, err = child.communicate(timeout=WAIT_TIMEOUT)
    assert out == b"b'a' 1\n" and b"panic" not in err


def test_closing_leaves_no_thread_or_descriptor(live, register):
    with leaving_no_thread_or_descriptor():
        for _ in range(50):
            with register():
                live.send(b"in flight")


def test_sending(live):
    with socket.socket(type=socket.SOCK_DGRAM) as peer:
        peer.bind(("127.0.0.1", 0))
        peer.settimeout(WAIT_TIMEOUT)
        with clop.Device().transmitter(0, slots=4, max_payload=8) as transmitter:
            transmitter.send(np.arange(4, dtype=">u2"), peer.getsockname())
            assert peer.recvfrom(99) == (b"\0\0\0\1\0\2\0\3", live.address)
            with pytest.raises(clop.RefusedError, match="max_payload"):
                transmitter.send(bytes(9), peer.getsockname())
            transmitter.flush(WAIT_TIMEOUT)

            live.process.send_signal(signal.SIGSTOP)
            os.waitpid(live.process.pid, os.WUNTRACED)
            for _ in range(4):
                transmitter.send(b"", peer.getsockname())
            with pytest.raises(clop.QueueFullError):
                transmitter.send(b"", peer.getsockname())
            with pytest.raises(TimeoutError):
                transmitter.flush(0.01)
            live.process.send_signal(signal.SIGCONT)
            transmitter.flush()
            assert transmitter.totals() == clop.TransmitTotals(queued=5, sent=5, dropped=0)
        with pytest.raises(ValueError, match="closed"):
            transmitter.totals()


def test_merged_records():
    merged = clop.Merged(MERGED)
    assert merged.key == 77
    assert [(each.source, each.offset, bytes(each.data)) for each in merged.fragments] == [
        (clop.Source(3, 1, ("10.0.0.1", 5000)), 112, b"abc"),
        (clop.Source(4, 0, ("10.0.0.1", 5001)), 120, b""),
    ]
    assert merged.absent == [clop.Source(9, None, None)]
    with pytest.raises(ValueError, match="cut off"):
        clop.Merged(MERGED[:114])


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"buffers": 0}, clop.RefusedError, "0 buffers"),
        ({"size": -1}, ValueError, "size cannot be -1"),
        ({"taps": True}, TypeError, "no option 'taps'"),
        ({"size": 64e3}, TypeError, "whole number"),
        ({"timeout": float("nan")}, ValueError, "timeout cannot be nan"),
        ({"channels": [7]}, clop.RefusedError, "channel 7"),
        ({"sender_address": "detector"}, ValueError, "detector"),
        ({"memory": [bytearray(64)]}, clop.RefusedError, "one for each"),
        ({"memory": [bytearray(64), bytearray(63)]}, clop.RefusedError, "only 63 bytes"),
        ({"memory": [bytearray(64)] * 2}, clop.RefusedError, "overlap"),
        ({"memory": [bytes(64), bytes(64)]}, ValueError, "read-only"),
        ({"memory": np.zeros((64, 2), np.uint8).T}, ValueError, "strided"),
    ],
)
def test_bad_registrations(card, options, error, words):
    with pytest.raises(error, match=words):
        clop.Device().register(**{"buffers": 2, "size": 64} | options)


def test_what_is_closed_says_so(card):
    with clop.Device() as device, device.register(1, 64) as ring:
        pass
    for call in device.start, ring.wait, ring.fileno, ring.totals:
        with pytest.raises(ValueError, match="closed"):
            call()


def test_no_card(tmp_path):
    with pytest.raises(clop.OpenError, match="nanet-emu run"):
        clop.Device(tmp_path / "device")
