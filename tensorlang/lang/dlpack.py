"""Other libraries' CPU tensors as NumPy arrays over the same memory."""

from __future__ import annotations

import ctypes
import types
from typing import Any

import numpy as np

from tensorlang.ir.arrays import Array
from tensorlang.ir.types import BFLOAT16

REFUSALS = (BufferError, RuntimeError, TypeError, ValueError)  # what producers and NumPy raise

_UINT16, _BFLOAT16 = b"\1\20\1\0", b"\4\20\1\0"  # as DLDataTypes: a code, 16 bits and one lane
_VERSIONED = b"dltensor_versioned"
_DTYPE_OFFSETS = {b"dltensor": 20, _VERSIONED: 52}  # within what a capsule of that name points to
_FLAGS_OFFSET = 24

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def from_dlpack(tensor: Any, to_fill: bool = False) -> Array:
    try:
        array = np.from_dlpack(tensor)
    except (BufferError, RuntimeError):  # NumPy knows no bfloat16; any other refusal is raised again
        array = np.from_dlpack(_BFloat16AsBits(tensor)).view(BFLOAT16.numpy)
    if not to_fill or array.flags.writeable or _is_marked_read_only(tensor):
        return array
    # NumPy takes as read-only all that come by the first protocol, and before 2.2.5 all that come by either.
    interface = array.__array_interface__ | {"data": (array.ctypes.data, False)}
    return np.asarray(types.SimpleNamespace(__array_interface__=interface, owner=array)).view(array.dtype)


def _is_marked_read_only(tensor: Any) -> bool:
    try:
        capsule = tensor.__dlpack__(max_version=(1, 0))
    except TypeError:  # it knows only the first protocol, which has no such mark
        return False
    if _capsule_name(capsule) != _VERSIONED:
        return False
    return bool(ctypes.c_uint64.from_address(_capsule_address(capsule, _VERSIONED) + _FLAGS_OFFSET).value & 1)


class _BFloat16AsBits:
    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.tensor.__dlpack__(**options)
        name = _capsule_name(capsule)
        dtype = (ctypes.c_char * 4).from_address(_capsule_address(capsule, name) + _DTYPE_OFFSETS[name])
        if dtype.raw == _BFLOAT16:
            dtype.raw = _UINT16
        return capsule
