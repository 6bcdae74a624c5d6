"""Records as typed arrays."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._arguments import BytesLike
from ._frame import Frame


@dataclass(frozen=True, kw_only=True)
class Format:
    """What a channel's records are: see `Device.format`."""

    kind: str
    """`plain`; `slots` or `offsets` from `assemble`; or `slices` from `hits`."""
    dtype: np.dtype[Any]
    shape: tuple[int | None, ...]
    """At most one axis is None, and varies from record to record."""
    columns: tuple[str, ...]
    """The names of a frame's columns."""
    bits: int | None
    """The width of an element as it was sent. None without an `array` stage."""
    axes: tuple[int, ...]
    """For each axis, its number as it was sent. Empty without an `array` stage."""

    @classmethod
    def of_stage(cls, stage: dict[str, Any]) -> "Format":
        """The format in a stage's entry of the ledger."""
        return cls(
            kind=stage.get("kind", "plain"),
            dtype=np.dtype(stage.get("dtype", "uint8")),
            shape=tuple(stage.get("shape", [None])),
            columns=tuple(stage.get("columns", [])),
            bits=stage.get("bits"),
            axes=tuple(stage.get("axes", [])),
        )


class Array:
    """A record, seen as the array that `format` describes. Any other record raises ValueError."""

    values: NDArray[Any]
    """A view into the record, with the format's type and shape. It is zero where nothing came."""
    frame: Frame | None
    """Its key and holes, if it is a frame."""
    columns: dict[str, int | None]
    """The value of each column, or None if that did not come."""

    def __init__(self, format: Format, record: BytesLike) -> None:
        if format.kind not in ("plain", "slots", "offsets"):
            raise ValueError(f"Array cannot read records of the kind `{format.kind}`")
        self._format = format
        self.frame = None if format.kind == "plain" else Frame(record)
        data = self.frame.array.ravel() if self.frame else np.frombuffer(record, np.uint8)
        self.values = data.view(format.dtype).reshape([axis or -1 for axis in format.shape])
        values = self.frame.columns if self.frame else ()
        self.columns = dict(zip(format.columns, values, strict=True))

    @property
    def valid(self) -> NDArray[np.bool_]:
        """A new array, of the shape of `values`: whether all bits of each element came."""
        valid, bits = np.ones(self.values.size, np.bool_), self._format.bits or 8
        for start, end in self.frame.holes.tolist() if self.frame else ():
            valid[8 * start // bits : -(-8 * end // bits)] = False
        axes = self._format.axes or range(self.values.ndim)
        return valid.reshape(self.values.transpose(np.argsort(axes)).shape).transpose(axes)
