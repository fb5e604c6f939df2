"""The estimates against NumPy's float64 and mpmath, with and without FMA."""

import functools
import math
import re

import mpmath
import numpy as np
import pytest

import tensorlang as tl
from tensorlang.ir.types import BFLOAT16, FLOAT32, FLOAT64
from tensorlang.mathlib import coefficients
from tensorlang.mathlib.cost import cost
from tensorlang.runtime.host import host_target
from tests.mathlib import kernels, truth
from tests.mathlib.kernels import on_each_target
from tools import derive_coefficients, sweep_accuracy

FLOATS = [np.dtype(np.float32), np.dtype(np.float64), *truth.NARROW]
FUNCTIONS = [getattr(tl, name) for name in truth.ESTIMATES]


def inputs_of(dtype):
    if dtype.itemsize == 2:
        return truth.every_value(dtype)
    return truth.hard_inputs(dtype, 300 if dtype == np.float64 else 20_000)


@functools.cache
def true_values(name, dtype):
    x, (in_numpy, in_mpmath) = inputs_of(dtype), truth.ESTIMATES[name]
    nearest = truth.in_float64(in_numpy, x)
    return nearest, truth.in_mpmath(in_mpmath, nearest, x) if dtype == np.float64 else 0.0


@functools.cache
def kernel_of(dtype, target):
    return kernels.build(FUNCTIONS, [dtype], target)


def assert_accurate(results, dtype):
    for name, found in zip(truth.ESTIMATES, results, strict=True):
        assert found.dtype == dtype
        absolute = {8: 1e-15}.get(dtype.itemsize, truth.GELU_ABSOLUTE) if name == "gelu" else 0
        errors = truth.ulp_errors(found, *true_values(name, dtype), absolute)
        truth.assert_within(truth.bound(name, dtype), errors, found, inputs_of(dtype), name=name)


@on_each_target
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_each_function_meets_its_bound(dtype, target):
    assert_accurate(kernel_of(dtype, target)(inputs_of(dtype)), dtype)


@pytest.mark.parametrize("dtype", [np.dtype(np.float32), *truth.NARROW], ids=str)
def test_the_evaluator_meets_the_bounds_too(dtype):
    assert_accurate(kernels.evaluate(FUNCTIONS, inputs_of(dtype)), dtype)


@on_each_target
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_no_function_calls_a_library(dtype, target):
    called = set(re.findall(r"\b(?:callq?|bl)\s+\*?([A-Za-z_][\w.]*)", kernel_of(dtype, target).assembly))
    assert {name for name in called if not name.startswith(("tensorlang", "nest_"))} <= {"memcpy"}


@pytest.mark.parametrize("dtype", FLOATS[:2], ids=str)
def test_a_lane_depends_neither_on_its_neighbours_nor_on_the_schedule(dtype):
    x = inputs_of(dtype)
    order = np.random.default_rng(0).permutation(len(x))
    one_at_a_time = kernels.compute(FUNCTIONS, x, lanes=1)
    for alone, among_others in zip(one_at_a_time, kernel_of(dtype, "host")(x[order]), strict=True):
        truth.assert_same_bits(among_others, alone[order])


@on_each_target
@pytest.mark.parametrize("dtype", FLOATS[:2], ids=str)
def test_round_arguments_give_round_results(dtype, target):
    def result(name, x):
        return kernel_of(dtype, target)(np.asarray(x, dtype))[list(truth.ESTIMATES).index(name)].tolist()

    whole = np.arange(-100, 101)
    assert result("exp2", whole) == (2.0**whole).tolist()
    assert result("log2", 2.0**whole) == result("cbrt", whole**3) == whole.tolist()
    tens = range(-307, 309) if dtype == np.float64 else range(-37, 39)
    assert result("log10", [float(f"1e{n}") for n in tens]) == list(tens)
    assert result("gammaln", [1, 2]) == [0, 0] and result("erfc", [-7, 0, 28]) == [2, 1, 0]
    assert result("exp", [0]) == result("cos", [0]) == result("sin", [math.pi / 2]) == [1]
    assert result("tanh", [-30, 30]) == result("erf", [-7, 7]) == [-1, 1]
    assert result("sigmoid", [0, 50]) == [0.5, 1]


@pytest.mark.parametrize("name", ["exp", "log", "sin", "tanh", "sigmoid", "gelu"])
def test_a_sample_of_the_sweep(name):
    worst, limit = (
        sweep_accuracy.measure(name, FLOATS[0], host_target(), 1021),
        sweep_accuracy.limit(name, "f4"),
    )
    assert limit / 10 < worst.error <= limit


