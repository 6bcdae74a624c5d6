"""Reading merged records."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arguments import BytesLike


@dataclass(frozen=True)
class Source:
    """Something that sends fragments."""

    number: int
    """From `merge`, its rank by channel and sender. From `na62-mep`, 256 x source id + sub-id."""
    channel: int | None
    sender: tuple[str, int] | None
    """Its address and port, if it has ever sent anything."""


@dataclass(frozen=True, eq=False)
class Fragment:
    """One source's part of a merged record."""

    source: Source
    offset: int
    data: NDArray[np.uint8]
    """A view into the record."""


class Merged:
    """A record from the `merge` or `na62-mep` stage: several sources' fragments of one event.

    `key` is the earliest of the fragments' keys; from `na62-mep`, the event number. `fragments`
    and the `absent` sources go by rising source number. Any other record raises ValueError.
    """

    def __init__(self, record: BytesLike) -> None:
        data = np.frombuffer(record, np.uint8)
        self.key, fragments, absent = _native.read_merged(data.tobytes())
        self.fragments = [
            Fragment(Source(*source), offset, data[offset : offset + length])
            for source, offset, length in fragments
        ]
        self.absent = [Source(*source) for source in absent]
