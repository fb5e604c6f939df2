"""Rounding, signs, bits, narrow floats and casts, which have one right answer."""

import operator
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import tensorlang as tl
from tests.mathlib import kernels, truth
from tests.mathlib.kernels import on_each_target

FLOATS = [np.dtype(np.float32), np.dtype(np.float64), *truth.NARROW]
INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
EXACT = ["rint", "floor", "ceil", "trunc", "sign", "abs", "negative", "square", "isnan", "isinf", "isfinite"]
on_each_narrow_float = pytest.mark.parametrize("dtype", truth.NARROW, ids=str)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def assert_both_give(wanted, formulas, *arrays, **options):
    for results in (kernels.compute(formulas, *arrays, **options), kernels.evaluate(formulas, *arrays)):
        for found, expected in zip(results, wanted, strict=True):
            truth.assert_same_bits(found, expected)


def rounded_once(exact, dtype):
    """From Fractions, none of them zero."""
    info, results = ml_dtypes.finfo(dtype), []
    for value in exact:
        exponent = abs(value.numerator).bit_length() - value.denominator.bit_length()
        exponent -= abs(value) < Fraction(2) ** exponent
        unit = Fraction(2) ** (max(exponent, info.minexp) - info.nmant)
        results.append(float(min(round(abs(value) / unit) * unit, 2**200)) * (1 if value > 0 else -1))
    return np.array(results).astype(dtype)


def ties_of(dtype):
    """The float64s that lie halfway between two neighbours, or between the greatest and overflow."""
    values = truth.every_value(dtype)[: 1 << 15].astype(np.float64)
    values = np.append(values[np.isfinite(values)], 2.0 ** ml_dtypes.finfo(dtype).maxexp)
    return (values[1:] + values[:-1]) / 2


def pairs_of(dtype, count=20_000):
    rng = np.random.default_rng(8)
    special = [grid.ravel() for grid in np.meshgrid(*[truth.special_values(dtype)] * 2)]
    parts = special, truth.random_bits(rng, (2, count), dtype), rng.normal(0, 8, (2, count)).astype(dtype)
    return [np.concatenate(side) for side in zip(*parts, strict=True)]


@on_each_target
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_exact_functions_of_floats(dtype, target):
    x = truth.every_value(dtype) if dtype.itemsize == 2 else truth.hard_inputs(dtype, 2000)
    x = np.concatenate([x, (np.arange(-99, 99) / 2).astype(dtype)])
    names = [*EXACT, "sqrt"]
    wanted = [getattr(np, name)(x) for name in names]
    wanted[names.index("sign")][x == 0] = 0  # ml_dtypes alone keeps the sign of -0
    assert_both_give(wanted, [getattr(tl, name) for name in names], x, target=target)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_exact_functions_of_integers(dtype):
    rng, bits = np.random.default_rng(9), 8 * dtype.itemsize
    x = truth.random_bits(rng, (500,), dtype) >> rng.integers(0, bits, 500).astype(dtype)
    x[:3] = 0, np.iinfo(dtype).min, np.iinfo(dtype).max
    unsigned = [n % 2**bits for n in x.tolist()]
    counts = [n.bit_count() for n in unsigned], [bits - n.bit_length() for n in unsigned]
    wanted = [getattr(np, name)(x) for name in (*EXACT, "bitwise_not")] + list(np.array(counts, dtype))
    names = [*EXACT, "bitwise_not", "popcount", "count_leading_zeros"]
    assert_both_give(wanted, [getattr(tl, name) for name in names], x)


@on_each_target
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_floor_division_and_remainder(dtype, target):
    a, b = pairs_of(dtype, 2000)
    wide = [x.astype(np.promote_types(dtype, np.float32)) for x in (a, b)]
    operations = [operator.floordiv, operator.mod]
    results = kernels.compute(operations, a, b, target=target)
    for found, operation in zip(results, operations, strict=True):
        truth.assert_same_bits(found, operation(*wide).astype(dtype))