@functools.cache
def pairs_of(dtype):
    """Every two special values, any two bit patterns, and powers of every size."""
    rng, count = np.random.default_rng(5), 600 if dtype == np.float64 else 20_000
    special = [grid.ravel() for grid in np.meshgrid(*[truth.special_values(dtype)] * 2)]
    base = np.concatenate([2 ** rng.uniform(-3, 3, count), 1 + rng.normal(0, 1e-3, count)]).astype(dtype)
    reach = {2: 12, 4: 105, 8: 746}[dtype.itemsize]
    with np.errstate(all="ignore"):
        exponent = (rng.uniform(-reach, reach, 2 * count) / np.log(base.astype(float))).astype(dtype)
    moderate = rng.normal(0, 3, (2, count)).astype(dtype)
    whole = moderate[0], rng.integers(-9, 10, count).astype(dtype)
    parts = special, truth.random_bits(rng, (2, count), dtype), (base, exponent), moderate, whole
    return [np.concatenate(side) for side in zip(*parts, strict=True)]


@on_each_target
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_functions_of_two_arguments(dtype, target):
    x, y = pairs_of(dtype)
    results = kernels.compute([tl.hypot, tl.pow, tl.atan2], x, y, target=target)
    references = (
        (np.hypot, mpmath.hypot),
        (np.power, mpmath.power),
        (np.arctan2, lambda y, x: mpmath.atan2(y, x) if y else mpmath.pi),
    )
    for found, (in_numpy, in_mpmath) in zip(results, references, strict=True):
        nearest = truth.in_float64(in_numpy, x, y)
        rest = truth.in_mpmath(in_mpmath, nearest, x, y) if dtype == np.float64 else 0.0
        errors = truth.ulp_errors(found, nearest, np.where(x == 0, 0, rest))
        truth.assert_within(truth.bound("pow", dtype), errors, found, x, y, name=in_numpy.__name__)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(("name", "base"), [("logaddexp", mpmath.e), ("logaddexp2", mpmath.mpf(2))])
def test_a_sum_of_powers_is_accurate_unless_it_cancels(name, base, dtype):
    def exactly(x, y):
        gap = mpmath.fsub(min(x, y), max(x, y), exact=True)
        return max(x, y) + mpmath.log1p(base ** max(gap, -2000)) / mpmath.log(base)

    share = np.random.default_rng(0).uniform(0, 1, 300)
    halves = (np.log(each) / np.log(float(base)) for each in (share, 0.99 * (1 - share)))  # whose sum cancels
    x, y = (np.concatenate([a, b.astype(dtype)]) for a, b in zip(pairs_of(dtype), halves, strict=True))
    (found,) = kernels.compute([getattr(tl, name)], x, y)
    nearest = truth.in_float64(getattr(np, name), x, y)
    rest = truth.in_mpmath(exactly, nearest, x, y) if dtype == np.float64 else 0.0
    cancels = (np.maximum(x, y) < 0) & (nearest > -1)
    larger = np.where(cancels, np.maximum(-np.maximum(x, y), nearest), 0).astype(
        "f8" if dtype == "f8" else "f4"
    )
    absolute = 4 * np.spacing(abs(larger)) * cancels
    truth.assert_within(3, truth.ulp_errors(found, nearest, rest, absolute), found, x, y, name=name)


@on_each_target
@pytest.mark.parametrize("dtype", FLOATS[:2], ids=str)
def test_gammaln_beside_its_zeros_and_poles(dtype, target):
    def sides(pole):
        return [(pole + step * mpmath.mpf(10) ** -25, pole + step * 0.5) for step in (-1, 1)]

    in_numpy, in_mpmath = truth.ESTIMATES["gammaln"]
    with mpmath.workprec(120):
        brackets = [each for pole in range(-20, -1) for each in sides(pole)][:-1]
        zeros = [float(mpmath.findroot(in_mpmath, each, "bisect", verify=False)) for each in brackets]
    centres = np.array([*zeros, 1, 2, -17.5, -33, -1e6], dtype)
    x = (centres[:, None] + np.spacing(centres)[:, None] * np.arange(-3, 4)).astype(dtype).ravel()
    found = kernel_of(dtype, target)(x)[list(truth.ESTIMATES).index("gammaln")]
    nearest = np.where(x % 1, found.astype(float), truth.in_float64(in_numpy, x))  # SciPy is far off here
    errors = truth.ulp_errors(found, nearest, truth.in_mpmath(in_mpmath, nearest, x))
    truth.assert_within(3, errors, found, x, name="gammaln")


