"""Saving a test's traffic."""

from collections.abc import Iterable
from os import PathLike

from .. import _native
from .._arguments import BytesLike
from ._card import _plain
from ._datagram import Datagram

_LONGEST_PAYLOAD = {4: 65507, 6: 65527}


def write_capture(path: str | PathLike[str], traffic: Iterable[Datagram | BytesLike]) -> None:
    """Writes `Datagram`s and bare payloads as pcapng, for `nanet-emu run` or Wireshark.

    As in `Card.play`, one whose time has passed comes at once. A `channel` and a `nic_time` are not
    kept: tell channels apart by `destination`. A name that ends in .gz, .xz or .zst is compressed,
    and an old file is kept as NAME.~1~.
    """
    datagrams, now = [], 0
    for given in traffic:
        payload, at, _, sender, destination, _ = _plain(given, None)
        if sender[0].version != destination[0].version:
            raise ValueError(
                f"{sender[0]} cannot send to {destination[0]}: give both the same IP version"
            )
        if len(payload) > (longest := _LONGEST_PAYLOAD[sender[0].version]):
            raise ValueError(f"a payload cannot have {len(payload)} bytes: UDP takes {longest}")
        now = max(now, at)
        datagrams.append((payload, now, 0, sender, destination, 0))
    _native.write_capture(path, datagrams)
