"""What NumPy's ufuncs record."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorlang import ops
from tensorlang.ops.operator import OPERATORS
from tensorlang.tracing.refusals import unsupported

_RENAMED = {"absolute": "abs", "power": "pow", "invert": "bitwise_not", "arctan2": "atan2"}
_OF_SCIPY = {"erf": ops.erf, "expit": ops.sigmoid}
FOLDS: dict[np.ufunc, Callable[..., Any]] = {
    np.add: ops.sum,
    np.multiply: ops.prod,
    np.maximum: ops.max,
    np.minimum: ops.min,
    np.logical_or: ops.any,
    np.logical_and: ops.all,
}


def _as_float(x: Any) -> Any:
    """The type in which NumPy computes a function such as `sqrt`."""
    is_float = x.dtype.kind not in "biu"
    return x if is_float else x.astype(np.promote_types(x.dtype, np.float16))


def _logical(operator: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands: operator(*(each != 0 for each in operands))


def _skipping_nan(operator: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, y: ops.where(x != x, y, ops.where(y != y, x, operator(x, y)))


def _logaddexp(x: Any, y: Any) -> Any:
    gap = ops.where(x == y, 0, -abs(_as_float(ops.minimum(x, y)) - ops.maximum(x, y)))  # inf - inf is NaN
    return ops.maximum(x, y) + ops.log1p(ops.exp(gap))


def _reciprocal(x: Any) -> Any:
    is_whole = x.dtype.kind in "biu"
    return (1 / x).astype(np.int8 if x.dtype == np.bool_ else x.dtype) if is_whole else 1 / x


def _sinh(x: Any) -> Any:
    half = _as_float(x) / 2  # so that nothing overflows before the result does
    return 2 * ops.tanh(half) * ops.square(_cosh(half))


def _cosh(x: Any) -> Any:
    root = ops.exp(abs(_as_float(x)) / 2)
    return 0.5 * root * root + 0.5 / root / root


_COMPOSED: dict[np.ufunc, Callable[..., Any]] = {
    np.positive: lambda x: x.graph.value(x.node),
    np.fabs: lambda x: abs(_as_float(x)),
    np.reciprocal: _reciprocal,
    np.log10: lambda x: ops.log2(x) * math.log10(2),
    np.tan: lambda x: ops.sin(x) / ops.cos(x),
    np.arctan: lambda x: ops.atan2(_as_float(x), 1),
    np.sinh: _sinh,
    np.cosh: _cosh,
    np.logaddexp: _logaddexp,
    np.fmax: _skipping_nan(ops.maximum),
    np.fmin: _skipping_nan(ops.minimum),
    np.logical_and: _logical(ops.bitwise_and),
    np.logical_or: _logical(ops.bitwise_or),
    np.logical_xor: _logical(ops.bitwise_xor),
    np.logical_not: _logical(ops.bitwise_not),
    **dict.fromkeys((np.deg2rad, np.radians), lambda x: _as_float(x) * (math.pi / 180)),
    **dict.fromkeys((np.rad2deg, np.degrees), lambda x: _as_float(x) * (180 / math.pi)),
}


def implementation(ufunc: np.ufunc) -> Callable[..., Any]:
    name = ufunc.__name__
    is_numpys = getattr(np, name, None) is ufunc
    found = _COMPOSED.get(ufunc) or (
        OPERATORS.get(_RENAMED.get(name, name)) if is_numpys else _OF_SCIPY.get(name)
    )
    if found is None:
        raise unsupported(f"np.{name}" if is_numpys else f"the ufunc {name}")
    return found  # type: ignore[return-value]
