"""Every operator gives NumPy's type and bits, on every pair of types and with weak operands."""

import itertools
import math
import operator
from fractions import Fraction

import numpy as np
import pytest

import tensorlang as tl
from tensorlang.ir.types import INDEX
from tests.lang.samples import INTEGERS, TYPES, assert_same_bits, edge_values

_NAMES = "add sub mul truediv floordiv mod and_ or_ xor lshift rshift lt le gt ge eq ne"
BINARY = {name: (getattr(operator, name),) * 2 for name in _NAMES.split()}
BINARY |= {"minimum": (tl.minimum, np.minimum), "maximum": (tl.maximum, np.maximum)}


def assert_as_numpy(ours, numpys, *operands):
    """Arrays meet in every combination. What NumPy refuses is a DefinitionError."""
    arrays = [each for each in operands if isinstance(each, np.ndarray)]
    tensors = [tl.Placeholder(array.shape, array.dtype) for array in arrays]

    def spliced(elements):
        remaining = iter(elements)
        return [next(remaining) if isinstance(each, np.ndarray) else each for each in operands]

    def define():
        shape = [len(array) for array in arrays]
        return tl.Compute(shape, lambda *ix: ours(*spliced(map(operator.getitem, tensors, ix))))

    try:
        with np.errstate(all="ignore"):
            expected = numpys(*spliced(np.meshgrid(*arrays, indexing="ij")))
    except (TypeError, OverflowError):
        with pytest.raises(tl.DefinitionError):
            define()
        return
    found = tl.evaluate(define(), dict(zip(tensors, arrays, strict=True)))
    if numpys in (np.minimum, np.maximum, np.clip):  # either zero will do
        found, expected = (np.where(side == 0, np.zeros_like(side), side) for side in (found, expected))
    assert_same_bits(found, expected, str([getattr(each, "dtype", each) for each in operands]))


@pytest.mark.parametrize("name", BINARY)
def test_pairs_of_types(name):
    for left, right in itertools.product(TYPES, TYPES):
        assert_as_numpy(*BINARY[name], edge_values(left), edge_values(right))


@pytest.mark.parametrize("name", BINARY)
def test_scalars_on_either_side(name):
    scalars = [True, 3, -2, 300, 2**63, 0.1, np.float32(0.1), np.int16(-3)]
    for dtype, scalar in itertools.product(
        ["bool", "uint8", "int32", "uint64", "float16", "float32"], scalars
    ):
        if dtype == "bool" and scalar is scalars[4]:
            continue  # NumPy overflows even in a comparison, where we have the exact answer
        assert_as_numpy(*BINARY[name], edge_values(dtype), scalar)
        assert_as_numpy(*BINARY[name], scalar, edge_values(dtype))


@pytest.mark.parametrize("dtype", TYPES)
def test_other_functions(dtype):
    values = edge_values(dtype)
    for function in (operator.neg, operator.invert, abs):
        assert_as_numpy(function, function, values)
    assert_as_numpy(tl.sqrt, np.sqrt, values)
    assert_as_numpy(lambda x: divmod(x, 3)[1], lambda x: divmod(x, 3)[1], values)
    assert_as_numpy(lambda x: divmod(7, x)[0], lambda x: divmod(7, x)[0], values)
    assert_as_numpy(tl.where, np.where, values, values, 1.5)
    assert_as_numpy(tl.where, np.where, values, edge_values("int16"), values)
    for bounds in [(1, 5), (-1000, 1000), (0.5, None), (5, 1)]:
        assert_as_numpy(tl.clip, np.clip, values, *bounds)
    view = operator.methodcaller("view", f"int{8 * values.itemsize}")
    assert_as_numpy(view, view, values)


@pytest.mark.parametrize("source", TYPES)
def test_casts(source):
    for target in TYPES:
        if not (source.startswith("float") and target in INTEGERS):
            convert = operator.methodcaller("astype", target)
            assert_as_numpy(convert, convert, edge_values(source))


@pytest.mark.parametrize("target", INTEGERS)
@pytest.mark.parametrize("source", ["float16", "float32", "float64"])
def test_float_to_integer_saturates(source, target):
    limits = np.iinfo(target)
    with np.errstate(over="ignore"):
        ends = np.array([limits.min, limits.max], np.float64).astype(source)
        x = np.concatenate([edge_values(source), ends, np.nextafter(ends, ends.dtype.type(0))])
    expected = [0 if math.isnan(n) else int(min(max(n, limits.min), limits.max)) for n in x.tolist()]
    X = tl.Constant(x)
    assert_same_bits(
        tl.evaluate(tl.Compute(x.shape, lambda i: X[i].astype(target))), np.array(expected, target)
    )


