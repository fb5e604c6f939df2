"""What meets a traced array, as NumPy would take it and convert it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorlang import ops
from tensorlang.errors import DefinitionError
from tensorlang.graph.value import GraphValue
from tensorlang.ir.printer import show_shape
from tensorlang.lang.expression import Expr
from tensorlang.lang.quantized import QuantizedArray
from tensorlang.lang.tensor import Constant
from tensorlang.ops.sizes import is_one
from tensorlang.tracing.pytree import parts, tree_map
from tensorlang.tracing.refusals import asking_numpy, check_array, refusal

COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
Conversion = Callable[[Any, Any], Any]  # one of NumPy's ways from a value and a dtype to an array


def is_weak(operand: Any) -> bool:
    """Whether it is a Python scalar, or stands for one."""
    if isinstance(operand, Expr):
        return operand.weak
    return (
        operand.node.type.weak
        if isinstance(operand, GraphValue)
        else type(operand) in (bool, int, float, complex)
    )


def has_numpy_type(operand: Any) -> bool:
    """Quantized types and bfloat16 follow our own rules."""
    return not isinstance(operand, GraphValue | np.generic) or operand.dtype.kind in tuple("biufc")


def is_numeric(dtype: Any) -> bool:
    """Whether it is one of NumPy's types that kernels have."""
    with asking_numpy():
        dtype = np.dtype(dtype)
    return bool(dtype.isnative and dtype.kind in "biufc" and dtype.char not in "gG")


def holds_tracer(x: Any) -> bool:
    """Whether it is a traced value or a Dim, or a nesting with one in it."""
    return any(isinstance(part, GraphValue | Expr | Constant) for part in parts([x]))


def holds_array_tracer(x: Any) -> bool:
    return any(isinstance(part, GraphValue) for part in parts([x]))


def adopted(trace: Any, result: Any, given: Sequence[Any]) -> Any:
    """What NumPy has returned, with a traced array for each new one, so that it can take traced values."""

    def adopt(x: Any, _: str) -> Any:
        if type(x) is not np.ndarray or not x.ndim or not is_numeric(x.dtype) or not x.flags.writeable:
            return x
        if any(isinstance(each, np.ndarray) and np.may_share_memory(x, each) for each in given):
            return x
        return trace.array(trace.constant(x), is_contiguous=x.flags.c_contiguous)

    return tree_map(result, adopt) if isinstance(result, np.ndarray | tuple) else result


def stacked(trace: Any, items: Sequence[Any], dtype: Any = None) -> Any:
    """As `np.array` of lists that hold traced values."""
    rows = [as_traced(trace, x) if dtype is None else converted(trace, x, dtype, _as_item) for x in items]
    for row in rows:
        if row.ndim != rows[0].ndim or not all(a == b for a, b in zip(row.shape, rows[0].shape, strict=True)):
            raise DefinitionError(
                f"one array cannot hold the shapes {show_shape(rows[0].shape)} and {show_shape(row.shape)}."
            )
    common = np.result_type(*{row.dtype for row in rows})
    return ops.concatenate([ops.reshape(as_type(row, common), [1, *row.shape]) for row in rows])


def as_operand(trace: Any, x: Any) -> Any:
    """A traced value, a size, or a scalar of Python or NumPy."""
    if isinstance(x, GraphValue | Expr) or is_weak(x):
        return x
    if isinstance(x, np.ndarray | QuantizedArray | Constant):
        return trace.constant(x)
    if isinstance(x, list | tuple) and holds_tracer(x):
        return stacked(trace, x)
    array = plain_array(x)
    return trace.constant(array) if array.ndim or array.dtype.kind not in "biufc" else array[()]


def plain_array(x: Any) -> Any:
    check_array(x)
    if hasattr(x, "__array_ufunc__") and not isinstance(x, np.ndarray):
        raise refusal(f"tl.jit cannot take a {type(x).__name__}, which has arithmetic of its own.")
    with asking_numpy():
        return np.asarray(x)


