"""`tl.random` is the published generator, gives the same bits everywhere, and has the right distributions."""

import pickle

import numpy as np
import pytest
from scipy import stats

import tensorlang as tl
from tests.mathlib import kernels, truth
from tests.mathlib.kernels import TARGETS

# Of threefry2x32 with 20 rounds, from the tests of Random123: the counter, the key and the block.
KNOWN_ANSWERS = [
    [0x00000000, 0x00000000, 0x00000000, 0x00000000, 0x6B200159, 0x99BA4EFE],
    [0xFFFFFFFF, 0xFFFFFFFF, 0xFFFFFFFF, 0xFFFFFFFF, 0x1CB996FC, 0xBB002BE7],
    [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344, 0xC4923A9C, 0x483DF7A0],
]
FLOATS = ["bfloat16", "float16", "float32", "float64"]
DRAWS = [
    lambda seed, counter, draw=draw, dtype=dtype: draw(seed, counter, dtype=dtype)
    for draw in (tl.random.uniform, tl.random.normal)
    for dtype in FLOATS
]


def test_the_known_answers():
    counters, keys, blocks = np.array(KNOWN_ANSWERS, np.uint32).view(np.uint64).T
    formulas = [lambda key, counter: tl.random.bits(key, counter, dtype="uint64"), tl.random.bits]
    for run in kernels.compute, kernels.evaluate:
        whole, first_word = run(formulas, keys, counters)
        assert whole.tolist() == blocks.tolist()
        assert first_word.tolist() == [row[4] for row in KNOWN_ANSWERS]


def test_a_stored_seed_keeps_its_numbers():
    found = [each.item().hex() for each in kernels.compute(DRAWS, np.array([2024]), np.array([7]))]
    assert found == [
        "0x1.a800000000000p-1",
        "0x1.a940000000000p-1",
        "0x1.a97fce0000000p-1",
        "0x1.a97fcf3293500p-1",
        "0x1.ea00000000000p-2",
        "0x1.e980000000000p-2",
        "0x1.e9807e0000000p-2",
        "-0x1.083f255614571p-5",
    ]


@pytest.mark.parametrize(("target", "lanes"), [(TARGETS[0], 16), (TARGETS[0], 1), (TARGETS[-1], 4)])
def test_the_bits_depend_on_neither_the_cpu_nor_the_schedule(target, lanes):
    given = truth.random_bits(np.random.default_rng(0), (2, 20_001), "int64")
    results = kernels.compute(DRAWS, *given, target=target, lanes=lanes)
    for found, expected in zip(results, kernels.evaluate(DRAWS, *given), strict=True):
        truth.assert_same_bits(found, expected)


def test_every_route_gives_the_same_numbers():
    Seed = tl.Placeholder((), "int32", name="seed")
    Z = tl.Compute((3, 50), lambda i, j: tl.random.normal(Seed, i, j))
    rows, columns = np.ogrid[:3, :50]
    g = tl.Graph()
    g.output(tl.random.normal(g.input((), "int8"), g.arange(3)[:, None], columns))
    for found in (
        pickle.loads(pickle.dumps(tl.build(Z, fast_math=True)))(-5),
        tl.random.normal(2**64 - 5, rows, columns),
        tl.random.normal(tl.random.bits(-5, rows, dtype="uint64"), columns),
        tl.evaluate(tl.random.normal(-5, tl.Constant(rows), columns)),
        tl.build(pickle.loads(pickle.dumps(g)))(np.int8(-5)),
        tl.jit(lambda i, j: tl.random.normal(-5, i, j))(rows, columns),
    ):
        truth.assert_same_bits(found, tl.evaluate(Z, {Seed: -5}))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("draw", "law"), [(tl.random.uniform, stats.uniform), (tl.random.normal, stats.norm)]
)
def test_the_distributions(draw, law, dtype):
    x = tl.build(tl.Compute((2, 500, 1000), lambda seed, i, j: draw(seed, i, j, dtype=dtype)))().astype(float)
    assert stats.kstest(x.ravel(), law.cdf).pvalue > 0.001
    assert abs((x > law.isf(1e-4)).sum() - 100) < 40 and abs((x < law.ppf(1e-4)).sum() - 100) < 40
    square = x[0, :, :500]
    above = np.triu_indices(500, 1)
    for a, b in (
        (x[0], x[1]),
        (x[:, 1:], x[:, :-1]),
        (x[..., 1:], x[..., :-1]),
        (square[above], square.T[above]),
    ):
        assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 4 / a.size**0.5


@pytest.mark.parametrize("dtype", FLOATS[:2])
def test_a_narrow_uniform_never_rounds_up_to_one(dtype):
    x = tl.random.uniform(1, np.arange(100_000), dtype=dtype).astype(float)
    assert (x.min(), x.max()) == (0, 1 - 2.0 ** -{"bfloat16": 8, "float16": 11}[dtype])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tl.random.uniform(0.5, 1), "integers, found float64"),
        (lambda: tl.random.normal(1, np.ones(3)), "integers, found float64"),
        (lambda: tl.random.bits(2**64, 1), "64 bits"),
        (lambda: tl.random.uniform(1, dtype="int32"), "gives floats"),
        (lambda: tl.random.bits(1, dtype="float32"), "gives integers"),
        (lambda: tl.random.uniform(1, (3, 4)), "found tuple"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises(tl.DefinitionError, match=message):
        call()
