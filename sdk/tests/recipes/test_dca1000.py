"""The datagrams are ours, from the published header. No outside reader checks them."""

import struct

import numpy as np
from rig import SENDER, Datagram
from traffic import disorder, lose, play, with_and_without_faults

FRAMES, FRAME, PAYLOAD = 5, 786_432, 1456


@with_and_without_faults
def test_frames_of_a_radar_at_10_hz(seed, tmp_path):
    stream, starts = np.random.default_rng(0).integers(1, 256, FRAMES * FRAME, np.uint8), {}
    for n, at in enumerate(range(0, len(stream), PAYLOAD)):
        payload = stream[at : at + PAYLOAD].tobytes()
        header = struct.pack("<I", n + 1) + at.to_bytes(6, "little")
        # A frame's last bytes wait until the next frame has filled their datagram.
        when = (at + len(payload) - 1) // FRAME * 100_000 + 25 * n
        starts[Datagram(when, SENDER, 4098, header + payload)] = at
    arrived = lose(list(starts), seed)
    for lost in set(starts) - set(arrived):
        stream[starts[lost] :][:PAYLOAD] = 0

    outcome = play("dca1000", disorder(arrived, seed, 2000), tmp_path)
    frames = outcome.frames()
    assert [frame.key for frame in frames] == list(range(FRAMES))
    words = stream.view("<i2")
    i, q = (np.stack([words[first::4], words[first + 1 :: 4]], 1).ravel() for first in (0, 2))
    cubes = np.array([array.values for array in outcome.arrays()])
    assert cubes.shape[:4] == (FRAMES, 128, 3, 4)
    assert np.array_equal(cubes.reshape(-1, 2).T, [i, q])
    assert np.array_equal(np.hstack([frame.present for frame in frames]), stream > 0)
    assert outcome.counter("missing_bytes") == np.count_nonzero(stream == 0)