@on_each_target
@on_each_narrow_float
def test_narrow_arithmetic_rounds_after_each_step(dtype, target):
    a, b = pairs_of(dtype)
    third = dtype.type(1 / 3)
    formulas = [getattr(operator, name) for name in ("add", "sub", "mul", "truediv", "lt", "ge", "eq", "ne")]
    formulas.append(lambda a, b: (a * b + a) / b - third)
    assert_both_give([formula(a, b) for formula in formulas], formulas, a, b, target=target)

    choices = [tl.minimum, tl.maximum, lambda a, b: tl.where(a < b, a, 0.25)]
    wanted = np.minimum(a, b), np.maximum(a, b), np.where(a < b, a, dtype.type(0.25))
    for found, expected in zip(kernels.compute(choices, a, b, target=target), wanted, strict=True):
        np.testing.assert_array_equal(found.astype(float), expected.astype(float))


@on_each_target
@on_each_narrow_float
def test_a_narrow_fma_rounds_once(dtype, target):
    rng = np.random.default_rng(10)
    a, b = rng.integers(1, 90, (2, 3000)).astype(dtype)  # many of the products are ties
    c = truth.random_bits(rng, (3000,), dtype)
    c[~np.isfinite(c)] = 1
    exact = [
        Fraction(float(x)) * Fraction(float(y)) + Fraction(float(z)) for x, y, z in zip(a, b, c, strict=True)
    ]
    assert_both_give([rounded_once(exact, dtype)], [tl.fma], a, b, c, target=target)


@on_each_target
@on_each_narrow_float
def test_casts_from_a_narrow_float(dtype, target):
    x = truth.every_value(dtype)
    wide = x.astype(np.float64)
    wanted = [wide.astype(other) for other in (*FLOATS, bool)]
    for info in map(np.iinfo, INTEGERS):
        whole = [min(max(int(n), info.min), info.max) for n in np.nan_to_num(wide)]
        wanted.append(np.array(whole, info.dtype))
    assert_both_give(wanted, [lambda x, to=w.dtype: x.astype(to) for w in wanted], x, target=target)


@on_each_target
@on_each_narrow_float
def test_float32_to_a_narrow_float(dtype, target):
    ties = ties_of(dtype).astype(np.float32).view(np.uint32)
    nans = np.array([0x7F800001, 0x7FFFFFFF, 0x7FFF8000, 0x7F800000], np.uint32)
    bits = np.concatenate([ties - 1, ties, ties + 1, nans])
    x = np.concatenate([bits, bits | 1 << 31]).view(np.float32)
    x = np.concatenate([x, truth.hard_inputs(np.dtype(np.float32), 2000)])
    assert_both_give([x.astype(dtype)], [lambda x: x.astype(dtype)], x, target=target)


@on_each_target
@on_each_narrow_float
def test_wide_types_reach_a_narrow_float_in_one_rounding(dtype, target):
    ties = ties_of(dtype)[::-41]
    near = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), [1e300, 1e-300]])
    whole = [int(tie) + step for tie in ties if 2 < tie < 2**64 for step in (-1, 0, 1)]
    arrays = [np.concatenate([near, -near])]
    for info in map(np.iinfo, INTEGERS):
        fitting = [n for n in (*whole, *(-n for n in whole), 1, info.max) if info.min <= n <= info.max]
        arrays.append(np.resize(np.array(fitting, info.dtype), len(arrays[0])))
    wanted = [rounded_once(map(Fraction, array.tolist()), dtype) for array in arrays]
    formulas = [lambda *xs, n=n: xs[n].astype(dtype) for n in range(len(arrays))]
    assert_both_give(wanted, formulas, *arrays, target=target)

    special = truth.special_values(dtype)
    assert_both_give([special], formulas[:1], special.astype(np.float64), target=target)


