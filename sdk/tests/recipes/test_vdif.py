"""baseband writes the data frames, or supplies a telescope's, and reads them beside the card."""

import io
from dataclasses import replace
from pathlib import Path

import astropy.units as u
import numpy as np
import pytest
from astropy.time import Time
from astropy.utils import iers
from baseband import data, vdif
from rig import SENDER, Datagram
from traffic import arrays, disorder, lose, play, with_and_without_faults

THREADS, SIZE, SAMPLES, PER_SECOND, RATE = 8, 5032, 20000, 1600, 32 * u.MHz

# Else astropy may fetch a newer table of leap seconds.
iers.conf.auto_download = False


def datagrams_of(path: Path | str) -> list[Datagram]:
    file = Path(path).read_bytes()
    return [
        Datagram(n * 10**6 // PER_SECOND // THREADS, SENDER, 46220, file[n * SIZE :][:SIZE])
        for n in range(len(file) // SIZE)
    ]


def read(datagrams: list[Datagram]) -> np.ndarray:
    """By thread and time. baseband gives 0 for what is missing or invalid."""
    file = io.BytesIO(b"".join(datagram.payload for datagram in datagrams))
    with vdif.open(file, "rs", sample_rate=RATE) as stream:
        return stream.read().T


def samples_of(typed) -> np.ndarray:
    return np.hstack([arrays.VDIF_LEVELS[array.values] * array.valid for array in typed])


@pytest.mark.filterwarnings("ignore:problem loading frame set")
@with_and_without_faults
def test_samples_are_those_of_baseband_across_a_second(seed, tmp_path):
    start = Time("2020-02-03T04:05:06.9875")
    header = {"edv": 0, "bps": 2, "nchan": 1, "complex_data": False, "samples_per_frame": SAMPLES}
    path = tmp_path / "sent.vdif"
    with vdif.open(path, "ws", sample_rate=RATE, nthread=THREADS, time=start, **header) as stream:
        stream.write(np.random.default_rng(0).normal(0, 2, (40 * SAMPLES, THREADS)))
    sent = datagrams_of(path)
    invalid = bytearray(sent[100].payload)
    invalid[3] |= 0x80
    sent[100] = replace(sent[100], payload=bytes(invalid))
    # baseband finds the threads and the length of a file from its ends, so they are spared.
    arrived = sent[:24] + lose(sent[24:-24], seed) + sent[-24:]

    outcome = play("vdif", disorder(arrived, seed, 2000), tmp_path)
    assert np.array_equal(samples_of(outcome.arrays()), read(arrived))
    assert outcome.counter("missing_slots") == len(sent) - len(set(arrived) - {sent[100]})
    assert outcome.missing_before == [0] * 40


def test_a_telescopes_recording(tmp_path):
    sent = datagrams_of(data.SAMPLE_VDIF)
    assert np.array_equal(samples_of(play("vdif", sent, tmp_path).arrays()), read(sent))


def test_threads_with_a_wrong_clock_lose_nothing(tmp_path):
    """The same recording as it was made: its even threads have another time than the odd ones."""
    typed = play("vdif", datagrams_of(data.SAMPLE_VLBI_VDIF), tmp_path).arrays()
    truth = read(datagrams_of(data.SAMPLE_VDIF))
    for first in 0, 1:
        own = samples_of(array for array in typed if array.frame.present[first])
        assert np.array_equal(own[first::2], truth[first::2])
        assert not own[1 - first :: 2].any()
