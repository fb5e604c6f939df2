"""Reductions, recurrences and scatters under the schedules that make them fast, against NumPy."""

import numpy as np
import pytest

import tensorlang as tl
from tensorlang.lowering.pipeline import PASS_NAMES
from tests.samples import M, N, check, data, vectorized


@pytest.mark.parametrize("name", ["sum", "prod", "max", "min", "argmax", "argmin", "any", "all"])
def test_reductions_in_threads_and_lanes(name):
    A, k = tl.Placeholder((M, N), "int16"), tl.ReduceAxis(N)
    B = tl.Compute((M,), lambda i: getattr(tl, name)(A[i, k], axis=k))
    s = tl.Schedule(B)
    ko, ki = s[B].split(k, 12)
    partial = s[s.rfactor(B, ko)]
    partial.parallel(ko).vectorize(ki, 5)
    kernel = tl.build(s)
    for n in (1, 5, 13, 40):
        a = data(6, n, dtype="int16") - 2
        check(kernel, [a], getattr(np, name)(a, axis=1))


def test_welfords_variance():
    def merge(a, b):
        (m, mean_a, spread_a), (n, mean_b, spread_b) = a, b
        share, gap = n / tl.maximum(m + n, 1), mean_b - mean_a
        return m + n, mean_a + gap * share, spread_a + spread_b + gap * gap * m * share

    A, k = tl.Placeholder((N,), "float64"), tl.ReduceAxis(N)
    count, _, spread = tl.reduce(merge, (1.0, A[k], 0.0), k, (0.0, 0.0, 0.0), associative=True)
    variance = tl.Compute((), lambda: spread / count, dtype="float64")
    s = tl.Schedule(variance)
    s[variance].vectorize(k, 4)
    a = data(103, dtype="d") + 1e8
    assert tl.build(s)(a) == pytest.approx(a.var(), rel=1e-7)


def test_an_extent_that_depends_on_an_index():
    A = tl.Placeholder((N,))

    def prefix(i):
        k = tl.ReduceAxis(i + 1)
        return tl.sum(A[k], axis=k)

    check(tl.build(vectorized(tl.Compute((N,), prefix))), [data(19)], data(19).cumsum())


def test_a_summed_area_table():
    A = tl.Placeholder((M, N))
    S = tl.Recurrence((M, N), lambda S, y, x: A[y, x] + S[y - 1, x] + S[y, x - 1] - S[y - 1, x - 1])
    s = tl.Schedule(S)
    s[S].tile(*s[S].axes, 4, 4)
    check(tl.build(s), [data(9, 7)], data(9, 7).cumsum(0).cumsum(1))


def test_a_backward_scan_in_threads_and_lanes():
    A = tl.Placeholder((M, N))
    S = tl.Recurrence((M, N), lambda S, y, x: A[y, x] + S[y + 1, x])
    s = vectorized(S)
    y, x = s[S].axes
    s[S].reorder(x, y).parallel(x)
    check(tl.build(s), [data(9, 21)], data(9, 21)[::-1].cumsum(0)[::-1])


def test_an_iteration_stores_only_its_last_step():
    C, step = tl.Placeholder((N,)), tl.ReduceAxis(20)
    Z = tl.Compute((N,), lambda i: tl.reduce(lambda z, c: z * z + c, C[i], step, 0.0))
    c = np.linspace(-2, 0.25, 21, dtype="f")
    z = np.zeros_like(c)
    for _ in range(20):
        z = z * z + c
    check(tl.build(vectorized(Z)), [c], z)


def test_a_histogram_in_threads():
    A, y, x = tl.Placeholder((M, N), "uint8"), tl.ReduceAxis(M), tl.ReduceAxis(N)
    counts = tl.Scatter((256,), A[y, x], 1, axis=[y, x])
    s = tl.Schedule(counts)
    band, _ = s[counts].split(y, 4)
    s[s.rfactor(counts, band)].parallel(band)
    a = data(13, 9, dtype="uint8") * 28
    check(tl.build(s), [a], np.bincount(a.ravel(), minlength=256))


def test_the_loops_print_after_each_pass():
    A = tl.Placeholder((M, N), name="A")
    s = vectorized(tl.Compute((M, N), lambda y, x: A[y, x] + 1, name="B"))
    shown = {name: str(tl.lower(s, after=name)) for name in PASS_NAMES}
    assert "A[y, " in shown["unroll"] and "A[y, " not in shown["flatten"]
    assert "vectorize[8]" in shown["flatten"] and "ramp(" in shown["vectorize"]
    with pytest.raises(tl.ArgumentError, match=r"no pass named 'vector'.*vectorize"):
        tl.lower(s, after="vector")
    with pytest.raises(tl.ArgumentError, match="only for reading"):
        tl.build(tl.lower(s, after="unroll"))
