"""What goes into a test's card, and what comes out."""

from dataclasses import KW_ONLY, dataclass

SENDER = ("192.0.2.1", 5000)
CARD = ("192.0.2.2", 58913)


@dataclass(frozen=True)
class Datagram:
    """A UDP datagram that a test gives to the card, or that an application has transmitted."""

    payload: bytes
    _: KW_ONLY
    at: int = 0
    """Nanoseconds. Going in, its arrival after the call began. Coming out, the card's clock."""
    channel: int = 0
    sender: tuple[str, int] = SENDER
    destination: tuple[str, int] = CARD
    nic_time: int = 0
    """The NIC's receive timestamp. Zero is none."""


@dataclass(frozen=True, kw_only=True)
class Record:
    """A record that came out of the last stage, with its side table's and detail table's fields."""

    data: bytes
    at: int
    """The card's clock when it came out."""
    arrival: int
    channel: int
    sender: tuple[str, int]
    destination: tuple[str, int]
    nic_time: int
    missing_before: int
    starts_run: bool
    is_stray: bool
