"""Cards that last for one test."""

import gc
import socket
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest
from rig import CARD, DATAGRAMS, started, two_channels, until, write_capture


def pytest_collection_finish() -> None:
    # Otherwise each collection of garbage goes through all that the formats' readers have imported.
    gc.collect()
    gc.freeze()


def pytest_sessionfinish() -> None:
    gc.unfreeze()  # or their bindings report leaks


@dataclass
class Card:
    process: subprocess.Popen[bytes]
    device: Path
    address: tuple[str, int] = ("", 0)

    def send(self, payload: bytes) -> None:
        with socket.socket(type=socket.SOCK_DGRAM) as sender:
            sender.sendto(payload, self.address)


@pytest.fixture(scope="session")
def capture(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return write_capture(tmp_path_factory.mktemp("capture") / "run.pcap", DATAGRAMS)


@pytest.fixture
def root() -> Iterator[Path]:
    """A folder for a card's device. The path of `tmp_path` can be too long for a socket."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@pytest.fixture
def start_card(root: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Callable[..., Card]]:
    """Starts a card with these options, as the default device of this test and its children."""
    device = root / "device"

    def start(*options: str) -> Card:
        process = cards.enter_context(started(CARD, "run", "--device", device, *options))
        until(lambda: device.exists() or process.poll() is not None)
        assert device.exists(), "the card did not start"
        return Card(process, device)

    monkeypatch.setenv("NANET_DEVICE", str(device))
    with ExitStack() as cards:
        yield start


@pytest.fixture
def replay(start_card: Callable[..., Card], capture: Path) -> Card:
    return start_card(*two_channels(capture))


def free_address() -> tuple[str, int]:
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()


@pytest.fixture
def start_live(start_card: Callable[..., Card]) -> Callable[..., Card]:
    """Starts a card that listens on loopback."""

    def start(*options: str) -> Card:
        address = free_address()
        card = start_card("--channel=udp:{}:{}".format(*address), *options)
        card.address = address
        return card

    return start


@pytest.fixture
def live(start_live: Callable[..., Card]) -> Card:
    return start_live()
