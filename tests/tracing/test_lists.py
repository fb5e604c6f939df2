"""Lists, strings and arrays whose length or index is data act as Python's do, or are refused."""

import heapq

import numpy as np
import pytest

import tensorlang as tl
from tests.tracing.differential import agree

RNG = np.random.default_rng(0)


def test_a_list_grows_past_its_first_room():
    def close(x):
        pairs = []
        for i in range(len(x)):
            for j in range(i):
                if abs(x[i] - x[j]) < 0.5:
                    pairs.append((i, j))
        x[0] = len(pairs)
        return pairs[::-1], isinstance(pairs, list)

    agree(close, [RNG.random(250)], [np.arange(250.0)], compiles=True)


def test_a_table_takes_the_type_of_its_widest_item():
    def warped(a, b):
        cost = [[0] * (len(b) + 1) for _ in range(len(a) + 1)]
        for i in range(len(a)):
            for j in range(len(b)):
                cost[i + 1][j + 1] = float(abs(a[i] - b[j])) + max(cost[i][j + 1], cost[i + 1][j])
        return cost[-1][-1]

    agree(warped, [RNG.random(20), RNG.random(18)], compiles=True)


def test_a_heap_keeps_the_order_that_heapq_does():
    def largest(x):
        heap = []
        for i in range(len(x)):
            heapq.heappush(heap, (int(x[i]), i))
            if len(heap) > 9:
                heapq.heappop(heap)
        return heap

    agree(largest, [RNG.integers(0, 9, 60)], compiles=True)


def test_an_empty_list_has_nothing_to_pop():
    def balanced(x):
        stack = []
        for value in x:
            if value > 0:
                stack.append(value)
            else:
                stack.pop()
        return len(stack)

    jitted = tl.jit(balanced)
    assert jitted(np.repeat([1, -1], [20, 15])) == 5
    with pytest.raises(tl.BoundsError, match=r"stack\.pop"):
        jitted(np.repeat([1, -1], [15, 20]))


def test_an_array_changes_its_length():
    def rolled_back(v):
        rows = [v[:2].copy()]
        while len(v) > 2 and v[0] < 1e9:
            v = v[1:] + v[:-1]
            rows.append(v[:1] * [1, 2])
        return v.copy(), np.stack(rows)

    agree(rolled_back, [RNG.random(60)], compiles=True)


def test_strings_and_flat_arrays_take_indices_that_are_data():
    def counted(s, t, a):
        for i, c in enumerate(s):
            a.flat[i] += (c == t[i % len(t)]) + 2 * (c in "GC") + ord(c)
        return sum(i * j * x for (i, j), x in np.ndenumerate(a))

    agree(counted, ["GATTACA" * 4, "TACG", RNG.random((6, 5))], compiles=True)


def written_after_it_is_listed(u):
    frames = []
    while u[0] < 5:
        u += 1
        frames.append(u)
    return np.array(frames)


def written_in_the_next_step(u):
    frames = []
    while u[0] < 5:
        u[1] = 0
        u = u + 1
        frames.append(u)
    return np.array(frames)


def held_by_another_name(u):
    found = []
    same = found
    while u[0] < 5:
        u[0] += 1
        found.append(u[0])
    return len(same)


def written_through_a_shorter_view(u):
    v = u
    while v[0] < 5:
        v = v[1:]
        v[0] += 6
    return v


def recursive(u):
    return 0 if u[0] > 5 else 1 + recursive(u + 1)


@pytest.mark.parametrize(
    "function",
    [
        *(written_after_it_is_listed, written_in_the_next_step, held_by_another_name),
        *(written_through_a_shorter_view, recursive),
    ],
)
def test_what_a_copy_would_get_wrong_is_refused(function):
    with pytest.raises(tl.DefinitionError, match=r"At test_lists\.py, line"):
        tl.jit(function)(np.zeros(8))
