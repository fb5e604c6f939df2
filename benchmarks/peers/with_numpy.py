"""NumPy, with `out=` and no needless temporaries wherever a careful user could avoid them."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy import special

from benchmarks.formulas import formulas
from benchmarks.harness.job import Array, Call, Job, ufunc_call
from benchmarks.workloads import EPSILON

_UFUNCS = {
    **{op: getattr(np, op) for op in ("add", "exp", "tanh", "log", "sin")},
    **dict.fromkeys(("matmul", "dense", "matvec"), np.matmul),
}
_ALLOCATING = (
    "conv",
    "blur",
    "harris",
    "attention",
    "depthwise",
    "distances",
    "stencil_3d",
    "max_pool",
    "n_body",
)


def _softmax(out: Array, x: Array) -> None:
    np.subtract(x, x.max(axis=1, keepdims=True), out=out)
    np.exp(out, out=out)
    out *= 1 / out.sum(axis=1, keepdims=True)


def _rms_norm(out: Array, x: Array, gain: Array) -> None:
    mean_square = np.vecdot(x, x, keepdims=True) / gain.size
    np.multiply(x, (mean_square + EPSILON) ** -0.5, out=out)
    out *= gain


def _layer_norm(out: Array, x: Array, gain: Array, bias: Array) -> None:
    np.subtract(x, x.mean(axis=1, keepdims=True), out=out)
    _rms_norm(out, out, gain)
    out += bias


def _sigmoid(out: Array, x: Array) -> None:
    np.exp(np.negative(x, out=out), out=out)
    out += 1
    np.divide(1, out, out=out)


def _gelu(out: Array, x: Array) -> None:
    special.ndtr(x, out=out)
    out *= x


def _chain(out: Array, a: Array, b: Array, c: Array, d: Array, spare: Array) -> None:
    np.multiply(a, b, out=out)
    out += np.multiply(c, d, out=spare)
    out -= np.sqrt(np.abs(a, out=spare), out=spare)


_FILLING: dict[str, Callable[..., object]] = {
    "softmax": _softmax,
    "rms_norm": _rms_norm,
    "layer_norm": _layer_norm,
    "sigmoid": _sigmoid,
    "gelu": _gelu,
    "chain": _chain,
    "transpose": lambda out, x: np.copyto(out, x.T),
    "row_sums": lambda out, x: np.add.reduce(x, axis=1, out=out),
    "column_sums": lambda out, x: np.add.reduce(x, axis=0, out=out),
}


def prepare(job: Job) -> Call | None:
    op, inputs, out = job.workload.op, job.inputs, job.out
    if op in _UFUNCS:
        return Call(ufunc_call(_UFUNCS[op], inputs, out))
    if op in _FILLING:
        fill, spare = _FILLING[op], [np.zeros_like(out)] if op == "chain" else []
        return Call(lambda: fill(out, *inputs, *spare))
    if op in _ALLOCATING:
        formula = formulas(np, special.erf)[op]
        return Call(lambda: formula(*inputs, **job.workload.options), np.asarray)
    return None
