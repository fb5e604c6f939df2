"""A call of a ufunc or of one of its methods, in the types that NumPy resolves it to."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorlang import ops
from tensorlang.errors import DefinitionError
from tensorlang.graph.value import GraphValue
from tensorlang.ir.printer import show_shape
from tensorlang.lang.expression import Expr
from tensorlang.ops.imported import running_product
from tensorlang.ops.sizes import as_axis
from tensorlang.tracing.operands import (
    COMPARISONS,
    as_operand,
    as_traced,
    as_type,
    converted,
    has_numpy_type,
    is_weak,
    on_samples,
    sample,
)
from tensorlang.tracing.refusals import asking_numpy, refusal, unsupported
from tensorlang.tracing.ufuncs import FOLDS, implementation

_OPTIONS = {
    "__call__": {"dtype", "casting", "where"},
    "outer": {"dtype", "casting"},
    "reduce": {"dtype", "axis", "keepdims", "initial", "where"},
    "accumulate": {"dtype", "axis"},
}


def apply_ufunc(
    trace: Any, ufunc: np.ufunc, method: str, inputs: Sequence[Any], options: dict[str, Any]
) -> Any:
    name = f"np.{ufunc.__name__}" + f".{method}" * (method != "__call__")
    has_method = {"reduce": ufunc in FOLDS, "accumulate": ufunc in (np.add, np.multiply)}
    if not has_method.get(method, method in _OPTIONS):
        raise unsupported(name)
    implementation(ufunc)
    outs = options.pop("out", None) or (None,) * ufunc.nout
    if others := sorted(options.keys() - _OPTIONS[method]):
        raise unsupported(name + "".join(f" with {option}=" for option in others))
    if not all(isinstance(out, GraphValue | None) for out in outs):
        raise refusal(
            f"a write by {name} into an array that the function did not compute from its arguments. "
            "Write `a = a + b` for `a += b`, or start from np.zeros_like of a traced array."
        )
    operands = [as_operand(trace, x) for x in inputs]
    where = options.pop("where", True)
    if where is not True and (where := as_traced(trace, where)).dtype != np.bool_:
        raise DefinitionError(f"where= takes bools, found {where.dtype}.")
    if where is not True and (
        ufunc is np.power or ufunc.signature or (method == "__call__" and outs[0] is None)
    ):
        raise unsupported(f"{name} with where=")
    if method != "__call__":
        operands = [as_traced(trace, x) for x in operands]
    if method == "outer":
        a, b = operands
        operands[0] = ops.reshape(a, [*a.shape, *[1] * b.ndim])
    is_fold = method in ("reduce", "accumulate")
    if is_fold:
        results = [_folded(ufunc, method, operands[0], outs[0], options, where)]
    else:
        results = _called(trace, ufunc, operands, options)

    def delivered(result: Any, out: Any) -> Any:
        if out is None:
            return trace.scalar_or_array(result)
        if (is_fold or ufunc.signature) and not same_shape(result.shape, out.shape):
            raise DefinitionError(
                f"{name} gives {show_shape(result.shape)}, which is not the shape of {out!r}."
            )
        casting = options.get("casting", "unsafe" if is_fold else "same_kind")
        return stored(result, out, casting, True if is_fold else where)

    return tuple(map(delivered, results, outs)) if ufunc.nout > 1 else delivered(results[0], outs[0])


def same_shape(a: Sequence[Any], b: Sequence[Any]) -> bool:
    return len(a) == len(b) and all(m == n for m, n in zip(a, b, strict=True))


def stored(result: Any, out: Any, casting: Any = "same_kind", where: Any = True) -> Any:
    """Take a result as `out=` does."""
    if out.is_scalar:
        raise DefinitionError(f"out= takes an array, and {out!r} is a scalar.")
    if isinstance(out.dtype, np.dtype) and not np.can_cast(sample(result).dtype, out.dtype, casting):
        raise DefinitionError(f"cannot store a result of {result.dtype} in place in {out!r}.")
    result = as_type(result, out.dtype)
    out.ref.write(result if where is True else ops.where(where, result, out))
    return out


def _called(trace: Any, ufunc: np.ufunc, operands: list[Any], options: dict[str, Any]) -> list[Any]:
    dtype = options.get("dtype")
    if not all(map(has_numpy_type, operands)):
        typed = operands if dtype is None else [as_type(as_traced(trace, x), dtype) for x in operands]
        return _listed(implementation(ufunc)(*typed))
    if dtype is None and all(map(is_weak, operands)):  # a ufunc gives a NumPy scalar, which is no longer weak
        operands = [as_traced(trace, x) for x in operands]
    expected = [each.dtype for each in _listed(on_samples(ufunc, *operands, **options))]
    loop = _loop(ufunc, operands, dtype, options.get("casting", "same_kind"))
    if dtype is not None or set(loop) != {np.result_type(*map(sample, operands))}:
        pairs = zip(operands, loop, strict=True)
        operands = [x if is_weak(x) else as_type(as_traced(trace, x), wanted) for x, wanted in pairs]
    has_array = any(not is_weak(x) for x in operands)

    def in_loop(x: Any, wanted: np.dtype[Any]) -> Any:
        """A weak operand stays as it is wherever an operator would give it that type by itself."""
        if not is_weak(x):
            return x
        if has_array and (wanted.kind in "fc" or (wanted.kind in "iu" and _is_integer(x))):
            is_checked = isinstance(x, GraphValue | Expr) and wanted.kind in "iu" and wanted != np.int64
            if ufunc.__name__ in COMPARISONS or not is_checked:
                return x
        return converted(trace, x, wanted)

    operands = list(map(in_loop, operands, loop))
    if not any(isinstance(x, GraphValue) for x in operands):
        operands = [as_traced(trace, x) if not is_weak(x) else x for x in operands]
    results = list(map(as_type, _listed(implementation(ufunc)(*operands)), expected))
    if ufunc is np.power and expected[0].kind == "i":
        _require_no_negative(trace, operands[1], results[0])
    return results


def _listed(results: Any) -> list[Any]:
    return list(results) if isinstance(results, tuple) else [results]


def _is_integer(x: Any) -> bool:
    return isinstance(sample(x), int)


def _loop(ufunc: np.ufunc, operands: Sequence[Any], dtype: Any, casting: Any) -> tuple[np.dtype[Any], ...]:
    """The types in which NumPy hands the operands to its inner loop."""
    kinds = [
        type(x) if type(x) in (int, float, complex) else np.asarray(x).dtype for x in map(sample, operands)
    ]
    signature = (*[None] * len(operands), *[None if dtype is None else np.dtype(dtype)] * ufunc.nout)
    with asking_numpy():
        types = ufunc.resolve_dtypes((*kinds, *[None] * ufunc.nout), signature=signature, casting=casting)
    return types[: ufunc.nin]


def _require_no_negative(trace: Any, exponent: Any, result: Any) -> None:
    problem = "NumPy refuses a negative power of an integer. Make one side a float."
    if isinstance(exponent, GraphValue) and exponent.dtype.kind != "i":
        return
    if isinstance(exponent, GraphValue) and exponent.node.op != "constant":
        if result.size > 0:
            trace.require(ops.all(ops.greater_equal(exponent, 0)), problem)
        return
    is_negative = (exponent.node.array < 0).any() if isinstance(exponent, GraphValue) else exponent < 0
    if is_negative and result.size > 0:
        raise DefinitionError(problem)


def _folded(ufunc: np.ufunc, method: str, x: Any, out: Any, options: dict[str, Any], where: Any) -> Any:
    dtype, axis, initial = options.get("dtype"), options.get("axis", 0), options.get("initial")
    is_extreme = ufunc in (np.maximum, np.minimum)
    if "initial" in options and not (is_extreme and type(initial) in (int, float)):
        raise unsupported("a reduction with this initial=")
    if where is not True:
        if not has_numpy_type(x) or (is_extreme and initial is None):
            raise unsupported("this reduction with where=")
        nothing = converted(x.graph, initial if is_extreme else ufunc.identity, x.dtype)
        x = ops.where(ops.broadcast_to(where, x.shape), x, nothing)
    if has_numpy_type(x) and has_numpy_type(out):
        on_samples(getattr(ufunc, method), x, **options)
        types = None if out is None else out.dtype, x.dtype, None
        signature = None if dtype is None else np.dtype(dtype), None, None
        with asking_numpy():
            loop = ufunc.resolve_dtypes(types, signature=signature, casting="unsafe", reduction=True)[0]
        if out is not None and not np.can_cast(
            loop, out.dtype, "same_kind" if _may_narrow(ufunc, loop) else "safe"
        ):
            # NumPy passes partial results through `out`, at points that depend on strides.
            raise unsupported(f"a reduction of {loop} into an out= of {out.dtype}")
        dtype = None if loop == on_samples(ufunc.reduce, x).dtype else loop
    if method == "accumulate" and ufunc is np.multiply:
        if not has_numpy_type(x) or (own := on_samples(ufunc.accumulate, x, dtype=dtype).dtype).kind in "bc":
            raise unsupported("a running product of this type")
        return running_product(as_type(x, own), as_axis(0 if axis is None else axis, x.ndim, "cumprod"))
    if method == "accumulate":
        return ops.cumsum(x, 0 if axis is None else axis, dtype)
    axis, keepdims = axis if x.ndim else None, options.get("keepdims", False)
    if ufunc in (np.add, np.multiply):
        return FOLDS[ufunc](x, axis, keepdims=keepdims, dtype=dtype)
    x = as_type(x, dtype)
    more = {} if initial is None else {"initial": np.array(initial, x.dtype).item()}
    return FOLDS[ufunc](x, axis, keepdims=keepdims, **more)


def _may_narrow(ufunc: np.ufunc, loop: np.dtype[Any]) -> bool:
    return loop.kind == "f" or ufunc in (np.add, np.multiply)
