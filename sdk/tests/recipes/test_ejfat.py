"""The datagrams are ours, from the published header. No outside reader checks them."""

import struct

import numpy as np
from rig import Datagram
from traffic import disorder, lose, play, with_and_without_faults

PAYLOAD = 8936


@with_and_without_faults
def test_events_of_two_data_ids_from_ports_in_turn(seed, tmp_path):
    rng, events, places = np.random.default_rng(0), {}, {}
    for n in range(60):
        number = 1_700_000_000_000_000 + 1000 * n + int(rng.integers(500))
        for data_id in 1, 2:
            event = events[number, data_id] = bytearray(rng.bytes(rng.integers(1, 100_000)))
            for at in range(0, len(event), PAYLOAD):
                header = struct.pack(">BxHIIQ", 0x10, data_id, at, len(event), number)
                sender, payload = (f"10.0.0.{data_id}", 10_000 + n % 4), event[at : at + PAYLOAD]
                datagram = Datagram(1000 * n + at // 1000, sender, 19522, header + payload)
                places[datagram] = (number, data_id), at, len(payload)
    arrived = lose(list(places), seed)
    for lost in set(places) - set(arrived):
        name, at, length = places[lost]
        events[name][at : at + length] = bytes(length)
    names = {places[datagram][0] for datagram in arrived}

    outcome = play("ejfat", disorder(arrived, seed, 2000), tmp_path)
    got = [
        ((own.frame.key, own.columns["data_id"]), own.values.tobytes()) for own in outcome.arrays()
    ]
    assert sorted(got) == sorted((name, bytes(events[name])) for name in names)
    came = sum(places[datagram][2] for datagram in arrived)
    assert outcome.counter("missing_bytes") == sum(len(events[name]) for name in names) - came
    assert not any(outcome.missing_before)
