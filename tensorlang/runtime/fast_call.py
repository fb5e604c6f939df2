"""A kernel as a builtin function: the call stub, bound to a Plan that describes the kernel."""

from __future__ import annotations

import ctypes
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy._core._multiarray_umath import _ARRAY_API  # type: ignore[import-not-found, unused-ignore]

from tensorlang.codegen import abi
from tensorlang.ir.expr import Binary, Buffer, Call, Expr, Int, Op, Var
from tensorlang.ir.node import IRNode
from tensorlang.ir.traverse import walk
from tensorlang.ir.types import FLOAT32, FLOAT64, INDEX, MAX_SIZE
from tensorlang.runtime.call import Caller
from tensorlang.runtime.call_stub import ENTRY_POINT, NUMPY_FUNCTIONS, stub_text
from tensorlang.runtime.plan import Argument, Plan
from tensorlang.runtime.support import load_source, once

_METH_VARARGS_KEYWORDS = 0x3

_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)
_capsule_table = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


@once
def _stub() -> _MethodDef:
    numpy_api = _capsule_table(_ARRAY_API, None)
    imports = {name: numpy_api[n] for name, n in NUMPY_FUNCTIONS.items()}
    library = load_source(f"call stub for objects of {object.__basicsize__} bytes", stub_text, imports)
    method = _MethodDef(b"kernel", library.address(ENTRY_POINT), _METH_VARARGS_KEYWORDS, None)
    # Never freed: a builtin reads its definition as it dies, which may be after this module has.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((method, library)))
    return method


def native_call(caller: Caller, otherwise: Callable[..., Any]) -> Callable[..., Any]:
    """A function that serves the plain calls of `caller`, which it keeps alive, and hands on the rest."""
    compiled = caller.compiled
    arguments, inputs = compiled.arguments, len(compiled.inputs)
    axes = [size for buffer in arguments for size in buffer.shape]
    *first_axes, axis_count = itertools.accumulate([len(buffer.shape) for buffer in arguments], initial=0)
    table = [_describe(buffer, first_axes[n], n < inputs) for n, buffer in enumerate(arguments)]
    positions: dict[Expr, int] = {size: n for n, size in enumerate(compiled.sizes)}
    in_place = (ctypes.c_int64 * len(arguments) ** 2)()
    for i, o in compiled.in_place:
        in_place[i * len(arguments) + inputs + o] = table[i].itemsize == table[inputs + o].itemsize
    plan = Plan(
        check=caller.library.address(abi.CHECK),
        run=caller.library.address(abi.RUN),
        inputs=inputs,
        most_by_position=len(arguments) if compiled.outputs_by_position else inputs,
        arguments=len(arguments),
        buffers=len(arguments) + len(caller.constants),
        sizes=len(positions),
        axes=axis_count,
        report_length=compiled.report_length,
        largest_size=_largest_safe_size(axes),
        can_fail=bool(compiled.messages),
        argument_table=_c_array(Argument, [*table, Argument(first_axis=axis_count)]),
        size_of_axis=_c_array(ctypes.c_int64, [positions.get(size, len(positions)) for size in axes]),
        in_place=in_place,
        constants=_c_array(ctypes.c_void_p, [array.ctypes.data for array in caller.constants]),
        general_call=otherwise,
        fail=caller.fail,
        out_keyword="out",
        sizes_keyword="sizes",
        size_names=tuple(size.name for size in compiled.sizes),
        none=None,
        array_type=np.ndarray,
        float_type=float,
        int_type=int,
        tuple_type=tuple,
        dict_type=dict,
        byte_dtype=np.dtype(np.uint8),
    )
    builtin: Callable[..., Any] = _new_builtin(
        ctypes.addressof(_stub()), np.frombuffer(memoryview(plan), np.uint8), None
    )
    return builtin


def _c_array(element: Any, values: Sequence[object]) -> Any:
    return (element * len(values))(*values)


def _describe(buffer: Buffer, first_axis: int, is_input: bool) -> Argument:
    dtype = buffer.dtype
    is_parameter = is_input and not buffer.shape
    takes_float = is_parameter and dtype in (FLOAT32, FLOAT64)
    limits = (
        (dtype.lowest, min(dtype.highest, INDEX.highest)) if is_parameter and dtype.is_integer else (1, 0)
    )
    return Argument(dtype.numpy, dtype.itemsize, len(buffer.shape), first_axis, takes_float, *limits)


def _largest_safe_size(extents: Sequence[Expr]) -> int:
    """Python, whose integers never wrap, checks the calls with larger sizes."""
    size = MAX_SIZE
    while size and _magnitude(extents, size) > INDEX.highest:
        size >>= 2
    return size


def _magnitude(extents: Sequence[Expr], size: int) -> float:
    """No part of any extent is further from zero, as long as no size is."""
    bounds: dict[IRNode, float] = {}
    for part in walk(*extents):
        operands = [bounds[child] for child in part.children]
        match part:
            case Int(value):
                bounds[part] = abs(value)
            case Var():
                bounds[part] = size
            case Binary(Op.MUL):
                bounds[part] = math.prod(operands)
            case Binary(Op.ADD | Op.SUB | Op.FLOORDIV | Op.MOD | Op.MIN | Op.MAX) | Call("negative"):
                bounds[part] = sum(operands)
            case _:
                return math.inf
    return max(bounds.values(), default=0)
