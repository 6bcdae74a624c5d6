"""A card in the test's own process."""

import json
from collections.abc import Iterable
from contextlib import AbstractContextManager
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address
from os import PathLike
from pathlib import Path
from typing import Any

from .. import _native
from .._arguments import BytesLike, exported, nanoseconds, unsigned
from .._device import Device
from ._datagram import CARD, SENDER, Datagram, Record


class Ledger(dict[str, Any]):
    """The card's counters, as `nanet-emu stats --json` has them. `str` gives them as a table."""

    lost: int
    """All that the card and its stages have dropped, as `--fail-on-loss` counts it."""

    def __init__(self, text: str, table: str, lost: int) -> None:
        super().__init__(json.loads(text))
        self._table = table
        self.lost = lost

    def __str__(self) -> str:
        return self._table


class Card(AbstractContextManager["Card"]):
    """A card whose clock starts at 0, and moves only when the test says so.

    Each call returns when all that was due has happened, unless a `replay` is waiting.

    stages, faults, profile: written as for `--stage`, `--fault` and `--profile`.
    channels: how many; by default those of `file`, or 1.
    file: a configuration of `nanet-emu run`, to take the channel count, stages, faults and profile
        from. Its links are not opened, and none of its files is written.
    replay: wait as a replay does, for the application's first wait and for free buffers. Nothing is
        then lost, and calls return with the rest of their work queued. By default the card acts as
        a live one, which drops what finds no buffer.
    keep_records: keep what the stages emit for `records`, in place of routing it to CLOPs.
    """

    def __init__(
        self,
        *,
        stages: str | Iterable[str] = (),
        faults: str | Iterable[str] = (),
        profile: str | None = None,
        channels: int | None = None,
        file: str | PathLike[str] | None = None,
        replay: bool = False,
        keep_records: bool = False,
    ) -> None:
        self._native = _native.Card(
            {
                "stages": [stages] if isinstance(stages, str) else list(stages),
                "faults": [faults] if isinstance(faults, str) else list(faults),
                "profile": profile,
                "channels": None if channels is None else unsigned("channels", channels),
                "file": file,
                "replay": bool(replay),
                "keep_records": bool(keep_records),
            }
        )

    @property
    def path(self) -> Path:
        """The path of its device. Give it to another process as NANET_DEVICE."""
        return self._native.path()

    @property
    def now(self) -> int:
        """Its clock, in nanoseconds."""
        return self._native.now()

    def device(self) -> Device:
        """Opens its device, as an application does."""
        return Device(self.path)

    def send(
        self,
        payload: BytesLike,
        *,
        channel: int = 0,
        sender: tuple[str, int] = SENDER,
        destination: tuple[str, int] = CARD,
        nic_time: int = 0,
    ) -> None:
        """Gives it one datagram, now."""
        sent = Datagram(_bytes(payload), sender=sender, destination=destination, nic_time=nic_time)
        self.play([sent], channel=channel)

    def play(
        self,
        traffic: str | PathLike[str] | Iterable[Datagram | BytesLike],
        *,
        channel: int | None = None,
        ports: Iterable[int] = (),
    ) -> None:
        """Gives it datagrams in order, and runs its clock up to the time of each.

        traffic: the path of a pcap or pcapng file, whose first datagram arrives at once. Or any
            number of `Datagram`s and bare payloads; one whose time has passed arrives at once.
        channel: has them all arrive there. By default that is 0, or each `Datagram`'s own.
        ports: plays only a capture's datagrams to these ports.
        """
        wanted = [unsigned("a port", port, 16) for port in ports]
        if isinstance(traffic, str | PathLike):
            self._native.play_capture(traffic, unsigned("channel", channel or 0, 16), wanted)
        elif wanted:
            raise ValueError("only a capture has ports to pick: leave the other datagrams out")
        else:
            self._native.play([_plain(each, channel) for each in traffic])

    def advance(self, seconds: float) -> None:
        """Lets time pass. Each timeout, hold and delay on the way fires at its exact moment."""
        self._native.advance(nanoseconds("seconds", seconds))

    def end(self) -> None:
        """Flushes the stages and the buffers, and ends the stream. Applications can still send."""
        self._native.end()

    def fail(self, channel: int = 0) -> None:
        """Fails a link. Rings that read it get their last buffer, and then LinkFailedError."""
        self._native.fail(unsigned("channel", channel, 16))

    def kill(self) -> None:
        """Has it die. Rings get the buffers that had closed, and then CardGoneError."""
        self._native.kill()

    def ledger(self) -> Ledger:
        """Its counters."""
        return Ledger(*self._native.ledger())

    def transmitted(self) -> list[Datagram]:
        """Takes what applications have transmitted since the last call."""
        return [
            Datagram(
                payload,
                at=at,
                channel=channel,
                sender=(str(sender[0]), sender[1]),
                destination=(str(to[0]), to[1]),
            )
            for payload, at, channel, sender, to, _ in self._native.transmitted()
        ]

    def records(self) -> list[Record]:
        """Takes what the stages have emitted since the last call. It needs `keep_records`."""
        return [Record(**fields) for fields in self._native.records()]

    def __exit__(self, *_: object) -> None:
        self.kill()


def _plain(given: Datagram | BytesLike, channel: int | None) -> "_native._Datagram":
    datagram = given if isinstance(given, Datagram) else Datagram(_bytes(given))
    return (
        _bytes(datagram.payload),
        unsigned("at, in nanoseconds,", datagram.at),
        unsigned("channel", datagram.channel if channel is None else channel, 16),
        _address(datagram.sender),
        _address(datagram.destination),
        unsigned("nic_time", datagram.nic_time),
    )


def _bytes(payload: BytesLike) -> bytes:
    try:
        return payload if isinstance(payload, bytes) else exported(payload).tobytes()
    except TypeError:
        kind = type(payload).__name__
        raise TypeError(f"a payload cannot be {kind}: give bytes, and `play` a list") from None


def _address(place: tuple[str, int]) -> tuple[IPv4Address | IPv6Address, int]:
    if isinstance(place, str) or len(place) != 2:
        raise TypeError(f"an address cannot be {place!r}: give a pair, such as {SENDER}")
    return _ip_address(place[0]), unsigned("a port", place[1], 16)


# Parsing is slow, and a test has few senders.
_ip_address = lru_cache(maxsize=4096)(ip_address)
