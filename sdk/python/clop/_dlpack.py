"""DLPack capsules for device memory.

NumPy writes the capsule, for an array at the device's address that it never reads, and keeps that
array's owner until the consumer is done. Only the device in it is then corrected.
"""

import ctypes
from typing import Any

import numpy as np

CUDA = 2
"""DLPack's number for this kind of device."""

_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _TensorStart(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("kind", ctypes.c_int32), ("ordinal", ctypes.c_int32))


class _Memory:
    def __init__(self, owner: object, interface: dict[str, Any]) -> None:
        self._owner, self.__array_interface__ = owner, interface


def capsule(owner: object, interface: dict[str, Any], gpu: int) -> object:
    """A capsule for what `interface` describes. It is unversioned, which every consumer reads."""
    made = np.asarray(_Memory(owner, interface)).__dlpack__()
    tensor = _TensorStart.from_address(_pointer_in(made, b"dltensor"))
    tensor.kind, tensor.ordinal = CUDA, gpu
    return made
