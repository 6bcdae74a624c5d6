"""A sensor's packets, or ours, which velodyne-decoder reads beside the card."""

import struct

import numpy as np
import pytest
import velodyne_decoder as velodyne
from rig import SENDER, Datagram
from traffic import arrays, disorder, lose, play, real_capture, with_and_without_faults

PORT, HOUR = 2368, 3_600_000_000


def across_the_hour() -> list[Datagram]:
    rng, sent = np.random.default_rng(0), []
    for n in range(400):
        blocks, time = np.zeros(12, arrays.VELODYNE_BLOCK), n * 55296 // 100
        blocks["flag"], blocks["azimuth"] = 0xFFEE, (12 * n + np.arange(12)) * 16 % 36000
        blocks["lasers"]["distance"] = rng.integers(500, 30000, (12, 32))
        blocks["lasers"]["intensity"] = rng.integers(256, size=(12, 32))
        footer = struct.pack("<IBB", (time - 100_000) % HOUR, 0x37, 0x21)
        sent.append(Datagram(time, SENDER, PORT, blocks.tobytes() + footer))
    return sent


@pytest.mark.parametrize("name", ["velodyne_hdl32.pcap", None])
@with_and_without_faults
def test_points_are_those_of_velodyne_decoder(seed, name, tmp_path):
    arrived = lose(real_capture(name, PORT)[1] if name else across_the_hour(), seed)
    outcome = play("velodyne", disorder(arrived, seed, 5000), tmp_path)
    assert outcome.counter("restarts") == 0

    config = velodyne.Config(model=velodyne.Model.HDL32E, min_range=0.001, max_range=1000)
    for array, datagram in zip(outcome.arrays(), arrived, strict=True):
        packets = velodyne.PacketVector([velodyne.VelodynePacket(0.0, datagram.payload)])
        stamp, points = velodyne.ScanDecoder(config).decode(packets)
        assert array.frame.key == round(stamp.device * 1e6) % HOUR
        assert array.columns == {"return_mode": 0x37, "model": 0x21}
        lasers = array.values.view(arrays.VELODYNE_BLOCK)["lasers"].ravel()
        echoes = lasers[lasers["distance"] > 0]
        assert np.array_equal(echoes["intensity"], points[:, 3])
        # The decoder adds each laser's offset from the sensor's centre.
        ranges = np.linalg.norm(points[:, :3], axis=1)
        assert np.allclose(echoes["distance"] * 0.002, ranges, rtol=0, atol=0.02)
