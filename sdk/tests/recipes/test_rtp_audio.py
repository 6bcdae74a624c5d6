"""ffmpeg writes the packets, and the samples that it was given are the truth."""

import socket
import subprocess

import numpy as np
import pytest
from rig import SENDER, Datagram
from traffic import disorder, lose, play, with_and_without_faults

SAMPLES, FRAME = 48_000, 4096


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    """Samples, and ffmpeg's packets. A socket keeps each write apart, so no network is needed."""
    folder = tmp_path_factory.mktemp("sound")
    samples = np.random.default_rng(0).integers(-1 << 23, 1 << 23, (SAMPLES, 2), np.int32)
    (samples << 8).tofile(folder / "in.raw")
    command = "ffmpeg -nostdin -v error -f s32le -ar 48000 -ac 2 -i in.raw -c:a pcm_s24be"
    command += " -f rtp -packetsize 1400 -sdp_file sdp pipe:1"
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with ours, subprocess.Popen(command.split(), cwd=folder, stdout=theirs) as process:
        theirs.close()
        packets = list(iter(lambda: ours.recv(2000), b""))
    assert process.returncode == 0
    return samples, packets


@pytest.mark.parametrize("start", [123_456, (1 << 32) - 20_000], ids=["plain", "wrap"])
@with_and_without_faults
def test_samples_are_those_that_ffmpeg_was_given(sound, seed, start, tmp_path):
    (samples, packets), places = sound, {}
    control = [Datagram(0, SENDER, 5004, packet) for packet in packets if packet[1] == 200]
    data = [packet for packet in packets if packet[1] != 200]
    for packet in data:
        # ffmpeg draws its first timestamp at random.
        at = (int.from_bytes(packet[4:8]) - int.from_bytes(data[0][4:8])) % (1 << 32)
        packet = packet[:4] + ((start + at) % (1 << 32)).to_bytes(4) + packet[8:]
        places[Datagram(at * 125 // 6, SENDER, 5004, packet)] = slice(at, at + len(packet) // 6 - 2)
    arrived, came = lose(list(places), seed), np.zeros(samples.shape, bool)
    for datagram in arrived:
        came[places[datagram]] = True

    arrays = play("rtp-audio", disorder(control + arrived, seed, 10_000), tmp_path).arrays()
    assert control and arrays[0].frame.key == start // FRAME
    sent = slice(start % FRAME, start % FRAME + SAMPLES)
    assert np.array_equal(np.vstack([array.values for array in arrays])[sent], samples * came)
    assert np.array_equal(np.vstack([array.valid for array in arrays])[sent], came)
