"""A small detector, and nanet-write behind a card that replays or receives it."""

import contextlib
import os
import signal
import socket
import struct
import subprocess
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import hdf5plugin  # noqa: F401 (it registers filter 32008)
import numpy as np
from rig import CARD, PORT, SENDER, Datagram, attempt, channel, under_card, until

WRITER = CARD.with_name("nanet-write")
SLOTS, SHAPE = 4, (32, 64)
ASSEMBLE = f"--stage=assemble:key=u64le@0,slot=u32le@8,slots={SLOTS},size=1024,skip=12"
STAGES = [ASSEMBLE, "--stage=array:type=u16le,shape=32x64"]


def image(key: int, run: int = 0) -> np.ndarray:
    return np.random.default_rng([key, run]).integers(1024, 1088, SHAPE, np.uint16)


def images(keys: Iterable[int], run: int = 0) -> np.ndarray:
    return np.array([image(int(key), run) for key in keys])


def payloads(key: int, frame: np.ndarray, slots: int = SLOTS) -> list[bytes]:
    parts = frame.reshape(-1).view(np.uint8).reshape(slots, -1)
    return [struct.pack("<QI", key, slot) + part.tobytes() for slot, part in enumerate(parts)]


def traffic(
    keys: Iterable[int], run: int = 0, sender: tuple[str, int] = SENDER, port: int = PORT
) -> list[Datagram]:
    """A frame every 10 ms. Runs begin 100 s apart."""
    return [
        Datagram(run * 10**8 + n * 10_000 + slot, sender, port, payload)
        for n, key in enumerate(keys)
        for slot, payload in enumerate(payloads(key, image(key, run)))
    ]


def replay(folder: Path, datagrams: Iterable[Datagram], *options: str) -> list[object]:
    """The command of a card, up to that of the writer."""
    return under_card(channel(folder, sorted(datagrams, key=lambda d: d.microseconds)), *options)


def on_a_small_disk(folder: Path, command: list[object]) -> list[object]:
    """Gives a command `disk`, a file system of 5 MiB that only it sees, and copies that out."""
    (folder / "disk").mkdir()
    script = 'mount -t tmpfs -o size=5M none disk && "$@"; status=$?; cp disk/* .; exit $status'
    return ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh", *command]


def write(
    folder: Path, card: list[object], *options: str, status: int = 0, **environment: str
) -> subprocess.CompletedProcess[str]:
    done = attempt(*card, WRITER, "--memory=8M", *options, cwd=folder, status=status, **environment)
    done.stdout = done.stdout.decode()
    return done


@contextlib.contextmanager
def running(folder: Path, *command: object, says: str) -> Iterator[subprocess.Popen[str]]:
    """A process group whose log, in `folder / "log"`, has come to say that."""
    log = folder / "log"
    with log.open("w") as file:
        words = list(map(str, command))
        process = subprocess.Popen(words, cwd=folder, stderr=file, start_new_session=True)
    try:
        until(lambda: says in log.read_text() or process.poll() is not None)
        assert says in log.read_text(), log.read_text()
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def ready(folder: Path, *command: object) -> contextlib.AbstractContextManager[subprocess.Popen]:
    return running(folder, *command, says="ready for the instrument")


class Sender:
    """Sends frames from one port, slowly enough for a small socket buffer."""

    def __init__(self, address: tuple[str, int]) -> None:
        self.socket, self.address = socket.socket(type=socket.SOCK_DGRAM), address

    def send(self, keys: Iterable[int], slots: int = SLOTS) -> None:
        for key in keys:
            for payload in payloads(key, image(key))[:slots]:
                self.socket.sendto(payload, self.address)
            time.sleep(0.002)
