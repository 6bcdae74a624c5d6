"""The frames of `assemble`: from Python, and in the `.npy` files of `recv`."""

import signal
import struct
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest
from conftest import Card
from rig import CARD, PORT, Datagram, run, write_capture

import clop


class Detector:
    """Frames 10 and on, each sent out of order by two senders, of which some slots are lost."""

    def __init__(self, folder: Path, frames: int, slots: int, size: int) -> None:
        random = np.random.default_rng(1)
        self.keys = np.arange(10, 10 + frames, dtype=np.uint64)
        self.present = random.random((frames, slots)) > 0.1
        self.present[0] = True
        self.data = random.integers(1, 256, (frames, slots, size), np.uint8)
        self.data[~self.present] = 0
        sent = (
            Datagram(
                frame * 1000,
                (f"10.0.0.{1 + slot % 2}", 5000),
                PORT,
                struct.pack("<QI", 10 + frame, slot) + self.data[frame, slot].tobytes(),
            )
            for frame in range(frames)
            for slot in random.permutation(slots)
            if self.present[frame, slot]
        )
        self.options = [
            f"--channel=pcap:{write_capture(folder / 'run.pcap', sent)}",
            f"--stage=assemble:key=u64le@0,slot=u32le@8,slots={slots},size={size},skip=12",
        ]
        self.card = CARD, "run", "--device=device", "--fail-on-loss", *self.options, "--"


# An array that needs padding, and a mask of two words.
@pytest.fixture
def detector(tmp_path: Path) -> Detector:
    return Detector(tmp_path, 20, 67, 6)


def test_the_array_and_the_mask_are_views_of_the_buffer(
    detector: Detector, start_card: Callable[..., Card]
) -> None:
    start_card(*detector.options)
    keys = []
    for buffer in clop.Device().register(4, 4096, details=True):
        for record, detail in zip(buffer.records(), buffer.details, strict=True):
            frame, number = clop.Frame(record), len(keys)
            assert np.array_equal(frame.array, detector.data[number])
            assert np.array_equal(frame.present, detector.present[number])
            assert frame.missing == np.sum(~detector.present[number])
            assert frame.array.ctypes.data == record.ctypes.data
            assert np.shares_memory(frame.mask, buffer.data)
            assert clop.destination(detail) == ("10.0.0.100", PORT)
            keys.append(frame.key)
    assert keys == detector.keys.tolist()


def test_the_marks_of_a_restart_and_a_stray(
    start_card: Callable[..., Card], tmp_path: Path
) -> None:
    keys = [*range(150), 9_000_000, *range(150, 600), *range(300)]
    sent = [
        Datagram(n * 1000, ("10.0.0.1", 5000), PORT, struct.pack(">2I", key, n))
        for n, key in enumerate(keys)
    ]
    start_card(f"--channel=pcap:{write_capture(tmp_path / 'run.pcap', sent)}", "--stage=reorder")
    buffer = clop.Device().register(2, 1 << 16, timeout=None, details=True).wait()
    numbers = buffer.data.view(">u4")[1::2]
    assert numbers[buffer.details["is_stray"]].tolist() == [150]
    assert numbers[buffer.details["starts_run"]].tolist() == [601]
    assert (buffer.event.strays, buffer.event.restarts) == (1, 1)


def test_only_a_whole_frame_is_read() -> None:
    whole = b"abcdef" + bytes(2) + struct.pack("<2Q3IH2s", 0b101, 7, 3, 2, 1, 24, b"AS")
    assert clop.Frame(whole).present.tolist() == [True, False, True]
    assert clop.Frame(whole).holes.tolist() == [[2, 4]]
    for record in b"", whole[1:], whole[:-1], bytes(8) + whole, whole[:-2] + b"MG":
        with pytest.raises(ValueError, match="not a frame"):
            clop.Frame(record)


def test_a_frame_placed_by_offset_has_slots_of_one_byte() -> None:
    def record(*edges: int) -> bytes:
        return b"ab\0\0yz\0\0" + struct.pack("<4IQ3IH2s", *edges, 7, 7, 2, 3, 24, b"AO")

    frame = clop.Frame(record(2, 4, 6, 7))
    assert (frame.key, frame.missing, frame.array.shape, frame.mask.size) == (7, 3, (7,), 0)
    assert frame.holes.tolist() == [[2, 4], [6, 7]]
    assert frame.array[frame.present].tobytes() == b"abyz"
    for damaged in record(4, 2, 6, 7), record(2, 4, 6, 8), record(2, 4, 6, 7)[1:]:
        with pytest.raises(ValueError, match="not a frame"):
            clop.Frame(damaged)