def as_traced(trace: Any, x: Any) -> Any:
    """A traced value that is not weak, as `np.asarray` would make one."""
    if isinstance(x, GraphValue):
        return ops.astype(x, x.dtype) if is_weak(x) else x
    if isinstance(x, list | tuple) and holds_tracer(x):
        return stacked(trace, x)
    return trace.constant(
        x if isinstance(x, np.ndarray | QuantizedArray | Expr | Constant) else plain_array(x)
    )


def as_type(x: Any, dtype: Any) -> Any:
    return x if dtype is None or (x.dtype == dtype and not is_weak(x)) else ops.astype(x, dtype)


def without_leading_ones(x: Any, rank: int) -> Any:
    """An assignment drops them where its target has fewer axes."""
    extra = x.ndim - rank
    return ops.reshape(x, x.shape[extra:]) if extra > 0 and all(map(is_one, x.shape[:extra])) else x


def sample(x: Any, value: Any = 1) -> Any:
    """Something of the class, dtype and rank that a traced value stands for, with one element."""
    if not isinstance(x, GraphValue | Expr):
        return x
    dtype: Any = x.dtype if isinstance(x.dtype, np.dtype) else np.float32
    array = np.full((1,) * getattr(x, "ndim", 0), value, dtype)
    return array.item() if is_weak(x) else array[()] if getattr(x, "is_scalar", True) else array


def on_samples(function: Callable[..., Any], *given: Any, **named: Any) -> Any:
    """NumPy's own answer on samples, which tells the type of a result, and raises what NumPy would."""
    with asking_numpy():
        return function(*map(sample, given), **{name: sample(x) for name, x in named.items()})


def by_assignment(value: Any, dtype: Any) -> Any:
    array = np.empty(np.shape(value), dtype)
    array[...] = value
    return array


def _as_item(value: Any, dtype: Any) -> Any:
    return np.array([value], dtype)[0, ...]


def by_filling(value: Any, dtype: Any) -> Any:
    return np.full(np.shape(value), value, dtype)


def converted(trace: Any, x: Any, dtype: Any, conversion: Conversion = np.array) -> Any:
    """A traced value of that dtype. NumPy wraps some numbers that do not fit it, and refuses others."""
    if not isinstance(dtype, np.dtype) or isinstance(x, np.ndarray | QuantizedArray | Constant):
        return as_type(as_traced(trace, x), dtype)
    if isinstance(x, list | tuple) and holds_tracer(x):
        return stacked(trace, x, dtype)
    if not isinstance(x, GraphValue | Expr):
        plain_array(x)
        with asking_numpy():
            return trace.constant(conversion(x, dtype))
    if x.dtype.kind == "c" and dtype.kind in "iuf" and is_weak(x):
        raise DefinitionError(f"a complex number cannot become {dtype}.")
    if dtype.kind in "iu" and not getattr(x, "ndim", 0) and _is_checked(x, dtype, conversion):
        _require_fit(trace, x, dtype)
    return as_type(as_traced(trace, x), dtype)


def _is_checked(x: Any, dtype: np.dtype[Any], conversion: Conversion) -> bool:
    if not has_numpy_type(x) or np.can_cast(x.dtype, dtype) or x.dtype.kind == "c":
        return False
    misfits = [np.nan] if x.dtype.kind == "f" else [np.iinfo(x.dtype).min, np.iinfo(x.dtype).max]
    try:
        with np.errstate(invalid="ignore"):
            for misfit in misfits:
                conversion(sample(x, misfit), dtype)
    except (OverflowError, ValueError):
        return True
    return False


def _require_fit(trace: Any, x: Any, dtype: np.dtype[Any]) -> None:
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    problem = f"does not fit {dtype}, which holds {low} to {high}."
    if isinstance(x, Expr):
        if not ((x >= low) & (x <= min(high, np.iinfo(np.int64).max))):
            raise DefinitionError(f"the integer {x} {problem}")
    elif x.dtype.kind == "f":
        whole = ops.trunc(ops.astype(x, np.float64))
        trace.require((whole >= float(low)) & (whole < float(high + 1)), f"a number is NaN, or {problem}")
    else:
        own = np.iinfo(x.dtype)
        trace.require((x >= max(low, own.min)) & (x <= min(high, own.max)), f"an integer {problem}")
