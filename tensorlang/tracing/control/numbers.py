"""Python's builtins and `math`, on traced scalars. Each takes the trace, and may return NotImplemented."""

from __future__ import annotations

import cmath
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorlang import ops
from tensorlang.errors import ArgumentError
from tensorlang.graph.control import COUNT
from tensorlang.graph.value import GraphValue
from tensorlang.ops.elementwise import complex_of
from tensorlang.tracing.array import TracedArray
from tensorlang.tracing.control.lists import TracedList
from tensorlang.tracing.control.statements import truth
from tensorlang.tracing.control.values import as_node, common_type, is_number
from tensorlang.tracing.trace import Trace
from tensorlang.tracing.tracer import TracedScalar


def _scalar(trace: Trace, x: Any) -> Any:
    if isinstance(x, GraphValue) and x.ndim:
        raise ArgumentError(
            f"only an array of rank 0 converts to a Python number, and this is {x.node.type}."
        )
    return trace.number(x)


def _as(trace: Trace, x: Any, dtype: Any) -> Any:
    x = _scalar(trace, x)
    if x.dtype.kind == "c" and dtype is not complex:
        raise ArgumentError("a complex number does not convert to a real one. Use .real, .imag or abs.")
    is_converted = dtype is int or x.dtype.kind == np.dtype(dtype).kind
    if dtype is int and (x.dtype.kind == "f" or x.dtype == np.uint64):
        x = trace.number(x, weak=True) if x.dtype.kind == "f" else x
        trace.require(
            abs(x) < 2.0**63 if x.dtype.kind == "f" else x < 2**63,
            "a number is NaN, or does not fit 64 bits.",
        )
        is_converted = False
    return trace.number(
        x if is_converted and x.dtype.kind != "b" else ops.astype(x, np.dtype(dtype)), weak=True
    )


def _int(trace: Trace, x: Any, /) -> Any:
    return _as(trace, x, int)


def _index(trace: Trace, x: Any, /) -> Any:
    return _int(trace, x) if x.dtype.kind in "iub" else NotImplemented


def _complex(trace: Trace, real: Any = 0, imag: Any = None) -> Any:
    if imag is None:
        return _as(trace, real, complex)
    return trace.number(complex_of(_as(trace, real, float), _as(trace, imag, float)), weak=True)


def _rounded(rounding: Any, trace: Trace, x: Any, /) -> Any:
    return _int(trace, rounding(_as(trace, x, float)) if x.dtype.kind == "f" else x)


def _round(trace: Trace, number: Any, ndigits: Any = None) -> Any:
    """Python rounds a float by its decimal digits, and NumPy's scalars round as `np.round` does."""
    if ndigits is None:
        return _rounded(ops.rint, trace, number)
    return NotImplemented if trace.number(number).node.type.weak else np.round(number, ndigits)


def extreme(is_max: bool, trace: Trace, first: Any, other: Any) -> Any:
    """The first, unless the other beats it."""
    wanted = common_type([first, other], "max" if is_max else "min")
    a, b = (TracedScalar(trace, as_node(trace, each, wanted)) for each in (first, other))
    if wanted.element.is_float:
        found = ops.where(b > a if is_max else b < a, b, a)
    else:
        found = ops.maximum(a, b) if is_max else ops.minimum(a, b)
    return TracedScalar(trace, as_node(trace, TracedScalar(trace, found.node), wanted))


def _extreme_of(is_max: bool, trace: Trace, *given: Any) -> Any:
    values = given[0] if len(given) == 1 else given
    if not isinstance(values, tuple | list) or not all(map(is_number, values)):
        return NotImplemented
    return functools.reduce(functools.partial(extreme, is_max, trace), values)