def by_offset(folder: Path, events: list[bytes], options: str = "") -> list[object]:
    """A card that replays the events in datagrams of 1,000 bytes. Event 1 loses its second."""
    sent = (
        Datagram(
            key,
            ("10.0.0.1", 5000),
            PORT,
            struct.pack(">3I", key, at, len(event)) + event[at : at + 1000],
        )
        for key, event in enumerate(events)
        for at in range(0, len(event), 1000)
        if (key, at) != (1, 1000)
    )
    channel = f"--channel=pcap:{write_capture(folder / 'run.pcap', sent)}"
    stage = f"--stage=assemble:key=u32be@0,at=u32be@4,bytes=u32be@8,skip=12{options}"
    return [CARD, "run", "--device=device", channel, stage, "--"]


def test_recv_writes_frames_placed_by_offset_flat(tmp_path: Path) -> None:
    # Longer than the default buffer, and than the default `max`.
    events = np.random.default_rng(1).integers(1, 256, (3, 1_500_001), np.uint8)
    card = by_offset(tmp_path, [event.tobytes() for event in events], ",max=2MiB")
    run(*card, CARD, "recv", "--out=data.npy", "--mask=present.npy", cwd=tmp_path)
    events[1, 1000:2000] = 0
    assert np.array_equal(np.load(tmp_path / "data.npy"), events)
    assert np.array_equal(np.load(tmp_path / "present.npy"), events > 0)


@pytest.mark.parametrize("shape", [(20, 67, 6), (3, 8192, 8192)], ids=["small", "64MiB"])
def test_recv_writes_arrays_that_numpy_opens(tmp_path: Path, shape: tuple[int, int, int]) -> None:
    detector = Detector(tmp_path, *shape)
    files = "--out=data.npy", "--mask=present.npy", "--keys=keys.npy"
    run(*detector.card, CARD, "recv", *files, cwd=tmp_path)
    for name in "data", "present", "keys":
        saved, sent = np.load(tmp_path / f"{name}.npy", mmap_mode="r"), getattr(detector, name)
        assert saved.dtype == sent.dtype and np.array_equal(saved, sent)


@pytest.mark.parametrize(
    ("payloads", "option", "rows", "left_out"),
    [
        ([b"ab", b"cd"], "--out", [[97, 98], [99, 100]], 0),
        ([b"ab", b"odd", b"cd"], "--out", [[97, 98], [99, 100]], 1),
        ([b"ab", b"cd"], "--mask", [], 2),
        ([], "--out", [], 0),
    ],
)
def test_other_records_are_rows_if_they_fit(
    tmp_path: Path, payloads: list[bytes], option: str, rows: list[list[int]], left_out: int
) -> None:
    sent = [Datagram(0, ("10.0.0.1", 5000), PORT, payload) for payload in payloads]
    capture = write_capture(tmp_path / "run.pcap", sent)
    card = CARD, "run", "--device=device", f"--channel=pcap:{capture}", "--"
    recv = [*card, CARD, "recv", option, "out.npy"]
    done = subprocess.run(recv, cwd=tmp_path, capture_output=True, text=True)
    assert np.load(tmp_path / "out.npy").tolist() == rows
    assert done.returncode == (left_out > 0)
    assert (f"error: {left_out} records did not fit" in done.stderr) == (left_out > 0)


def test_an_array_opens_while_recv_runs_and_after_it_is_killed(live: Card, tmp_path: Path) -> None:
    file = tmp_path / "out.npy"
    with subprocess.Popen([CARD, "recv", "--out", file]) as recv:
        try:
            while not clop.Device().stats()["clops"]:
                time.sleep(0.005)
            live.send(b"ab")
            while file.stat().st_size == 0 or len(np.load(file)) == 0:
                time.sleep(0.005)
        finally:
            recv.send_signal(signal.SIGKILL)
    assert np.load(file).tolist() == [[97, 98]]