@pytest.mark.parametrize("dtype", FLOATS[:2], ids=str)
def test_a_power_that_a_float_holds_is_exact(dtype):
    pairs = [(b, n) for b in range(-40, 41) for n in range(54) if abs(b**n) <= 2 ** np.finfo(dtype).nmant]
    (found,) = kernels.compute([tl.pow], *np.array(pairs, dtype).T)
    assert found.tolist() == [b**n for b, n in pairs]


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_constant_exponents(dtype):
    x, exact, rounded = inputs_of(dtype), [0, 1, 2, -1, 0.5, 2.0], [3, 4, -2, -3, 5, 40, -101, 2048, 1.5]
    results = kernels.compute([lambda x, n=n: x**n for n in exact + rounded], x)
    for n, found in zip(exact + rounded, results, strict=True):
        nearest = truth.in_float64(lambda x, n=n: x**n, x)
        if n in exact:
            with np.errstate(all="ignore"):
                truth.assert_same_bits(found, nearest.astype(dtype))
            continue
        rest = truth.in_mpmath(lambda x, n=n: x**n, nearest, x) if dtype == np.float64 else 0.0
        truth.assert_within(
            truth.bound("pow", dtype), truth.ulp_errors(found, nearest, rest), found, x, name=n
        )


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32", "uint32", "int64", "uint64"])
def test_integer_powers_wrap(dtype):
    rng, info = np.random.default_rng(6), np.iinfo(dtype)
    base, exponent = truth.random_bits(rng, (2, 2000), dtype)
    base[::3] = rng.integers(-2, 4, 667).astype(dtype)
    exponent >>= rng.integers(0, info.bits, 2000).astype(dtype)
    wanted = [
        pow(b, n, 2**64) if n >= 0 else b ** (n % 2) % 2**64 if abs(b) == 1 else 0
        for b, n in zip(base.tolist(), exponent.tolist(), strict=True)
    ]
    for run in (kernels.compute, kernels.evaluate):
        variable, constant = run([lambda b, n: b**n, lambda b, n: b**77], base, exponent)
        truth.assert_same_bits(variable, np.array(wanted, np.uint64).astype(dtype))
        truth.assert_same_bits(constant, base**77)


def test_a_number_to_the_power_of_an_index():
    powers = [tl.Compute(20, lambda i: 2**i), tl.Compute(20, lambda i: 0.5**i)]
    whole, halved = tl.build(powers, [])()
    assert (whole.dtype, halved.dtype) == (np.int64, np.float64)
    assert whole.tolist() == (1 / halved).tolist() == [2**n for n in range(20)]


def test_an_online_softmax():
    X, k = tl.Placeholder(("M", "N")), tl.ReduceAxis("N")

    def merge(a, b):
        top = tl.maximum(a[0], b[0])
        return top, a[1] * tl.exp(a[0] - top) + b[1] * tl.exp(b[0] - top)

    def element(i, j):
        top, total = tl.reduce(merge, (X[i, k], 1.0), k, (float(np.finfo("f4").min), 0.0), associative=True)
        return tl.exp(X[i, j] - top) / total

    x = np.random.default_rng(7).normal(0, 40, (5, 203)).astype(np.float32) + 1000
    x[:, ::7] = -np.inf
    weights = np.exp(x.astype(float) - x.max(1, keepdims=True))
    found = tl.build(tl.Compute(X.shape, element), [X])(x)
    np.testing.assert_allclose(found, weights / weights.sum(1, keepdims=True), rtol=1e-5, atol=1e-40)


def test_costs_follow_the_work():
    assert cost("abs", FLOAT32) == 1
    assert 10 < cost("exp", FLOAT32) < cost("exp", FLOAT64) < cost("pow", FLOAT64)
    assert cost("floor", FLOAT32) < cost("floor", BFLOAT16)
    assert cost("sin", FLOAT32) < 40  # the reduction of huge arguments is rare


QUICK_FITS = [fit for fit in derive_coefficients.FITS if "twice float64" not in fit.tolerances]


@pytest.mark.parametrize("fit", QUICK_FITS, ids=lambda fit: fit.name)
def test_the_script_derives_the_coefficients_in_use(fit):
    """float64's take longer, and come from the same code."""
    types = [name for name in fit.tolerances if name != "float64"] or ["float64"]
    for name, derived in derive_coefficients.derive(fit, types):
        stored = np.array(getattr(coefficients, fit.name)[name], "f8" if name == "float64" else "f4")
        assert stored.tolist() == derived
