"""NumPy's and SciPy's own functions: the peers of the `values` suite, and its expected results."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.harness.job import Array, Call, Job, ufunc_call

# Each is written for NumPy and for tensorlang alike.
FORMULAS: dict[str, Callable[..., Any]] = {
    "cross_spectrum": lambda z, w: z * np.conj(w) / np.abs(z * np.conj(w)),
    "mobius": lambda z, w: (z - w) / (1 - np.conj(w) * z),
}


def function(name: str) -> Any:
    if name in FORMULAS or hasattr(np, name):
        return FORMULAS.get(name) or getattr(np, name)
    from scipy import special

    return getattr(special, name)


def expected(*inputs: Array, name: str) -> Array:
    wide = [x if x.dtype.kind == "i" else x.astype(np.result_type(x, np.float64)) for x in inputs]
    return np.asarray(function(name)(*wide))


def even_levels(name: str, count: int) -> Array:
    return np.linspace(0, 1, count)


def levels(name: str, drawn: Array) -> Array:
    """Whatever the generator, these rise evenly from 0 to 1 if the distribution is right."""
    return np.sort(function("ndtr")(drawn) if name == "normal" else drawn)


def filling(call: Callable[..., Any], job: Job) -> Call:
    """The call of a ufunc, or of what stands in for it, with `out=`."""
    ufunc = function(str(job.workload.options["name"]))
    if ufunc.nout == 1:
        return Call(ufunc_call(call, job.inputs, job.out))
    outs = job.out[0], job.out[1].view(np.int32)[: job.out.shape[1]] if ufunc is np.frexp else job.out[1]
    return Call(ufunc_call(call, job.inputs, outs), np.array)


def with_numpy(job: Job) -> Call:
    name, out = str(job.workload.options["name"]), job.out
    if job.workload.op == "random":
        rng = np.random.default_rng(0)
        draw = rng.random if name == "uniform" else rng.standard_normal
        return Call(lambda: draw(dtype=out.dtype, out=out), lambda _: levels(name, out))
    if name in FORMULAS:
        return Call(lambda: FORMULAS[name](*job.inputs), np.asarray)
    return filling(function(name), job)
