"""The options of a CLOP. Each is annotated with the check that makes it a native value."""

from collections.abc import Iterable, Mapping
from ipaddress import ip_address
from typing import Annotated, Any, TypedDict, get_type_hints

from ._arguments import nanoseconds, unsigned


def _flag(_: str, value: object) -> bool:
    return bool(value)


def _channels(_: str, channels: Iterable[int]) -> list[int]:
    return [unsigned("a channel", channel, 16) for channel in channels]


def _pattern(_: str, pattern: tuple[int, int, int]) -> tuple[int, int, int]:
    offset, bits, ignore = pattern
    return unsigned("offset", offset, 32), unsigned("bits", bits), unsigned("ignore", ignore)


class ClopOptions(TypedDict, total=False):
    """The keywords of `Device.register` and `Device.register_gpu`.

    timeout: closes a buffer this long after its first write: by default 350e-6. None is never.
    max_records: rows in a side table; by default one for every 64 bytes, from 64 to 2**20, or up
        to 4096 if the card chooses the size.
    align: records start at multiples of this from the buffer's start.
    huge_pages: use 2 MiB pages, which the host must have reserved.
    spin: a wait spins this long before it sleeps; from 0.05 s on, it never sleeps.
    channels, sender_address, sender_port: take only such records.
    match_bits: (offset, bits, ignore) takes only records whose eight bytes at offset, read as a
        big-endian number, equal bits wherever ignore has a zero.
    tap: take a copy of each matching record, whichever other CLOP gets it.
    raw: be a tap that gets the datagrams as they enter the stages.
    details: give each buffer `details`, a second table with a `DETAIL` for each record.
    """

    timeout: Annotated[float | None, nanoseconds]
    max_records: Annotated[int | None, unsigned]
    align: Annotated[int, unsigned]
    huge_pages: Annotated[bool, _flag]
    spin: Annotated[float | None, nanoseconds]
    channels: Annotated[Iterable[int], _channels]
    sender_address: Annotated[str | None, lambda _, text: ip_address(text)]
    sender_port: Annotated[int | None, lambda _, port: unsigned("a port", port, 16)]
    match_bits: Annotated[tuple[int, int, int] | None, _pattern]
    tap: Annotated[bool, _flag]
    raw: Annotated[bool, _flag]
    details: Annotated[bool, _flag]


_HINTS = get_type_hints(ClopOptions, include_extras=True)
_CHECKS = {name: hint.__metadata__[0] for name, hint in _HINTS.items()}


def checked(buffers: int | None, size: int | None, options: Mapping[str, Any]) -> dict[str, Any]:
    """What was given, as `_native.Device` takes it. The library has the defaults."""
    for name in options.keys() - _CHECKS:
        raise TypeError(f"a CLOP has no option {name!r}: it has {', '.join(_CHECKS)}")
    given = {}
    for name, value in {"buffers": buffers, "size": size, **options}.items():
        check = _CHECKS.get(name, unsigned)
        # For a duration, None is for ever.
        if value is not None or check is nanoseconds:
            given[name] = check(name, value)
    return given