@pytest.mark.parametrize(
    ("fn", "dtype"),
    [
        (lambda i: i * 3 - 7, "int64"),
        (lambda i: (i - 4) // -2 + (i - 4) % 3, "int64"),
        (lambda i: ((i - 4) >> 1) + ((i - 4) & 3) + (i << 2) + (~i ^ 5) + abs(i - 4), "int64"),
        (lambda i: (i > 2) + (i > 4), "int64"),
        (lambda i: (i > 2) & (i < 5), "bool"),
        (lambda i: i / 3 + 0.1, "float64"),
        (lambda i: (i + 1e8) - 1e8, "float64"),
        (lambda i: np.float16(3) * (i / 7), "float16"),
        (lambda i: np.float32(1) + i, "float32"),
    ],
)
def test_weak_variables_are_as_pythons_numbers(fn, dtype):
    assert_same_bits(tl.evaluate(tl.Compute((9,), fn)), np.array([fn(i) for i in range(9)], dtype))


@pytest.mark.parametrize("dtype", ["bool", *INTEGERS])
def test_a_weak_variable_meets_integers_as_int64(dtype):
    x = edge_values(dtype)
    X = tl.Constant(x)
    assert_same_bits(tl.evaluate(tl.Compute(x.shape, lambda i: X[i] + i)), x + np.arange(len(x)))


def test_astype_fixes_a_weak_type():
    assert tl.Compute((2,), lambda i: (i / 3).astype("float64")).dtype == np.float64
    assert (tl.Var().astype("uint8") + 1).dtype == np.uint8


@pytest.mark.parametrize(
    "mix",
    [lambda i: i * 6364136223846793005, lambda i: (i * 1103515245 + 1) * 1103515245 * 99, lambda i: i << 61],
)
def test_a_hash_of_the_position_is_data_that_wraps(mix):
    hashes, expected = tl.Compute(("N",), lambda i: mix(i) % 1000), mix(np.arange(50)) % 1000
    assert_same_bits(tl.evaluate(hashes, sizes={"N": 50}), expected)
    assert_same_bits(tl.build(hashes)(sizes={"N": 50}), expected)


def test_a_wide_stride_is_still_an_index():
    assert (tl.Var() * 2**40 + tl.Var() * tl.Dim("N")).node.dtype == INDEX


@pytest.mark.parametrize(
    ("combine", "initial"),
    [
        (lambda count, x: count + (x > 0), 0),
        (lambda total, x: total * 31 + x, 0),
        (lambda total, x: total + x * 0.5, np.uint8(1)),
        (lambda total, x: total + x, np.int32(1)),
    ],
)
def test_reduce_promotes_as_a_loop_does(combine, initial):
    x, k, expected = np.full(300, 3, np.uint8), tl.ReduceAxis(300), initial
    with np.errstate(over="ignore"):
        for element in x:
            expected = combine(expected, element)
    assert_same_bits(
        tl.evaluate(tl.Compute((), lambda: tl.reduce(combine, tl.Constant(x)[k], k, initial))), expected
    )


def nearest(exact, dtype):
    """The float nearest to a fraction, ties to even, by integer arithmetic."""
    limits = np.finfo(dtype)
    exponent = abs(exact.numerator).bit_length() - exact.denominator.bit_length()
    exponent -= abs(exact) < Fraction(2) ** exponent
    spacing = Fraction(2) ** (max(exponent, limits.minexp) - limits.nmant)
    size = round(abs(exact) / spacing) * spacing
    return (math.inf if size > Fraction(float(limits.max)) else float(size)) * (-1 if exact < 0 else 1)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_fma_rounds_once(dtype):
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    half = limits.nmant // 2 + 2
    with np.errstate(all="ignore"):
        any_bits = rng.integers(0, 256, (3, 600 * limits.bits // 8), np.uint8).view(dtype)
        a, b = rng.normal(size=(2, 600)).astype(dtype)
        # Products of short numbers fall on ties, which the smallest addend decides.
        short = (rng.integers(1 << half - 1, 1 << half, (2, 600)) / 2**half).astype(dtype)
        nudges = (rng.choice([-1, 1], 600) * 2.0 ** -min(3 * limits.nmant, 24 - limits.minexp // 2)).astype(
            dtype
        )
        edges = np.reshape(np.meshgrid(*[edge_values(dtype)[::2]] * 3), (3, -1))
        triples = np.concatenate([any_bits, [a, b, -a * b], [*short, nudges], edges], axis=1)

    def expected(x, y, z):
        if not (x and y and math.isfinite(x) and math.isfinite(y)):
            return x * y + z
        return nearest(Fraction(x) * Fraction(y) + Fraction(z), dtype) if math.isfinite(z) else z

    T = tl.Constant(triples)
    found = tl.evaluate(tl.Compute(triples.shape[1], lambda i: tl.fma(T[0, i], T[1, i], T[2, i])))
    assert_same_bits(found, np.array([expected(*triple) for triple in triples.T.tolist()], dtype))
    assert_same_bits(tl.evaluate(tl.Compute((), lambda: tl.fma(T[0, 600], T[1, 600], T[2, 600]))), found[600])
