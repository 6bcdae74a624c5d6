"""baseband writes the frames, or supplies a telescope's, and reads them beside the card."""

from pathlib import Path

import astropy.units as u
import numpy as np
from astropy.time import Time
from astropy.utils import iers
from baseband import data, mark5b
from rig import SENDER, Datagram
from traffic import arrays, disorder, lose, play, with_and_without_faults

SIZE, SAMPLES, PER_SECOND = 10016, 5000, 6400
STREAM = {"sample_rate": 32 * u.MHz, "nchan": 8, "bps": 2}

# Else astropy may fetch a newer table of leap seconds.
iers.conf.auto_download = False


def check(path: Path | str, kday: int, seed: int | None, folder: Path):
    file = Path(path).read_bytes()
    sent = [
        Datagram(n * 10**6 // PER_SECOND, SENDER, 2630, file[n * SIZE :][:SIZE])
        for n in range(len(file) // SIZE)
    ]
    arrived = sent[:1] + lose(sent[1:-1], seed) + sent[-1:]
    outcome = play("mark5b", disorder(arrived, seed, 2000), folder)
    assert outcome.counter("missing") == len(sent) - len(arrived)
    with mark5b.open(path, "rs", kday=kday, **STREAM) as stream:
        for array, datagram in zip(outcome.arrays(), arrived, strict=True):
            stream.seek(sent.index(datagram) * SAMPLES)
            midnight = Time(kday + array.columns["day"], format="mjd")
            assert array.frame.key == round((stream.time - midnight).sec * PER_SECOND)
            assert np.array_equal(arrays.MARK5B_LEVELS[array.values], stream.read(SAMPLES).T)


@with_and_without_faults
def test_samples_are_those_of_baseband_across_midnight(seed, tmp_path):
    path, start = tmp_path / "sent.m5b", Time("2020-02-03T23:59:59.99")
    with mark5b.open(path, "ws", time=start, **STREAM) as stream:
        stream.write(np.random.default_rng(0).normal(0, 2, (128 * SAMPLES, 8)))
    check(path, 58000, seed, tmp_path)


def test_a_telescopes_recording(tmp_path):
    check(data.SAMPLE_MARK5B, 56000, None, tmp_path)
