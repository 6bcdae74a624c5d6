"""Reading the frames of `assemble`."""

import struct

import numpy as np
from numpy.typing import NDArray

from ._arguments import BytesLike

# The key, two counts, missing, the bytes after the table, and a magic number. The counts are the
# slots and their size, or for a frame that was placed by offset its bytes and its holes.
_TRAILER = struct.Struct("<Q3IH2s")
_SLOTS, _OFFSETS = b"AS", b"AO"
_NO_FRAME = "the record is not a frame, or is cut off: check `--stage`"


class Frame:
    """A record from the `assemble` stage. Any other record raises ValueError.

    If the stage places payloads by offset, with `at`, each byte is a slot.
    """

    key: int
    """The low 64 bits of its key."""
    missing: int
    """How many slots did not come."""
    array: NDArray[np.uint8]
    """A view into the record, zero where nothing came: a row for each slot, or with `at` flat."""
    mask: NDArray[np.uint8]
    """A view into the record: bit `n % 8` of byte `n // 8` is set if slot `n` came. With `at` it
    is empty."""

    def __init__(self, record: BytesLike) -> None:
        data = np.frombuffer(record, np.uint8)
        if data.size < _TRAILER.size:
            raise ValueError(_NO_FRAME)
        trailer = _TRAILER.unpack(data[-_TRAILER.size :].tobytes())
        self.key, slots, second, self.missing, length, magic = trailer
        size, words = (second, (slots + 63) // 64) if magic == _SLOTS else (1, second)
        table_at = (slots * size + 7) // 8 * 8
        is_whole = length >= _TRAILER.size and table_at + 8 * words + length == data.size
        if magic not in (_SLOTS, _OFFSETS) or not is_whole:
            raise ValueError(_NO_FRAME)
        array, table = data[: slots * size], data[table_at:-length]
        self._edges: NDArray[np.int64] | None = None
        if magic == _SLOTS:
            self.array, self.mask = array.reshape(slots, size), table[: (slots + 7) // 8]
        else:
            self.array, self.mask = array, table[:0]
            self._edges = table.view("<u4").astype(np.int64)
            if words and np.any(np.diff(self._edges, append=slots) < 0):
                raise ValueError(_NO_FRAME)

    @property
    def present(self) -> NDArray[np.bool_]:
        """A new array: whether each slot came."""
        if self._edges is None:
            bits = np.unpackbits(self.mask, count=len(self.array), bitorder="little")
            return bits.view(np.bool_)
        stretches = np.diff(self._edges, prepend=0, append=len(self.array))
        return np.repeat(np.arange(len(stretches)) % 2 == 0, stretches)

    @property
    def holes(self) -> NDArray[np.int64]:
        """A row for each stretch that did not come: its first byte, and the byte after its last."""
        if self._edges is not None:
            return self._edges.reshape(-1, 2)
        edges = np.flatnonzero(np.diff(self.present, prepend=True, append=True))
        return np.array(edges * self.array.shape[1], np.int64).reshape(-1, 2)
