"""Other libraries' CPU tensors as NumPy arrays over the same memory."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from tensorlang.ir.arrays import Array
from tensorlang.ir.types import BFLOAT16

REFUSALS = (BufferError, RuntimeError, TypeError, ValueError)  # what producers and NumPy raise

_UINT16, _BFLOAT16 = b"\1\20\1\0", b"\4\20\1\0"  # as DLDataTypes: a code, 16 bits and one lane
_DTYPE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 52}  # within what a capsule of that name points to

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def from_dlpack(tensor: Any) -> Array:
    try:
        return np.from_dlpack(tensor)
    except (BufferError, RuntimeError):  # NumPy knows no bfloat16; any other refusal is raised again
        return np.from_dlpack(_BFloat16AsBits(tensor)).view(BFLOAT16.numpy)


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
