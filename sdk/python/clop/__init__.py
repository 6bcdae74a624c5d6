"""Receive detector data from a nanet-emu card.

A CLOP is a circular list of buffers that the card fills with records. Open the `Device`, register
a CLOP, and take each `Buffer` from the `Ring`.

Durations are seconds. Times are nanoseconds: see `now` for a live card, and the capture's own time
under replay.
"""

from ._array import Array, Format
from ._buffer import DETAIL, ROW, Buffer, Event, destination, sender
from ._device import Device
from ._frame import Frame
from ._gpu import GpuArray, GpuBuffer
from ._look_back import Answer, Coverage, LookBack
from ._merged import Fragment, Merged, Source
from ._native import (
    CardGoneError,
    Error,
    GpuError,
    LinkFailedError,
    NoGpuError,
    OpenError,
    QueueFullError,
    RefusedError,
    now,
)
from ._options import ClopOptions
from ._ring import Ring, Totals, wait_any
from ._slice import HitSource, Slice
from ._transmit import Receipt, Transmitter, TransmitTotals

__all__ = [
    "DETAIL",
    "ROW",
    "Answer",
    "Array",
    "Buffer",
    "CardGoneError",
    "ClopOptions",
    "Coverage",
    "Device",
    "Error",
    "Event",
    "Format",
    "Fragment",
    "Frame",
    "GpuArray",
    "GpuBuffer",
    "GpuError",
    "HitSource",
    "LinkFailedError",
    "LookBack",
    "Merged",
    "NoGpuError",
    "OpenError",
    "QueueFullError",
    "Receipt",
    "RefusedError",
    "Ring",
    "Slice",
    "Source",
    "Totals",
    "TransmitTotals",
    "Transmitter",
    "destination",
    "now",
    "sender",
    "wait_any",
]
