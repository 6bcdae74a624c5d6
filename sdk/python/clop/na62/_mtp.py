"""MTP: trigger primitives, on their way to the L0 processor."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import _native
from .._arguments import BytesLike, exported, unsigned

RICH = 0x1C
"""The RICH's source id."""

PRIMITIVE = np.dtype(
    [
        ("id", np.uint16),
        ("coarse", np.uint32),
        ("fine", np.uint8),
        ("source", np.uint8),
        ("sub_id", np.uint8),
    ]
)
"""One primitive, and its packet's sender."""


def write_mtp(
    ids: ArrayLike,
    coarse: ArrayLike,
    fine: ArrayLike,
    *,
    source: int = RICH,
    sub_id: int = 0,
    max_payload: int = 1472,
) -> list[bytes]:
    """The UDP payloads that carry these primitives in order: as many as they need, or none.

    An id lies from 256 to 65535. Where one number is given for an array, all primitives get it.
    """
    columns = np.broadcast_arrays(
        _whole("ids", ids, np.uint16),
        _whole("coarse", coarse, np.uint32),
        _whole("fine", fine, np.uint8),
    )
    id_bytes, coarse_bytes, fine_bytes = (column.tobytes() for column in columns)
    return _native.write_mtp(
        id_bytes,
        coarse_bytes,
        fine_bytes,
        unsigned("source", source, 8),
        unsigned("sub_id", sub_id, 8),
        unsigned("max_payload", max_payload),
    )


def read_mtp(packets: bytes | bytearray | memoryview | Iterable[BytesLike]) -> NDArray[np.void]:
    """One `PRIMITIVE` for each in these UDP payloads. Anything else raises ValueError."""
    payloads = [packets] if isinstance(packets, bytes | bytearray | memoryview) else packets
    rows = _native.read_mtp([exported(payload).tobytes() for payload in payloads])
    return np.frombuffer(rows, PRIMITIVE)


def _whole(name: str, values: ArrayLike, kind: type[np.unsignedinteger[Any]]) -> NDArray[Any]:
    """Refuses what a cast would change in silence."""
    array, most = np.asarray(values), np.iinfo(kind).max
    if array.ndim > 1:
        raise ValueError(f"{name} cannot have the shape {array.shape}: give one row")
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(f"{name} cannot be of {array.dtype}: give whole numbers")
    if array.size and not 0 <= int(array.min()) <= int(array.max()) <= most:
        raise ValueError(f"{name} cannot span {array.min()} to {array.max()}: keep to 0 to {most}")
    return array.astype(kind)
