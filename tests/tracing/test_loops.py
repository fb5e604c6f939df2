"""Loops under `tl.jit` give NumPy's results and effects, whichever way the compiler runs them."""

import numpy as np
import pytest

import tensorlang as tl
from benchmarks.textbook import PROGRAMS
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
    assert not agree(program.function, program.arguments(program.small), compiles=True)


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