@pytest.mark.parametrize("types", [("float32", "float64"), ("float64", "float32"), ("float16", "float32")])
def test_a_choice_between_zero_and_a_converted_value_keeps_its_sign(types):
    x = np.array([0.0, -0.0, 1, -1], types[0])
    tests = [operator.gt, operator.lt]
    formulas = [lambda x, test=test: tl.where(test(x, 0), 0, x.astype(types[1])) for test in tests]
    assert_both_give([np.where(test(x, 0), 0, x.astype(types[1])) for test in tests], formulas, x)


@on_each_narrow_float
def test_narrow_floats_in_stages_parameters_and_reductions(dtype):
    X, scale, k = tl.Placeholder(("M", 300), dtype), tl.Placeholder((), dtype), tl.ReduceAxis(300)
    Scaled = tl.Compute(X.shape, lambda i, j: X[i, j] * scale)
    Total = tl.Compute("M", lambda i: tl.sum(Scaled[i, k], k))
    Folded = tl.Compute("M", lambda i: tl.reduce(operator.add, Scaled[i, k], k, 0))
    x = np.random.default_rng(11).integers(0, 60, (5, 300)).astype(dtype)
    scaled = x * dtype.type(0.5)
    for what in ([Total, Folded], tl.Schedule([Total, Folded])):
        total, folded = tl.build(what, [X, scale])(x, 0.5)
        truth.assert_same_bits(total, scaled.astype(float).sum(1).astype(dtype))
        truth.assert_same_bits(folded, np.add.accumulate(scaled, 1)[:, -1])


@on_each_target
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_the_parts_and_neighbours_of_a_float(dtype, target):
    rng = np.random.default_rng(8)
    special = [grid.ravel() for grid in np.meshgrid(*[truth.special_values(dtype)] * 2)]
    x, y = np.concatenate([special, truth.random_bits(rng, (2, 5000), dtype)], axis=1)
    n = (rng.normal(0, 1, len(x)) * np.finfo(dtype).maxexp).astype(np.int64)
    n[::50] <<= 40
    formulas = [
        lambda x, y, n: np.signbit(x),
        lambda x, y, n: np.spacing(x),
        lambda x, y, n: np.heaviside(x, y),
        lambda x, y, n: np.ldexp(x, n),
        lambda x, y, n: np.modf(x)[0],
        lambda x, y, n: np.frexp(x)[0],
        lambda x, y, n: np.where(np.isfinite(x), np.frexp(x)[1], 0),
        lambda x, y, n: np.where(x == y, 0, np.nextafter(x, y)),  # which zero depends on NumPy's version
    ]
    for results in kernels.compute(formulas, x, y, n, target=target), kernels.evaluate(formulas, x, y, n):
        for formula, found in zip(formulas, results, strict=True):
            with np.errstate(all="ignore"):
                truth.assert_same_bits(found, formula(x, y, n))


def test_ldexp_takes_a_python_integer_and_no_float():
    x = np.float32([1.5, -3])
    for n in (3, -150, 2**70):
        with np.errstate(over="ignore"):
            truth.assert_same_bits(tl.ops.ldexp(x, n), np.ldexp(x, min(n, 999)))
    with pytest.raises(tl.DefinitionError, match="exponent of ldexp is an integer"):
        tl.ops.ldexp(x, 0.5)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32", "uint32", "int64", "uint64"])
def test_divisors_and_multiples(dtype):
    rng, info = np.random.default_rng(9), np.iinfo(dtype)
    pair = truth.random_bits(rng, (2, 4000), dtype) >> rng.integers(0, info.bits, 4000).astype(dtype)
    ends = np.array([0, 1, 3, 6, info.min, info.max, info.max - 2, info.max // 2 + 2], dtype)
    common = pair * rng.integers(0, 100, 4000).astype(dtype)
    x, y = np.concatenate([pair, common, [grid.ravel() for grid in np.meshgrid(ends, ends)]], axis=1)
    formulas = [np.gcd, np.lcm, lambda x, y: np.bitwise_count(x)]
    for formula, found in zip(formulas, kernels.compute(formulas, x, y), strict=True):
        truth.assert_same_bits(found, formula(x, y))
