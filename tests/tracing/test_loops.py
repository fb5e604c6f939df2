"""Loops under `tl.jit` give NumPy's results and effects, whichever way the compiler runs them."""

import numpy as np
import pytest

import tensorlang as tl
from benchmarks.textbook import PROGRAMS
from tensorlang.graph.control import all_nodes
from tests.tracing.differential import agree

RNG = np.random.default_rng(0)
# One for each way in which a loop is raised, threaded or kept. The benchmark checks them all.
SAMPLE = (
    *("heat", "wave", "cholesky", "knapsack", "jacobi", "thomas", "edit_distance", "sparse_product"),
    *("breadth_first", "insertion_sort", "collatz", "k_means", "time_warping"),
)


@pytest.mark.parametrize("name", SAMPLE)
def test_a_textbook_program(name):
    program = PROGRAMS[name]
    arguments = program.arguments(program.small)
    assert not agree(program.function, arguments, compiles=True)
    assert sum(1 for _ in all_nodes(tl.jit(program.function).graph(*arguments))) < 400  # it is not unrolled


def test_counted_while_loops():
    def counted(a, start):
        i, total = 0, 0.0
        while i < len(a):
            j = i
            while j >= 2 and a[j] > 0.2:
                total += a[j - 2]
                j -= 3
            k = i
            while k == 5:  # no bound, though it compares a counter
                k += 1
            m = 40
            while m < i:
                m += 2
            total += j + k + m
            i += 1
        while start < 3:
            start += 1
        return total, i, start

    a = RNG.random(50)
    agree(counted, [a, np.int64(-4)], [a, np.int64(7)], compiles=True)


def test_a_counter_that_passes_the_end_raises():
    def overrun(a):
        i = 0
        while i <= len(a):
            a[i] += 1
            i += 1

    with pytest.raises(tl.BoundsError, match=r"a\[i\] \+= 1"):
        tl.jit(overrun)(np.zeros(100))


def test_slices_of_data_length_broadcast():
    def added(a, ends):
        for k in range(len(ends)):
            a[: ends[k, 0]] += a[::-1][: ends[k, 1]]

    ends = np.array([[60, 60], [50, 1], [0, 1], [-3, 61], [1, 1]])
    agree(added, [RNG.random(64), ends], compiles=True)
    with pytest.raises(tl.ArgumentError, match="do not match"):
        tl.jit(added)(RNG.random(64), ends[:, ::-1].copy())


def test_an_element_that_the_next_step_reads():
    def chain(a, b):
        for j in range(len(a)):  # the first step reads the last element
            a[j] = min(a[j - 1] + 1, b[j], a[j])
        for j in range(len(a)):
            b[j] = b[j] // 2 + (b[j - 1] if j > 0 else 0)

    agree(chain, [RNG.integers(0, 99, 40), RNG.integers(0, 99, 40)], compiles=True)


def test_a_check_in_an_arm_counts_only_where_it_is_taken():
    def tripled(a):
        total = 0
        for x in a:
            n = int(x)
            total ^= 3 * n if n % 2 else n // 2
        return total

    agree(tripled, [np.array([2**62, 5, 7, 8, 9])], compiles=True)
    with pytest.raises(tl.ArgumentError, match="does not fit 64 bits"):
        tl.jit(tripled)(np.array([2**62 + 1, 5, 7, 8, 9]))


def test_small_sorts_and_searches_in_a_loop_compile():
    def ranked(table, rows):
        out = np.zeros((len(rows), 4))
        for i, row in enumerate(rows):
            places = np.searchsorted(table, row[0]), np.searchsorted(table, float(row[0]), side="right")
            out[i] = *places, np.median(row), np.sort(row)[2]
        return out

    table, rows = np.float32([0, 1, 1, 3, np.nan]), RNG.choice([-1, 0, 1, 2, 3, np.inf, np.nan], (30, 4))
    np.testing.assert_array_equal(tl.jit(ranked, strict=True)(table, rows), ranked(table, rows))


def test_small_systems_in_a_loop_compile():
    def solved(systems, b):
        total = np.zeros(3)
        for a in systems:
            total += np.linalg.solve(a, b) * np.linalg.det(a) + np.linalg.inv(a)[0]
        return total

    jitted, systems, b = tl.jit(solved, strict=True), RNG.normal(size=(9, 3, 3)), RNG.random(3)
    systems[0, 0, 0] = 0
    np.testing.assert_allclose(jitted(systems, b), solved(systems, b), 1e-10)
    systems[5, 1] = 0
    with pytest.raises(np.linalg.LinAlgError):
        jitted(systems, b)


def test_a_raise_that_an_except_would_catch_is_refused():
    def positive(x):
        if x < 0:
            raise ValueError
        return x

    def guarded(x):
        try:
            return positive(x)
        except ValueError:
            return 0.0

    with pytest.raises(tl.DefinitionError, match="in this `try`"):
        tl.jit(guarded)(1.0)


def test_a_loop_with_steps_in_numpy_writes_in_place():
    def ranked(rows, out):
        before = out.copy()
        for i in range(len(rows)):
            old = out[i - 1].copy()
            out[i] = np.argsort(rows[i] + out[i - 1])
            for _ in range(i % 3):
                if out[i, 0] > 1:
                    out[i] += np.argsort(old - out[i] / 7)
            before[i] += old
        return before

    arguments = [RNG.random((12, 5)), RNG.random((12, 5))]
    agree(ranked, arguments, compiles=True)
    assert tl.jit(ranked).build(*arguments).source.count("out=") >= 2


@pytest.mark.parametrize("writes_first", [False, True])
def test_one_arm_writes_into_an_array_that_the_other_replaces(writes_first):
    def function(a, p):
        u, w = a.copy(), np.zeros(len(a))
        if writes_first:
            if p > 0:
                w[1] += 2
            else:
                w = u + 1
        elif p <= 0:
            u, w = w, u
        else:
            w[1:][0] += 2
        return u + 0, w + 0

    jitted = tl.jit(function)
    for p in np.array([0, 1]):
        np.testing.assert_array_equal(jitted(np.arange(4.0), p), function(np.arange(4.0), p))
