"""Ouster's SDK writes the packets, or they are a sensor's, and it reads them beside the card."""

import numpy as np
import pytest
from ouster.sdk import core
from rig import SENDER, Datagram
from traffic import disorder, lose, play, real_capture, with_and_without_faults

PORT = 7502
# Each field's word in a pixel, lowest bit and mask.
FIELDS = {
    "RANGE": (0, 0, 0x7FFFF),
    "REFLECTIVITY": (1, 0, 0xFF),
    "SIGNAL": (1, 16, 0xFFFF),
    "NEAR_IR": (2, 0, 0xFFFF),
}


def sensor(profile: str, beams: int) -> core.SensorInfo:
    info = core.SensorInfo.from_default(core.LidarMode("1024x10"))
    info.format.udp_profile_lidar = getattr(core.UDPProfileLidar, profile)
    info.format.pixels_per_column, info.format.pixel_shift_by_row = beams, [0] * beams
    if profile.startswith("FUSA"):
        info.format.header_type = core.HeaderType.FUSA
    return info


def send(info: core.SensorInfo, frame_ids: list[int]) -> list[Datagram]:
    layout, rng, sent = core.PacketFormat(info), np.random.default_rng(0), []
    for turn, frame_id in enumerate(frame_ids):
        frame = core.LidarFrame(info)
        frame.frame_id = frame_id
        frame.timestamp[:] = 10**8 * (turn + 1) + 97_656 * np.arange(1024)
        frame.measurement_id[:], frame.status[:], frame.packet_timestamp[:] = range(1024), 1, 1
        for name in frame.fields:
            noise = rng.integers(0, 1 << 32, frame.field(name).shape)
            frame.field(name)[:] = noise & layout.field_value_mask(name)
        for n, packet in enumerate(core.frame_to_packets(frame, layout, 0, 0)):
            sent.append(Datagram(100_000 * turn + 1562 * n, SENDER, PORT, packet.buf.tobytes()))
    return sent


def batch(info: core.SensorInfo, datagrams: list[Datagram]) -> dict[int, core.LidarFrame]:
    """The SDK's frames by id. Each has a batcher of its own, so that none is held back."""
    layout, batches = core.PacketFormat(info), {}
    for datagram in datagrams:
        if len(datagram.payload) == layout.lidar_packet_size:
            packet = core.LidarPacket(layout)
            packet.buf[:], packet.host_timestamp = np.frombuffer(datagram.payload, np.uint8), 1
            if packet.frame_id() not in batches:
                batches[packet.frame_id()] = core.FrameBatcher(info), core.LidarFrame(info)
            batcher, frame = batches[packet.frame_id()]
            batcher.batch(packet, frame)
    return {frame_id: frame for frame_id, (_, frame) in batches.items()}


@with_and_without_faults
def test_frames_are_those_of_the_sdk_across_the_wrap(seed, tmp_path):
    info, frame_ids = sensor("RNG19_RFL8_SIG16_NIR16", 64), [65533, 65534, 65535, 0, 1, 2]
    arrived = lose(send(info, frame_ids), seed)
    imu = [Datagram(10_000 * n, SENDER, PORT, b"\1" + bytes(47)) for n in range(60)]
    traffic = sorted(arrived + imu, key=lambda datagram: datagram.microseconds)

    outcome = play("ouster", disorder(traffic, seed, 10_000), tmp_path)
    assert [frame.key for frame in outcome.frames()] == frame_ids
    assert outcome.counter("missing_slots") == 64 * len(frame_ids) - len(arrived)
    assert (outcome.counter("restarts"), outcome.counter("missing")) == (0, 0)
    for array, theirs in zip(outcome.arrays(), batch(info, arrived).values(), strict=True):
        assert np.array_equal(array.values[:, :2].view("<u8")[:, 0], theirs.timestamp)
        assert np.array_equal(array.valid[:, 0], theirs.status & 1)
        for name, (word, shift, mask) in FIELDS.items():
            assert np.array_equal(array.values.T[3 + word :: 3] >> shift & mask, theirs.field(name))


# Each profile's name, beams, words before a column's pixels, and words in a pixel.
LEGACY, FUSA = ("LEGACY", 32, 4, 3), ("FUSA_RNG15_RFL8_NIR8_DUAL", 128, 3, 2)


@pytest.mark.parametrize("seed", [None, 1])
@pytest.mark.parametrize(
    ("recipe", "profile", "name"),
    [
        ("ouster-legacy", LEGACY, "ouster_OS-1-32-G_v2.1.1_1024x10.pcap"),
        ("ouster-fusa", FUSA, "ouster_OS-1-128_767798045_1024x10_20230712_120049.pcap"),
        # Two sensors and their IMUs on one port, in IP fragments.
        ("ouster-fusa", FUSA, "ouster_same_ports.pcap"),
        ("ouster-legacy", LEGACY, None),
        ("ouster-fusa", FUSA, None),
    ],
)
def test_other_profiles_and_real_sensors(recipe, profile, name, seed, tmp_path):
    profile, beams, header, words = profile
    info = sensor(profile, beams)
    path, sent = real_capture(name, PORT) if name else (None, send(info, [7, 8, 9]))
    arrived = lose(sent, seed) if len(sent) > 4 else sent
    traffic = path if path and seed is None else disorder(arrived, seed, 10_000)

    arrays, expected = play(recipe, traffic, tmp_path).arrays(), batch(info, arrived)
    assert [array.frame.key for array in arrays] == list(expected) != []
    for array, theirs in zip(arrays, expected.values(), strict=True):
        first_words = array.values.T[header::words][:beams]
        ranges = first_words & 0xFFFFF if profile == "LEGACY" else (first_words & 0x7FFF) * 8
        assert ranges.any() and np.array_equal(ranges, theirs.field("RANGE"))
        assert np.array_equal(array.values[:, :2].view("<u8")[:, 0], theirs.timestamp)
        assert np.array_equal(array.valid[:, 0], theirs.status & 1)
