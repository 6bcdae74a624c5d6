"""The frames of `assemble`: from Python, and in the `.npy` files of `recv`."""

import struct
from pathlib import Path

import numpy as np
import pytest
from rig import (
    CARD,
    PORT,
    SENDER,
    Datagram,
    attempt,
    channel,
    numbered,
    run,
    started,
    under_card,
    until,
)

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
            channel(folder, sent),
            f"--stage=assemble:key=u64le@0,slot=u32le@8,slots={slots},size={size},skip=12",
        ]
        self.card = under_card("--fail-on-loss", *self.options)


# An array that needs padding, and a mask of two words.
@pytest.fixture
def detector(tmp_path):
    return Detector(tmp_path, 20, 67, 6)


def test_the_array_and_the_mask_are_views_of_the_buffer(detector, start_card):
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


def test_the_marks_of_a_restart_and_a_stray(start_card, tmp_path):
    keys = [*range(150), 9_000_000, *range(150, 600), *range(300)]
    sent = numbered((struct.pack(">2I", key, n) for n, key in enumerate(keys)), 1000)
    start_card(channel(tmp_path, sent), "--stage=reorder")
    buffer = clop.Device().register(2, 1 << 16, timeout=None, details=True).wait()
    numbers = buffer.data.view(">u4")[1::2]
    assert numbers[buffer.details["is_stray"]].tolist() == [150]
    assert numbers[buffer.details["starts_run"]].tolist() == [601]
    assert (buffer.event.strays, buffer.event.restarts) == (1, 1)


def test_only_a_whole_frame_is_read():
    whole = b"abcdef" + bytes(2) + struct.pack("<2Q3IH2s", 0b101, 7, 3, 2, 1, 24, b"AS")
    assert clop.Frame(whole).present.tolist() == [True, False, True]
    assert clop.Frame(whole).holes.tolist() == [[2, 4]]
    for record in b"", whole[1:], whole[:-1], bytes(8) + whole, whole[:-2] + b"MG":
        with pytest.raises(ValueError, match="not a frame"):
            clop.Frame(record)


def test_a_frame_placed_by_offset_has_slots_of_one_byte():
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
        Datagram(key, SENDER, PORT, struct.pack(">3I", key, at, len(event)) + event[at : at + 1000])
        for key, event in enumerate(events)
        for at in range(0, len(event), 1000)
        if (key, at) != (1, 1000)
    )
    stage = f"--stage=assemble:key=u32be@0,at=u32be@4,bytes=u32be@8,skip=12{options}"
    return under_card(channel(folder, sent), stage)


def test_recv_writes_frames_placed_by_offset_flat(tmp_path):
    # Longer than the default buffer, and than the default `max`.
    events = np.random.default_rng(1).integers(1, 256, (3, 1_500_001), np.uint8)
    card = by_offset(tmp_path, [event.tobytes() for event in events], ",max=2MiB")
    run(*card, CARD, "recv", "--out=data.npy", "--mask=present.npy", cwd=tmp_path)
    events[1, 1000:2000] = 0
    assert np.array_equal(np.load(tmp_path / "data.npy"), events)
    assert np.array_equal(np.load(tmp_path / "present.npy"), events > 0)


@pytest.mark.parametrize("shape", [(20, 67, 6), (3, 8192, 8192)], ids=["small", "64MiB"])
def test_recv_writes_arrays_that_numpy_opens(tmp_path, shape):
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
def test_other_records_are_rows_if_they_fit(tmp_path, payloads, option, rows, left_out):
    recv = *under_card(channel(tmp_path, numbered(payloads, 0))), CARD, "recv", option, "out.npy"
    done = attempt(*recv, cwd=tmp_path, status=int(left_out > 0))
    assert np.load(tmp_path / "out.npy").tolist() == rows
    assert (f"error: {left_out} records did not fit" in done.stderr) == (left_out > 0)


def test_an_array_opens_while_recv_runs_and_after_it_is_killed(live, tmp_path):
    file = tmp_path / "out.npy"
    with started(CARD, "recv", "--out", file):
        until(lambda: clop.Device().stats()["clops"])
        live.send(b"ab")
        until(lambda: file.stat().st_size and len(np.load(file)))
    assert np.load(file).tolist() == [[97, 98]]
