"""Our packets, with faults. tests/write/test_camera.py has Aravis's camera and its receiver."""

import struct

import numpy as np
from rig import SENDER, Datagram
from traffic import disorder, lose, play, with_and_without_faults

PAYLOAD, MONO8 = 1364, 0x01080001
BLOCK_IDS = [65533, 65534, 65535, 1, 2, 3]


@with_and_without_faults
def test_images_and_their_leaders_across_the_wrap(seed, tmp_path):
    images, places = np.random.default_rng(0).integers(1, 256, (6, 512 * 512), np.uint8), {}
    for n, block_id in enumerate(BLOCK_IDS):
        leader = struct.pack(">2xHQ3I12x", 1, 1000 + n, MONO8, 512, 512)
        parts = [slice(at, at + PAYLOAD) for at in range(0, 512 * 512, PAYLOAD)]
        packets = [(1, leader), *((3, images[n, part].tobytes()) for part in parts), (2, bytes(8))]
        for number, (kind, data) in enumerate(packets):
            header = struct.pack(">2xHI", block_id, kind << 24 | number)
            place = n, parts[number - 1] if kind == 3 else slice(0)
            # Image 2 loses its leader.
            if (n, number) != (2, 0):
                places[Datagram(40_000 * n + 10 * number, SENDER, 50001, header + data)] = place
    arrived = lose(list(places), seed)
    for lost in set(places) - set(arrived):
        images[places[lost]] = 0
    with_leader = {places[datagram][0] for datagram in arrived if datagram.payload[4] == 1}

    outcome = play("gige-vision", disorder(arrived, seed, 2000), tmp_path)
    assert [frame.key + 1 for frame in outcome.frames()] == BLOCK_IDS
    assert (outcome.counter("missing"), outcome.counter("missing_parts")) == (
        0,
        6 - len(with_leader),
    )
    for n, (array, image) in enumerate(
        zip(outcome.arrays(), images.reshape(6, 512, 512), strict=True)
    ):
        assert np.array_equal(array.values, image) and np.array_equal(array.valid, image > 0)
        columns = {"time": 1000 + n, "pixel_format": MONO8, "width": 512, "height": 512}
        assert array.columns == (columns if n in with_leader else dict.fromkeys(columns))
