"""The packets are ours, from the published header. No outside reader checks them."""

import struct

import numpy as np
from rig import Datagram
from traffic import disorder, lose, play, with_and_without_faults

HEADER = struct.Struct("<QIIQQHHHHIHBB")
LINES_IN_A_PACKET = 4


@with_and_without_faults
def test_images_of_two_acquisitions(seed, tmp_path):
    check("jungfrau", 512, seed, tmp_path)


@with_and_without_faults
def test_a_module_with_two_interfaces(seed, tmp_path):
    check("jungfrau-two-interfaces", 256, seed, tmp_path)


def check(recipe: str, lines: int, seed: int | None, tmp_path):
    """Each of two senders has so many `lines` of the image."""
    numbers = [1, 2, 3, 5, 6, 1, 2, 3]
    images = np.random.default_rng(0).integers(1, 1 << 16, (8, 2 * lines, 1024), np.uint16)
    places = {}
    for n, number in enumerate(numbers):
        began = 1000 * number + 1_000_000 * (n >= 5)
        for packet in range(lines // LINES_IN_A_PACKET):
            for row in 0, 1:
                top = lines * row + LINES_IN_A_PACKET * packet
                place = n, slice(top, top + LINES_IN_A_PACKET)
                header = HEADER.pack(number, 100, packet, n, 10 * began, 7, row, 0, 0, 0, 0, 3, 2)
                sender, payload = (f"10.0.0.{1 + row}", 32410), header + images[place].tobytes()
                places[Datagram(began + 7 * packet, sender, 50001 + row, payload)] = place
    arrived = lose(list(places), seed)
    for lost in set(places) - set(arrived):
        images[places[lost]] = 0

    outcome = play(recipe, disorder(arrived, seed, 2000), tmp_path)
    assert [frame.key for frame in outcome.frames()] == numbers
    assert np.array_equal([array.values for array in outcome.arrays()], images)
    assert outcome.arrays()[5].columns == {"timestamp": 10_010_000, "bunch_id": 5}
    assert outcome.missing_before == [0, 0, 0, 1, 0, 0, 0, 0]
    assert outcome.counter("missing_slots") == len(places) - len(arrived)
    assert outcome.counter("restarts") == 1