def _of_floats(function: Any, can_fail: bool, trace: Trace, *given: Any, kind: type = float) -> Any:
    """Python raises where finite arguments have no finite result."""
    arguments = [_as(trace, each, kind) for each in given]
    result = function(*arguments)
    if can_fail:
        is_finite = functools.reduce(operator.and_, map(ops.isfinite, arguments))
        ok = (
            ops.logical_not(arguments[0] < 0)
            if function is ops.sqrt and kind is float
            else ops.isfinite(result) | ops.logical_not(is_finite)
        )
        name = f"{'math' if kind is float else 'cmath'}.{function.__name__}"
        trace.require(ok, f"an argument of {name} is out of its domain or its range.")
    return trace.number(result, weak=True)


def log(x: Any, base: Any = None) -> Any:
    return ops.log(x) if base is None else ops.divide(ops.log(x), ops.log(base))


def _hypot(*sides: Any) -> Any:
    return functools.reduce(ops.hypot, sides[1:], ops.abs(sides[0]))


def _gcd(trace: Trace, *given: Any) -> Any:
    return functools.reduce(ops.gcd, (_int(trace, each) for each in given), 0)


def _isqrt(trace: Trace, n: Any, /) -> Any:
    n = _int(trace, n)
    trace.require(n >= 0, "the argument of math.isqrt is negative.")
    root = TracedScalar(trace, as_node(trace, trace.number(ops.astype(ops.sqrt(n), np.int64)), COUNT))
    return ops.subtract(root, ops.multiply(ops.greater(ops.multiply(root, root), n), 1))


def _isclose(trace: Trace, a: Any, b: Any, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> Any:
    a, b = _as(trace, a, float), _as(trace, b, float)
    allowed = ops.maximum(rel_tol * ops.maximum(abs(a), abs(b)), abs_tol)
    return (a == b) | (ops.isfinite(a) & ops.isfinite(b) & (abs(a - b) <= allowed))


def length(trace: Trace, x: Any, /) -> Any:
    if type(x) is TracedList:
        return x.rows.count
    if not isinstance(x, TracedArray) or not x.ndim:
        return NotImplemented
    trace.shows_sizes = True
    return trace.number(x.shape[0]) if trace.is_data(x.shape[0]) else x.shape[0]


_TOTAL = (
    *("sin", "cos", "tan", "tanh", "atan", "atan2", "asinh", "erf", "erfc", "fabs", "copysign", "cbrt"),
    *("isnan", "isinf", "isfinite"),
)
_PARTIAL = (
    "sqrt",
    "exp",
    "exp2",
    "expm1",
    "log2",
    "log10",
    "log1p",
    "pow",
    "fmod",
    "asin",
    "acos",
    "acosh",
    "atanh",
    "sinh",
    "cosh",
)

ON_SCALARS: dict[Any, Callable[..., Any]] = {
    int: _int,
    float: lambda trace, x, /: _as(trace, x, float),
    bool: lambda trace, x, /: truth(x),
    complex: _complex,
    round: _round,
    min: functools.partial(_extreme_of, False),
    max: functools.partial(_extreme_of, True),
    operator.index: _index,
    math.floor: functools.partial(_rounded, ops.floor),
    math.ceil: functools.partial(_rounded, ops.ceil),
    math.trunc: _int,
    math.gcd: _gcd,
    math.isqrt: _isqrt,
    math.isclose: _isclose,
    math.log: functools.partial(_of_floats, log, True),
    math.lgamma: functools.partial(_of_floats, ops.gammaln, True),
    math.hypot: functools.partial(_of_floats, _hypot, False),
    math.degrees: functools.partial(_of_floats, ops.degrees, False),
    math.radians: functools.partial(_of_floats, ops.radians, False),
    cmath.phase: functools.partial(_of_floats, ops.angle, False, kind=complex),
    **{
        getattr(cmath, x): functools.partial(_of_floats, getattr(ops, x), True, kind=complex)
        for x in ("exp", "log", "sqrt")
    },
    **{
        getattr(math, x): functools.partial(_of_floats, getattr(ops, x), x in _PARTIAL)
        for x in _TOTAL + _PARTIAL
    },
}
