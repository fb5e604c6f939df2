"""An index that comes from a clamped float has bounds, and is checked only where it can leave them."""

import random

import numpy as np
import pytest

import tensorlang as tl
from tensorlang.arith.facts import Facts
from tensorlang.ir.stmt import Assert, If
from tensorlang.lowering.statements import statements_in
from tests.samples import M, N, data, vectorized

HOSTILE = [np.nan, np.inf, -np.inf, -0.0, -0.7, 0.5, 3.5, 8.99, 9, 9.5, 10, 255.5, -300, 3e4]
CLAMPS = {
    "cast": lambda f, n: tl.clip(f, 0, n - 1).astype("int32"),
    "floor": lambda f, n: tl.floor(tl.clip(f, 0, n - 1)).astype("int32"),
    "floor first": lambda f, n: tl.clip(tl.floor(f), 0, n - 1.0).astype("int64"),
    "unsigned": lambda f, n: tl.ceil(tl.clip(f, 0, n - 1)).astype("uint32"),
    "neighbour": lambda f, n: tl.floor(tl.clip(f * 2, 0, n - 2)).astype("int32") + 1,
}


def lookup(clamp, size, dtype="float32"):
    A, F = tl.Placeholder((size,), name="A"), tl.Placeholder((M,), dtype, name="F")
    return A, F, tl.Compute((M,), lambda i: A[clamp(F[i], size)], name="B")


def checks_and_tests(B):
    statements = list(statements_in(tl.lower(tl.Schedule(B), after="checks").body))
    return [s for s in statements if isinstance(s, Assert)], [s for s in statements if isinstance(s, If)]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("size", [10, N], ids=str)
@pytest.mark.parametrize("name", CLAMPS)
def test_no_element_is_checked_at_usual_sizes(name, size, dtype):
    A, F, B = lookup(CLAMPS[name], size, dtype)
    checks, tests = checks_and_tests(B)
    skipped = {test.then for test in tests if test.condition.variables == {N.node}}
    assert not checks if size is not N else all(c in skipped or not c.ok.reads_memory for c in checks)
    a, f = data(10), np.array(HOSTILE * 2, dtype)
    np.testing.assert_array_equal(tl.build(vectorized(B))(a, f), tl.evaluate(B, {A: a, F: f}))


def test_an_end_that_rounds_up_is_still_checked():
    kernel = tl.build(vectorized(lookup(CLAMPS["cast"], N)[2]))
    large = np.zeros(2**24 + 4, "float32")  # its last index is no float32
    assert kernel(large, np.float32([5])) == 0
    for a, f in ((large, np.inf), (data(0), np.nan), (data(0), 1)):
        with pytest.raises(tl.BoundsError):
            kernel(a, np.float32([f]))
    assert checks_and_tests(lookup(CLAMPS["cast"], len(large))[2])[0]
    assert checks_and_tests(lookup(CLAMPS["cast"], 2052, "float16")[2])[0]


@pytest.mark.parametrize("size", [10, N], ids=str)
def test_nan_gives_zero_whatever_the_clamp(size):
    kernel = tl.build(lookup(lambda f, n: tl.clip(f, 1, n - 1).astype("int32") - 1, size)[2])
    with pytest.raises(tl.BoundsError, match="index -1"):
        kernel(data(10), np.float32([2, np.nan]))


def test_random_conversions_lie_within_their_ranges():
    rng, bounded = random.Random(0), 0
    F = tl.Placeholder((len(HOSTILE),))

    def end():
        return rng.choice([*HOSTILE, 2049, 2**24 + 3, 1e30, N - 1, N + 0.0, 4099 - N])

    steps = [
        lambda f: tl.minimum(f, end()),
        lambda f: tl.maximum(end(), f),
        lambda f: tl.clip(f, end(), end()),
        lambda f: tl.where(f > 3, end(), f),
        lambda f: rng.choice([tl.floor, tl.ceil, tl.trunc, tl.rint])(f),
        lambda f: f.astype(rng.choice(["float16", "bfloat16", "float32", "float64"])),
    ]

    def element(i):
        value = F[i]
        for _ in range(rng.randint(1, 5)):
            value = rng.choice(steps)(value)
        return value.astype(rng.choice(["int8", "uint8", "int32", "uint32", "int64", "uint64"]))

    for _ in range(600):
        B, size = tl.Compute(F.shape, element), rng.choice([0, 1, 10, 2052, 2**24 + 4])
        node = B.buffer.source.value
        low, high = Facts().assuming((size == N).node).data(node)
        sizes = {"N": size} if N.node in node.variables else {}
        values = tl.evaluate(B, {F: np.float32(HOSTILE)}, sizes=sizes).tolist()
        assert low <= min(values) and max(values) <= high, node
        bounded += high < node.dtype.highest
    assert bounded > 150


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32", "uint32", "int64"])
def test_clamps_on_either_side_of_a_conversion_keep_their_meaning(dtype):
    F, rng = tl.Placeholder((len(HOSTILE),), name="F"), random.Random(dtype)

    def clamped(value, ends):
        for _ in range(rng.randint(0, 3)):
            value = rng.choice([tl.minimum, tl.maximum])(value, rng.choice(ends))
        return value

    def element(i):
        before, after = [-200.5, -0.5, 0, 3.7, 300, 1e9, np.inf], [0, 2, 9, 100, *[-5] * (dtype[0] == "i")]
        return tuple(clamped(clamped(F[i], before).astype(dtype), after) for _ in range(30))

    outputs, f = tl.Compute(F.shape, element), np.float32(HOSTILE)
    np.testing.assert_array_equal(tl.build(outputs)(f), tl.evaluate(outputs, {F: f}))


@pytest.mark.parametrize("lanes", [1, 16])
def test_a_second_clamp_to_one_bound_removes_the_nan_that_the_first_kept(lanes):
    X = tl.Placeholder((16,))

    def clamped(i):
        above, below = tl.maximum(X[i], 0), tl.where(X[i] > 2, 2, X[i])
        return above.astype("uint32"), tl.where(above > 0, above, 0), tl.where(below < 2, below, 2)

    outputs, x = tl.Compute(X.shape, clamped), np.resize(np.float32(HOSTILE), 16)
    s = tl.Schedule(list(outputs))
    s[outputs[0]].vectorize(s[outputs[0]].axes[0], lanes)
    for found, output in zip(tl.build(s)(x), outputs, strict=True):
        np.testing.assert_array_equal(found, tl.evaluate(output, {X: x}))


@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint16", "int16"])
@pytest.mark.parametrize("bounds", [(-np.inf, np.inf), (-3, 100), (0.5, 6.5)])
def test_rounding_to_a_narrow_integer_ties_to_even_and_saturates(dtype, bounds):
    x = np.float32([np.nan, np.inf, -np.inf, 1e9, -1e9, 65535.5, -32768.5, *np.arange(-260, 260, 0.25)])
    X = tl.Placeholder(x.shape)
    Y = tl.Compute(x.shape, lambda i: tl.clip(tl.rint(X[i]), *bounds).astype(dtype))
    limits = np.iinfo(dtype)
    expected = np.clip(np.nan_to_num(np.clip(np.rint(x), *bounds)), limits.min, limits.max).astype(dtype)
    np.testing.assert_array_equal(tl.build(Y)(x), expected)
