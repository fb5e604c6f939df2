"""What NumPy's ufuncs record."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorlang import ops
from tensorlang.mathlib.table import function_of
from tensorlang.tracing.refusals import unsupported

FOLDS: dict[np.ufunc, Callable[..., Any]] = {
    np.add: ops.sum,
    np.multiply: ops.prod,
    np.maximum: ops.max,
    np.minimum: ops.min,
    np.logical_or: ops.any,
    np.logical_and: ops.all,
}


def implementation(ufunc: np.ufunc) -> Callable[..., Any]:
    if ufunc is np.positive:
        return lambda x: x.graph.value(x.node)
    if (found := function_of(ufunc)) is None:
        name = ufunc.__name__
        raise unsupported(f"np.{name}" if getattr(np, name, None) is ufunc else f"the ufunc {name}")
    return getattr(ops, found)  # type: ignore[no-any-return]
