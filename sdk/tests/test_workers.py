"""The two examples of `Workers`. nanet-emu/tests/card/workers.rs has the helper's own rules."""

import os
import re
import struct
import subprocess
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from rig import CARD, attempt, run, under_card, until

import clop

EXAMPLES = Path(os.environ["CLOP_BUILD"], "examples")
FRAMES, WIDTH, HEIGHT = 30, 320, 240
FFMPEG = "ffmpeg", "-nostdin", "-v", "error"


def test_the_occupancy_is_that_of_the_events(tmp_path):
    run(CARD, "gen", "--out=run", "--format=na62-rich", "--count=20k", cwd=tmp_path)
    card = under_card("--channel=pcap:run", "--stage=na62-rich")
    run(*card, CARD, "recv", "--out=events", cwd=tmp_path)
    events, at, expected = (tmp_path / "events").read_bytes(), 0, Counter()
    while at < len(events):
        hits = events[at + 5]
        expected.update(struct.unpack_from(f"<{hits}H", events, at + 16))
        at += 16 + -(-hits // 8) * 16
    lines = run(*card, EXAMPLES / "occupancy", cwd=tmp_path).decode().splitlines()
    assert len(lines) > 1000
    assert lines == [f"{tube} {hits}" for tube, hits in sorted(expected.items())]


def test_a_workers_failure_reaches_main(replay):
    done = attempt(EXAMPLES / "occupancy", status=1)
    assert "help: give the card --stage na62-rich" in done.stderr


def pictures(ppm: bytes) -> np.ndarray:
    header = np.frombuffer(f"P6\n{WIDTH} {HEIGHT}\n255\n".encode(), np.uint8)
    files = np.frombuffer(ppm, np.uint8).reshape(-1, header.size + 3 * WIDTH * HEIGHT)
    assert (files[:, : header.size] == header).all()
    return files[:, header.size :].astype(np.int16)


@pytest.fixture(scope="module")
def film(tmp_path_factory):
    """Its file, and its pictures as ffmpeg decodes them."""
    # Noise makes each frame unlike all others, and several packets long. The colours are blurred,
    # since JPEG leaves it to each decoder how to enlarge them.
    effects = "format=yuv444p,boxblur=0:0:12:3,noise=c0s=40:c0f=t"
    source = f"testsrc=size={WIDTH}x{HEIGHT},{effects}"
    movie = tmp_path_factory.mktemp("film") / "movie.avi"
    encoder = "-pix_fmt", "yuvj420p", "-c:v", "mjpeg", "-huffman", "default", "-q:v", 5
    run(*FFMPEG, "-f", "lavfi", "-i", source, "-frames:v", FRAMES, *encoder, movie)
    exactly = "-sws_flags", "bilinear+accurate_rnd+full_chroma_int"
    ppm = run(*FFMPEG, "-i", movie, *exactly, "-c:v", "ppm", "-f", "image2pipe", "-")
    return movie, pictures(ppm)


@pytest.mark.parametrize(
    "faults",
    [[], ["--fault=reorder=20%"], ["--fault=drop=3%"]],
    ids=["clean", "reordered", "lossy"],
)
def test_the_camera_gives_ffmpegs_frames_in_order(film, start_live, tmp_path, faults):
    movie, theirs = film
    card = start_live("--stage=merge:key=u32be@4,parts=any,hold=1h", *faults)
    with (
        (tmp_path / "frames").open("wb") as frames,
        subprocess.Popen([EXAMPLES / "camera"], stdout=frames, stderr=subprocess.PIPE) as camera,
    ):
        try:
            until(lambda: clop.Device().stats()["clops"])
            rtp = "-rtpflags", "skip_rtcp", "-f", "rtp", "rtp://{}:{}".format(*card.address)
            run(*FFMPEG, "-re", "-i", movie, "-c", "copy", *rtp)
        finally:
            card.process.terminate()
        left_out = len(re.findall(b"packets are missing", camera.stderr.read()))
    assert camera.returncode == 0
    ours = pictures((tmp_path / "frames").read_bytes())
    assert len(ours) + left_out == FRAMES
    assert 0 < left_out < FRAMES if faults == ["--fault=drop=3%"] else left_out == 0

    # Two decoders round differently, so each frame is matched to the nearest of ffmpeg's.
    distances = np.array([np.abs(theirs - frame).mean(axis=1) for frame in ours])
    assert (np.diff(distances.argmin(axis=1)) > 0).all()
    nearest, second = np.sort(distances)[:, :2].T
    assert nearest.max() < 1 and second.min() > 10, (nearest.max(), second.min())
