"""Checking arguments, so that an error names the one at fault."""

import operator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

BytesLike: TypeAlias = bytes | bytearray | memoryview | NDArray[Any]

FOREVER = 2**64 - 1


def unsigned(name: str, value: int, bits: int = 64) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} cannot be {value!r}: give a whole number") from None
    if not 0 <= number < 2**bits:
        raise ValueError(f"{name} cannot be {number}: it lies outside 0 to {2**bits - 1}")
    return number


def nanoseconds(name: str, seconds: float | None) -> int:
    if seconds is None:
        return FOREVER
    if not seconds >= 0:  # also catches NaN
        raise ValueError(f"{name} cannot be {seconds}: give seconds from 0 up, or None for ever")
    return round(min(float(seconds) * 1e9, FOREVER))


def exported(data: BytesLike) -> memoryview:
    # Before Python 3.12, NumPy's type stubs do not say that an array is a buffer.
    return data.data if isinstance(data, np.ndarray) else memoryview(data)
