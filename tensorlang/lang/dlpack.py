"""Other libraries' CPU tensors as NumPy arrays over the same memory."""

from __future__ import annotations

import contextlib
import ctypes
import sys
import types
from typing import Any

import numpy as np

from tensorlang.ir.arrays import Array
from tensorlang.ir.types import BFLOAT16

REFUSALS = (BufferError, RuntimeError, TypeError, ValueError)  # what producers and NumPy raise

_UINT16, _BFLOAT16 = 0x0001_10_01, 0x0001_10_04  # as DLDataTypes: one lane, 16 bits and a code
_READ_ONLY, _IS_COPIED = 1, 2

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_and_rank", ctypes.c_int32 * 3),
        ("dtype", ctypes.c_uint32),
    )


class _DLManagedTensorVersioned(ctypes.Structure):
    _fields_ = (("head", ctypes.c_void_p * 3), ("flags", ctypes.c_uint64), ("tensor", _DLTensor))


class _Export:
    """One capsule of a tensor, with what NumPy would not tell about it."""

    def __init__(self, tensor: Any, **options: object) -> None:
        try:
            self.capsule = tensor.__dlpack__(max_version=(1, 0), **options)
        except TypeError:  # it knows only the first protocol
            self.capsule = tensor.__dlpack__()
        name = _capsule_name(self.capsule)
        address = _capsule_address(self.capsule, name)
        self.flags: int | None = None  # the first protocol has none
        if name == b"dltensor_versioned":
            versioned = _DLManagedTensorVersioned.from_address(address)
            self.flags, described = versioned.flags, versioned.tensor
        elif name == b"dltensor":
            described = _DLTensor.from_address(address)
        else:
            raise BufferError(f"it gives a capsule named {name!r}.")
        has_memory, is_bfloat16 = bool(described.data), described.dtype == _BFLOAT16
        if is_bfloat16:  # which NumPy does not know
            described.dtype = _UINT16
        bits = np.from_dlpack(self)
        if bits.size and not has_memory:
            raise BufferError("it has a shape but no memory. Pass a plain copy of it.")
        self.array: Array = bits.view(BFLOAT16.numpy) if is_bfloat16 else bits

    def __dlpack__(self, **_: object) -> Any:
        return self.capsule


def from_dlpack(tensor: Any, to_fill: bool = False) -> Array:
    """A tensor `to_fill` is refused unless it may change, and what is written to the array shows in it."""
    if hasattr(tensor, "is_neg") and tensor.is_neg():  # PyTorch negates lazily, and exports the old signs
        if to_fill:
            raise BufferError(
                "its negative bit is set, so its memory holds other values. Pass a plain tensor."
            )
        tensor = tensor.resolve_neg()
    if not to_fill:
        is_lazy = hasattr(tensor, "is_conj") and tensor.is_conj()  # such a tensor refuses to be exported
        return _Export(tensor.resolve_conj() if is_lazy else tensor).array
    export = _Export(tensor, copy=False)
    torch = sys.modules.get("torch")
    if torch and isinstance(tensor, torch.Tensor):
        torch.autograd.graph.increment_version(tensor)  # so that autograd notices if it needed the old values
    else:
        _require_own_mutable_memory(tensor, export)
    array = export.array
    if array.flags.writeable:
        return array
    # NumPy takes as read-only all that come by the first protocol, and before 2.2.5 all that come by either.
    interface = array.__array_interface__ | {"data": (array.ctypes.data, False)}
    return np.asarray(types.SimpleNamespace(__array_interface__=interface, owner=array)).view(array.dtype)


def readable_array(value: Any) -> Array:
    """As `np.asarray`, which refuses a PyTorch tensor of bfloat16 or with its negative bit set."""
    if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
        with contextlib.suppress(*REFUSALS):
            return from_dlpack(value)
    return np.asarray(value)


def _require_own_mutable_memory(tensor: Any, export: _Export) -> None:
    # Not every producer sets the flags. JAX, for one, says that it is immutable only to NumPy.
    flags, views = export.flags or 0, [_Export(tensor, copy=False).array]
    if hasattr(tensor, "__array__"):
        with contextlib.suppress(*REFUSALS):
            views.append(np.asarray(tensor))
            flags |= 0 if views[-1].flags.writeable else _READ_ONLY
    if flags & _READ_ONLY:
        raise BufferError("it is read-only. Leave out= out, or pass an array that can be written.")
    is_elsewhere = any(view.size and view.ctypes.data != export.array.ctypes.data for view in views)
    if flags & _IS_COPIED or is_elsewhere:
        raise BufferError("it hands out a copy, where the result would be lost. Leave out= out.")
