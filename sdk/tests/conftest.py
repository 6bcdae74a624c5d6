"""Cards that last for one test."""

import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest
from rig import CARD, DATAGRAMS, two_channels, write_capture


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
def start_card(monkeypatch: pytest.MonkeyPatch) -> Iterator[Callable[..., Card]]:
    """Starts a card with these options, as the default device of this test and its children."""
    cards: list[Card] = []

    def start(*options: str) -> Card:
        card = Card(subprocess.Popen([CARD, "run", "--device", device, *options]), device)
        cards.append(card)
        while not device.exists():
            assert card.process.poll() is None, "the card did not start"
            time.sleep(0.005)
        return card

    # Not under tmp_path, which can be too long for a socket.
    with tempfile.TemporaryDirectory() as folder:
        device = Path(folder, "device")
        monkeypatch.setenv("NANET_DEVICE", str(device))
        yield start
        for card in cards:
            card.process.kill()
            card.process.wait()


@pytest.fixture
def replay(start_card: Callable[..., Card], capture: Path) -> Card:
    return start_card(*two_channels(capture))


def free_address() -> tuple[str, int]:
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()


def start_live(start_card: Callable[..., Card], *options: str) -> Card:
    address = free_address()
    card = start_card("--channel=udp:{}:{}".format(*address), *options)
    card.address = address
    return card


@pytest.fixture
def live(start_card: Callable[..., Card]) -> Card:
    return start_live(start_card)
