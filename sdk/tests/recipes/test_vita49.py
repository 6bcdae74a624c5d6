"""The packets are ours, and tshark's dissector reads them beside the card."""

import struct
from fractions import Fraction

import numpy as np
from rig import SENDER, Datagram, write_capture
from traffic import disorder, lose, play, tshark, with_and_without_faults

RATE, SAMPLES, PACKETS, PORT = 30_720_000, 2048, 200, 4991
# Just before a second ends, on a sample whose time in picoseconds is not whole.
START = 1_700_000_001 * RATE - 100 * SAMPLES


def packet(kind: int, stream: int, n: int, payload: bytes) -> Datagram:
    seconds, sample = divmod(START + n * SAMPLES, RATE)
    has_class_id, utc_and_picoseconds, words = 8, 0x60, 7 + len(payload) // 4
    header = struct.pack(">BBH", kind << 4 | has_class_id, utc_and_picoseconds | n % 16, words)
    header += struct.pack(">I8xIQ", stream, seconds, sample * 10**12 // RATE)
    return Datagram(n * SAMPLES * 10**6 // RATE, SENDER, PORT, header + payload)


@with_and_without_faults
def test_samples_are_those_of_tshark(seed, tmp_path):
    rng, sent = np.random.default_rng(0), []
    for n in range(PACKETS):
        for stream in 0, 1:
            if n % 50 == 0:
                sent.append(packet(4, stream, n, bytes(80)))
            # The packet count does not show this gap.
            if not (stream == 1 and n in range(60, 76)):
                sent.append(packet(1, stream, n, rng.bytes(4 * SAMPLES)))
    capture = write_capture(tmp_path / "vrt.pcap", disorder(lose(sent, seed), seed, 1000))

    outcome = play("vita49", capture, tmp_path)
    frames = outcome.frames()
    assert np.array_equal(np.diff([frame.key for frame in frames]), [1] * (len(frames) - 1))
    samples = np.hstack([array.values for array in outcome.arrays()])

    fields = "vrt.sid", "vrt.ts_int", "vrt.ts_frac_picosecond", "vrt.data"
    dissected = tshark(capture, "vrt.type==1", *fields)
    assert len(dissected) > 1.8 * PACKETS
    expected = np.zeros_like(samples)
    for stream, seconds, picoseconds, payload in dissected:
        time = int(seconds) + Fraction(int(picoseconds), 10**12)
        at = round(time * RATE) - frames[0].key * 32 * SAMPLES
        iq = np.frombuffer(bytes.fromhex(payload), ">i2").reshape(-1, 2)
        expected[int(stream, 0), at : at + SAMPLES] = iq
    assert np.array_equal(samples, expected)
    present = np.hstack([frame.present.reshape(2, 32) for frame in frames])
    assert np.array_equal(present, expected.reshape(*present.shape, -1).any(axis=2))
