"""The packets are ours, from the published header. No outside reader checks them."""

import struct

from rig import Datagram
from traffic import disorder, lose, play, with_and_without_faults


@with_and_without_faults
def test_each_path_fills_the_gaps_of_the_other(seed, tmp_path):
    packets = [
        struct.pack(">BBHIII", 0x80, 96, (65_000 + n) % 65_536, 0, 7, n) for n in range(3000)
    ]
    sent = [
        Datagram(20 * n + 5000 * path, (f"10.0.{path}.1", 5004), 5004 + 2 * path, packet)
        for n, packet in enumerate(packets)
        for path in (0, 1)
        if n // 100 % 2 != path or n % 100 not in range(40, 60)
    ]
    arrived = sorted(lose(sent, seed), key=lambda datagram: datagram.microseconds)
    came = {datagram.payload for datagram in arrived}

    outcome = play("rtp-two-paths", disorder(arrived, seed, 1000), tmp_path)
    assert outcome.records == [packet for packet in packets if packet in came]
    assert outcome.counter("missing") == len(packets) - len(came)
