"""A specialized stage has a version with constant sizes, and gives the same answers at every size."""

import pickle

import numpy as np
import pytest

import tensorlang as tl
from tensorlang.ir.stmt import Allocate, If
from tests.samples import K, M, N, accesses, check, data, final, innermost_loops, is_plain, nodes
from tests.schedule.test_printing import assert_it_rebuilds


def scaled_channels():
    A, w = tl.Placeholder((M, N), name="A"), tl.Placeholder((N,), name="w")
    P = tl.Compute((N,), lambda c: w[c] + 1, name="P")
    B = tl.Compute((M, N), lambda x, c: A[x, c] * P[c], name="B")
    s = tl.Schedule(B)
    outer, inner = s[B].split(s[B].fuse(*s[B].axes), 24)
    s[B].vectorize(inner)
    s[P].compute_at(B, outer)
    return s, B


def test_sizes_fold_in_the_stage_and_in_its_producers():
    s, B = scaled_channels()
    s[B].specialize(N == 3).specialize(N == 4)
    versions = [branch.then for branch in nodes(final(s), If) if branch.condition.variables == {N.node}]
    versions = [version for version in versions if nodes(version, Allocate)]
    assert len(versions) == 2
    for version in versions:
        assert N.node not in version.variables
        assert all(each.on_stack for each in nodes(version, Allocate))
    kernel = pickle.loads(pickle.dumps(tl.build(pickle.loads(pickle.dumps(s)))))
    for m, n in [(37, 3), (0, 3), (9, 4), (37, 5), (4, 0), (1, 1)]:
        check(kernel, [data(m, n), data(n)], data(m, n) * (data(n) + 1))


def test_a_known_number_of_taps_is_written_out():
    A, w = tl.Placeholder((N,)), tl.Placeholder((K,))
    k = tl.ReduceAxis(K)
    B = tl.Compute((N - K + 1,), lambda i: tl.sum(A[i + k] * w[k], axis=k))
    s = tl.Schedule(B)
    s[B].vectorize(s[B].axes[0], 8).unroll(k, 4).specialize(K == 3)
    steady = innermost_loops(final(s))[0]
    assert all(map(is_plain, accesses(steady)))
    assert sum(access.buffer is A.buffer for access in accesses(steady)) == 3
    kernel = tl.build(s)
    for taps in (1, 3, 9):
        check(kernel, [data(30), data(taps)], np.correlate(data(30), data(taps)))


@pytest.mark.parametrize(
    "condition",
    [
        N == 3,
        (N == 3) & (M >= 8),
        ~(N % 2 == 1) | (tl.minimum(M, N) > -N + 4),
        tl.where(N > 2, M, 1) == N,
        True,
    ],
)
def test_it_prints_as_python(condition):
    s, B = scaled_channels()
    s[B].specialize(condition)
    assert_it_rebuilds(s)
    check(tl.build(s), [data(9, 3), data(3)], data(9, 3) * (data(3) + 1))


@pytest.mark.parametrize(
    ("condition", "cause"),
    [
        (lambda s, B: 3, "found int"),
        (lambda s, B: N + 1, "no comparison"),
        (lambda s, B: s.tensor("w")[0] > 0, "no comparison"),
        (lambda s, B: K == 3, "K is no Dim of this schedule"),
        (lambda s, B: s[B].axes[0] > 3, "x is no Dim of this schedule"),
        (lambda s, B: N * (1 << 60) > 3, "64 bits"),
    ],
)
def test_refusals(condition, cause):
    s, B = scaled_channels()
    before = str(s)
    with pytest.raises(tl.ScheduleError, match=cause):
        s[B].specialize(condition(s, B))
    assert str(s) == before
