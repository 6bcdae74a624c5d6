"""CUDA streams, as other libraries name them."""

import sys
from collections.abc import Callable, Iterator
from typing import Any

from ._arguments import unsigned

_LEGACY_STREAM = 1


def stream_handle(stream: Any) -> int:
    """The CUstream of a number, or of a stream of cuda.core, CuPy, PyTorch or Numba."""
    if stream is None:
        return _LEGACY_STREAM
    protocol: tuple[int, int] | Callable[[], tuple[int, int]] | None
    if (protocol := getattr(stream, "__cuda_stream__", None)) is not None:
        stream = (protocol() if callable(protocol) else protocol)[1]
    number = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    return unsigned("stream", number) or _LEGACY_STREAM


def current_streams(gpu: int) -> Iterator[object]:
    """This thread's current stream in PyTorch and in CuPy, if the application uses them.

    The CUDA array interface does not tell a producer who takes an array, and DLPack gives only
    a number, which does not keep the stream alive.
    """
    if (torch := sys.modules.get("torch")) is not None and torch.cuda.is_initialized():
        yield torch.cuda.current_stream(gpu)
    if (cupy := sys.modules.get("cupy")) is not None:
        yield cupy.cuda.get_current_stream(gpu)
