"""Deep expressions and long pipelines build with no recursion, and with work that is linear in their size."""

import cProfile
import functools
import inspect
import itertools
import pstats
import sys

import numpy as np
import pytest

import tensorlang as tl
from benchmarks.scale import PROGRAMS
from tests.samples import N, data


@pytest.fixture
def shallow_stack():
    """Then a small program shows any recursion on its depth."""
    tl.simplify(tl.Var() * tl.Var() * 0.5 + 1.0)  # importing sympy goes deep
    usual = sys.getrecursionlimit()
    sys.setrecursionlimit(len(inspect.stack(0)) + 220)  # the prover's search has a fixed depth
    yield
    sys.setrecursionlimit(usual)


def calls_to_build(name, size):
    schedule, expected = PROGRAMS[name].make(size)
    with cProfile.Profile() as profile:
        function = tl.lower(schedule)
        text = f"{schedule}{function}{tl.simplify(function)}"
        kernel = tl.build(function)
    a = data(2 * size + 70)
    np.testing.assert_array_equal(kernel(a), expected(a))
    return pstats.Stats(profile).total_calls, len(text)


@pytest.mark.parametrize("name", PROGRAMS)
def test_work_and_text_grow_linearly(name, shallow_stack):
    small = PROGRAMS[name].size // 50
    (calls, text), (more_calls, more_text) = (calls_to_build(name, size) for size in (small, 3 * small))
    assert more_calls < 4 * calls and more_text < 4 * text


@pytest.mark.parametrize("name", ["arithmetic", "shared subexpression", "inlined stages"])
def test_full_size(name):
    schedule, expected = PROGRAMS[name].make(PROGRAMS[name].size)
    np.testing.assert_array_equal(tl.build(schedule)(data(70)), expected(data(70)))


def test_inlining_that_would_double_at_each_stage_stops_at_the_limit(monkeypatch):
    monkeypatch.setattr("tensorlang.lowering.inline.MOST_NODES", 2000)

    def stage(T, _):
        return tl.Compute((N,), lambda i: T[2 * i % N] + T[(2 * i + 1) % N], name="T")

    s = tl.Schedule(functools.reduce(stage, range(60), tl.Placeholder((N,))))
    for producer in s.all_stages()[:-1]:
        producer.inline()
    with pytest.raises(tl.ScheduleError, match=r"T has more than 2,000 operations.*compute_root"):
        tl.lower(s)


def test_stages_placed_inside_each_other_stop_at_the_limit_on_depth():
    tensors = [tl.Placeholder((N,))]
    for _ in range(300):
        tensors.append(tl.Compute((N,), lambda i: tensors[-1][i] + 1))
    s = tl.Schedule(tensors[-1])
    for producer, reader in itertools.pairwise(tensors[1:]):
        s[producer].compute_at(reader, s[reader].axes[0])
    with pytest.raises(tl.ScheduleError, match="would be 101 loops deep; the limit is 100"):
        tl.lower(s)
