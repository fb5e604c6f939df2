"""Ten formulas as their fields derive them in sympy, and `lambdify`, which is the peer of each."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import sympy as sp

from benchmarks.harness.job import Array, Call, Job

SYMBOLS = a, b, c, d, e = sp.symbols("a:e", real=True)


def _black_scholes() -> Any:
    spot, strike, years, volatility, rate = a, b, c, d / 4, e / 20
    up = (sp.log(spot / strike) + (rate + volatility**2 / 2) * years) / (volatility * sp.sqrt(years))
    down = up - volatility * sp.sqrt(years)
    above, below = ((1 + sp.erf(x / sp.sqrt(2))) / 2 for x in (up, down))
    price = spot * above - strike * sp.exp(-rate * years) * below
    return [price, price.diff(a), price.diff(d)]


def _double_pendulum() -> Any:
    mass = sp.Matrix([[2, sp.cos(a - b)], [sp.cos(a - b), 1]])
    forces = [-(d**2) * sp.sin(a - b) - 19.62 * sp.sin(a), c**2 * sp.sin(a - b) - 9.81 * sp.sin(b)]
    return mass.LUsolve(sp.Matrix(forces))


def _arm_jacobian() -> Any:
    joints = [a, a + b, a + b + c]
    return sp.Matrix([sum(map(f, joints)) for f in (sp.cos, sp.sin)]).jacobian([a, b, c])


def _lennard_jones() -> Any:
    r = sp.sqrt(a**2 + b**2 + c**2)
    return -sp.Matrix([4 * (r**-12 - r**-6)]).jacobian([a, b, c])


def _weno() -> Any:
    stencils = [(2 * a - 7 * b + 11 * c) / 6, (-b + 5 * c + 2 * d) / 6, (2 * c + 5 * d - e) / 6]
    bends, slopes = (
        (a - 2 * b + c, b - 2 * c + d, c - 2 * d + e),
        (a - 4 * b + 3 * c, b - d, 3 * c - 4 * d + e),
    )
    weights = [
        share / (1e-6 + sp.Rational(13, 12) * bend**2 + slope**2 / 4) ** 2
        for share, bend, slope in zip((0.1, 0.6, 0.3), bends, slopes, strict=True)
    ]
    return [sum(w * s for w, s in zip(weights, stencils, strict=True)) / sum(weights)]


_FORMULAS: dict[str, Callable[[], Any]] = {
    "black_scholes": _black_scholes,
    "double_pendulum": _double_pendulum,
    "arm_jacobian": _arm_jacobian,
    "lennard_jones": _lennard_jones,
    "weno": _weno,
    "rosenbrock_hessian": lambda: sp.hessian((1 - a) ** 2 + 100 * (b - a**2) ** 2, (a, b))[:3],
    "cubic_spline": lambda: [sp.bspline_basis(3, tuple(sp.Rational(n, 2) for n in range(5)), 0, a)],
    "legendre": lambda: [sp.legendre(10, a / 2)],
    "planck": lambda: [sp.diff(a**3 / (sp.exp(a / b) - 1), b)],
    "gabor_laplacian": lambda: [
        sum(sp.diff(sp.exp(-(a**2 + b**2) / 2) * sp.cos(3 * a + b), axis, 2) for axis in (a, b))
    ],
}
NAMES = tuple(_FORMULAS)


@functools.cache
def formula(name: str) -> tuple[list[Any], list[Any]]:
    """Its symbols and its entries."""
    entries = list(_FORMULAS[name]())
    return [symbol for symbol in SYMBOLS if any(entry.has(symbol) for entry in entries)], entries


def expected(*inputs: Array, name: str) -> Array:
    return np.array(sp.lambdify(*formula(name))(*(x.astype(np.float64) for x in inputs)))


def with_lambdify(job: Job, cse: bool = False) -> Call:
    function = sp.lambdify(*formula(str(job.workload.options["name"])), cse=cse)
    return Call(lambda: function(*job.inputs), np.array)


def with_common_parts(job: Job) -> Call:
    return with_lambdify(job, cse=True)
