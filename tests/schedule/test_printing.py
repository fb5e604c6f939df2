"""A schedule prints as the Python that rebuilds it."""

import copy
import re

import pytest

import tensorlang as tl
from tests.samples import M, N, blur, check, data
from tests.schedule.test_primitives import ON_MATMUL, scheduled_matmul


def assert_it_rebuilds(s):
    outputs = re.match(r"s = tl\.Schedule\(\[?(.*?)\]?\)", str(s))[1].split(", ")
    names = {"tl": tl, **dict(zip(outputs, s.outputs, strict=True))}
    exec(str(s), names)
    assert str(names["s"]) == str(s)
    assert str(tl.lower(names["s"])) == str(tl.lower(s))


def test_it_reads_as_it_was_written():
    _, P, Q = blur()
    s = tl.Schedule(Q)
    y, x = s[Q].axes
    yo, yi = s[Q].split(y, factor=32)
    s[Q].parallel(yo).vectorize(x, 8)
    s[P].compute_at(s[Q], yi).store_at(Q, yo)
    assert str(s).splitlines() == [
        "s = tl.Schedule(Q)",
        "y, x = s[Q].axes",
        "yo, yi = s[Q].split(y, 32)",
        "s[Q].parallel(yo).vectorize(x, 8)",
        "P = s.tensor('P')",
        "s[P].compute_at(Q, yi).store_at(Q, yo)",
    ]


@pytest.mark.parametrize("steps", ON_MATMUL)
def test_every_primitive(steps):
    assert_it_rebuilds(scheduled_matmul(steps)[0])


@pytest.mark.parametrize(
    "name", ["T", "s", "tl", "for", "None", "__debug__", "", "a b", 'it\'s "x"\n\\', "größe", "ﬁ", "1", "\0"]
)
def test_any_name_for_everything_at_once(name):
    A, k = tl.Placeholder((M, N), name=name), tl.ReduceAxis(N, name=name)
    P = tl.Compute((M, N), lambda s, tl: A[s, tl] + 1, name=name)
    Q, R = (tl.Compute((M,), lambda s: tl.sum(P[s, k], axis=k), name=name) for _ in range(2))
    total = tl.Compute((M,), lambda *s: Q[s] + R[s], name=name)
    s = tl.Schedule(total)
    s[R].compute_with(Q)
    partial = s.rfactor(Q, s[Q].split(k, 4)[1])
    s[partial].vectorize(s[partial].axes[0])
    s[P].unroll(s[P].axes[1], 2)
    s.cache_read(A)
    assert_it_rebuilds(s)
    check(tl.build(s, name=name), [data(3, 9)], 2 * (data(3, 9) + 1).sum(1))


def test_a_copy_goes_its_own_way():
    _, P, Q = blur()
    s = tl.Schedule(Q)
    yo, _ = s[Q].split(s[Q].axes[0], 4)
    before = str(s)
    other = copy.copy(s)
    other[P].compute_at(Q, yo)
    assert str(s) == before
    assert str(other).endswith("s[P].compute_at(Q, yo)")
