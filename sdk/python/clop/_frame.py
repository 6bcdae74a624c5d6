"""Reading the frames of `assemble`."""

import struct

import numpy as np
from numpy.typing import NDArray

from ._arguments import BytesLike

# The key, two counts, missing, the bytes after the table, and a magic number. The counts are the
# slots and their size, or for a frame that was placed by offset its bytes and its holes.
_TRAILER = struct.Struct("<Q3IH2s")
# Before the key of a longer trailer: the array's bytes, the number of columns, and which came.
_EXTENSION = struct.Struct("<IHH")
_SLOTS, _OFFSETS = b"AS", b"AO"
_NO_FRAME = "the record is not a frame, or is cut off: check `--stage`"


class Frame:
    """A record from the `assemble` stage. Any other record raises ValueError.

    If the stage places payloads by offset, with `at`, each byte is a slot. After an `array` stage,
    slots and holes still describe the frame as it was sent: see `Array`.
    """

    key: int
    """The low 64 bits of its key."""
    missing: int
    """How many slots did not come."""
    array: NDArray[np.uint8]
    """A view into the record, zero where nothing came: a row for each slot. It is flat with `at`,
    or if `array` has changed its length."""
    columns: tuple[int | None, ...]
    """The value of each `column`, in the order of the options. None if it did not come."""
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
        self._slots, self._size, bytes_in_array, self.columns = slots, size, slots * size, ()
        if length > _TRAILER.size:
            bytes_in_array, self.columns = _extension(data[-length : -_TRAILER.size].tobytes())
        table_at = (bytes_in_array + 7) // 8 * 8
        is_whole = length >= _TRAILER.size and table_at + 8 * words + length == data.size
        if magic not in (_SLOTS, _OFFSETS) or not is_whole:
            raise ValueError(_NO_FRAME)
        self.array, table = data[:bytes_in_array], data[table_at:-length]
        self._edges: NDArray[np.int64] | None = None
        if magic == _SLOTS:
            self.mask = table[: (slots + 7) // 8]
            if bytes_in_array == slots * size:
                self.array = self.array.reshape(slots, size)
        else:
            self.mask, self._edges = table[:0], table.view("<u4").astype(np.int64)
            if words and np.any(np.diff(self._edges, append=slots) < 0):
                raise ValueError(_NO_FRAME)

    @property
    def present(self) -> NDArray[np.bool_]:
        """A new array: whether each slot came."""
        if self._edges is None:
            return np.unpackbits(self.mask, count=self._slots, bitorder="little").view(np.bool_)
        stretches = np.diff(self._edges, prepend=0, append=self._slots)
        return np.repeat(np.arange(len(stretches)) % 2 == 0, stretches)

    @property
    def holes(self) -> NDArray[np.int64]:
        """A row for each stretch that did not come: its first byte, and the byte after its last."""
        if self._edges is not None:
            return self._edges.reshape(-1, 2)
        edges = np.flatnonzero(np.diff(self.present, prepend=True, append=True))
        return np.array(edges * self._size, np.int64).reshape(-1, 2)


def _extension(extra: bytes) -> tuple[int, tuple[int | None, ...]]:
    """The array's length and the columns, from what lies between the table and the key."""
    try:
        length, count, known = _EXTENSION.unpack(extra[-_EXTENSION.size :])
        values = struct.unpack_from(f"<{count}Q", extra, -_EXTENSION.size - 8 * count)
    except struct.error:
        raise ValueError(_NO_FRAME) from None
    return length, tuple(value if known >> n & 1 else None for n, value in enumerate(values))
