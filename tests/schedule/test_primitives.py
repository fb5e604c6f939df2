"""Each primitive gives the loops that it promises, and NumPy's answer."""

import numpy as np
import pytest

import tensorlang as tl
from tests.samples import M, N, as_scheduled, blur, check, data, loops, matmul, numpy_blur, scratch


def split(s, A, B, C, i, j, k):
    s[C].split(j, 5)
    return "serial i, serial jo, serial ji, serial k"


def split_by_more_than_the_extent(s, A, B, C, i, j, k):
    s[C].split(k, 1 << 40)
    return "serial i, serial j, serial ko, serial ki"


def tile(s, A, B, C, i, j, k):
    s[C].tile(i, j, 2, 3)
    return "serial io, serial jo, serial ii, serial ji, serial k"


def fuse_and_split(s, A, B, C, i, j, k):
    outer, _ = s[C].split(s[C].fuse(i, j), 7)
    s[C].parallel(outer)
    return "parallel i_j_outer, serial i_j_inner, serial k"


def reorder_among_their_own_places(s, A, B, C, i, j, k):
    _, ji = s[C].split(j, 4)
    s[C].reorder(ji, i)
    return "serial ji, serial jo, serial i, serial k"


def reorder_a_reduction_outward(s, A, B, C, i, j, k):
    s[C].reorder(k, j)
    return "serial i, serial j, serial k, serial j"


def vectorize_five_lanes_and_name_the_outer_loop(s, A, B, C, i, j, k):
    s[C].vectorize(j, 5).parallel(j)
    return "serial i, parallel jo, vectorize[5] ji, serial k, vectorize[5] ji, vectorize[5] ji"


def vectorize_a_reduction(s, A, B, C, i, j, k):
    s[C].vectorize(k, 4)
    return "serial i, serial j, vectorize[4] ki, serial ko, vectorize[4] ki"


def unroll(s, A, B, C, i, j, k):
    s[C].unroll(k, 3)
    return "serial i, serial j, serial ko, unroll ki"


def cache_read_at_a_reduction_loop(s, A, B, C, i, j, k):
    ko, _ = s[C].split(k, 4)
    s[s.cache_read(A, [C])].compute_at(C, ko)
    assert scratch(s) == {"A_cache": "1, 4"}
    return "serial i, serial j, serial ko, serial v, serial ki"


def layout(s, A, B, C, i, j, k):
    packed = s[s.cache_read(B, C)]
    u, v = packed.axes
    packed.layout(v // 4, u, v % 4)
    assert scratch(s) == {"B_cache": "((N + 3) // 4), K, 4"}
    return "serial u, serial v, serial i, serial j, serial k"


def cache_write(s, A, B, C, i, j, k):
    local = s.cache_write(C)
    jo, _ = s[C].split(j, 4)
    s[local].compute_at(C, jo)
    assert scratch(s) == {"C_cache": "1, 4"}
    return "serial i, serial jo, serial j, serial k, serial ji"


def cache_write_takes_the_reduction_loops_and_their_producers(s, A, B, C, i, j, k):
    ko, ki = s[C].split(k, 4)
    s[C].unroll(ki).prefetch(B, ko, 0)
    s[s.cache_read(A)].compute_at(C, ko)
    s[s.cache_write(C)].compute_at(C, j)
    assert scratch(s) == {"C_cache": "1, 1", "A_cache": "1, 4"}
    assert "prefetch B[" in str(tl.lower(s))
    return "serial i, serial j, serial ko, serial v, unroll ki"


def cache_write_of_a_tile_inside_the_reduction(s, A, B, C, i, j, k):
    jo, ji = s[C].split(j, 4)
    s[C].reorder(k, ji).vectorize(ji)
    s[s.cache_write(C)].compute_at(C, jo)
    assert scratch(s) == {"C_cache": "1, 4", "C_cache_acc": "4"}
    return "serial i, serial jo, vectorize[4] ji, serial k, vectorize[4] ji, vectorize[4] ji, vectorize[4] ji"


def compute_at_a_vectorized_loop(s, A, B, C, i, j, k):
    _, ji = s[C].split(j, 4)
    s[C].vectorize(ji)
    s[s.cache_read(B)].compute_at(C, ji)
    assert scratch(s) == {"B_cache": "K, 4", "C_acc": "4"}
    return (
        "serial i, serial jo, serial u, serial v, vectorize[4] ji, serial k, vectorize[4] ji, vectorize[4] ji"
    )


def rfactor_takes_the_producers_of_the_reduction(s, A, B, C, i, j, k):
    ko, ki = s[C].split(k, 4)
    s[s.cache_read(A)].compute_at(C, ko)
    s.rfactor(C, ki)
    assert scratch(s) == {"C_partial": "4, M, N", "A_cache": "1, 1"}
    return "serial ki, serial i, serial j, serial ko, serial i, serial j, serial ki"


def rfactor(s, A, B, C, i, j, k):
    ko, _ = s[C].split(k, 4)
    partial = s.rfactor(C, ko)
    s[partial].parallel(s[partial].axes[0])
    assert scratch(s) == {"C_partial": "((K + 3) // 4), M, N"}
    return "parallel ko, serial i, serial j, serial ki, serial i, serial j, serial ko"


def prefetch(s, A, B, C, i, j, k):
    s[C].prefetch(B, k, 8)
    assert "prefetch B[(k + 8), j]" in as_scheduled(s)
    return "serial i, serial j, serial k"


def stream(s, A, B, C, i, j, k):
    s[C].vectorize(j, 8).stream()
    assert "stream C[" in str(tl.lower(s))
    return "serial i, serial jo, vectorize[8] ji, serial k, vectorize[8] ji, vectorize[8] ji"


ON_MATMUL = [
    *(split, split_by_more_than_the_extent, tile, fuse_and_split, reorder_among_their_own_places),
    *(reorder_a_reduction_outward, vectorize_five_lanes_and_name_the_outer_loop, vectorize_a_reduction),
    *(unroll, cache_read_at_a_reduction_loop, layout, cache_write, rfactor, prefetch, stream),
    *(cache_write_takes_the_reduction_loops_and_their_producers, cache_write_of_a_tile_inside_the_reduction),
    *(compute_at_a_vectorized_loop, rfactor_takes_the_producers_of_the_reduction),
]


def scheduled_matmul(steps):
    A, B, C = matmul()
    s = tl.Schedule(C)
    return s, steps(s, A, B, C, *s[C].axes, *s[C].reduce_axes)


@pytest.mark.parametrize("steps", ON_MATMUL)
def test_on_a_matmul(steps):
    s, expected = scheduled_matmul(steps)
    assert ", ".join(loops(s)).replace(" for (", " ") == expected
    kernel = tl.build(s)
    for m, k, n in [(5, 9, 17), (1, 1, 1), (4, 0, 4), (0, 3, 2), (2, 8, 16)]:
        check(kernel, [data(m, k), data(k, n)], data(m, k) @ data(k, n))


@pytest.mark.parametrize(
    ("place", "shape"),
    [
        (lambda P, Q, yo, xo, yi: P.inline(), None),
        (lambda P, Q, yo, xo, yi: P.inline().compute_root(), "M, (N - 2)"),
        (lambda P, Q, yo, xo, yi: P.compute_at(Q, yo), "6, (N - 2)"),
        (lambda P, Q, yo, xo, yi: P.compute_at(Q, xo), "6, 8"),
        (lambda P, Q, yo, xo, yi: P.compute_at(Q, yi), "3, 8"),
        (lambda P, Q, yo, xo, yi: P.compute_at(Q, yi).store_at(Q, xo), "3, 8"),
        (lambda P, Q, yo, xo, yi: P.compute_at(Q, yo).store_root(), "6, (N - 2)"),
    ],
)
def test_a_producer_stores_only_its_region(place, shape):
    _, P, Q = blur()
    s = tl.Schedule(Q)
    place(s[P], Q, *s[Q].tile(*s[Q].axes, 4, 8)[:3])
    assert scratch(s).get("P") == shape
    kernel = tl.build(s)
    for size in [(13, 21), (3, 3), (2, 9), (10, 10)]:
        check(kernel, [data(*size)], numpy_blur(data(*size)))


def test_cache_read_reaches_through_an_inlined_stage():
    A, P, Q = blur()
    s = tl.Schedule(Q)
    s[P].inline()
    s[s.cache_read(A, [Q])].compute_at(Q, s[Q].axes[0])
    assert scratch(s) == {"A_cache": "3, N"}
    check(tl.build(s), [data(5, 7)], numpy_blur(data(5, 7)))


def test_siblings_share_their_loops():
    A, k = tl.Placeholder((M, N)), tl.ReduceAxis(N, name="k")
    total = tl.Compute((M,), lambda i: tl.sum(A[i, k], axis=k))
    peak = tl.Compute((M,), lambda row: tl.max(A[row, k], axis=k))
    s = tl.Schedule([total, peak])
    s[peak].compute_with(total).parallel(s[total].axes[0])
    assert loops(s) == ["parallel for (i", "serial for (k"]
    np.testing.assert_array_equal(tl.build(s)(data(5, 7)), [data(5, 7).sum(1), data(5, 7).max(1)])


def test_each_of_several_reductions_is_a_stage():
    A, k = tl.Placeholder((M, N)), tl.ReduceAxis(N, name="k")
    B = tl.Compute((M, N), lambda i, j: A[i, j] * tl.sum(A[i, k], axis=k) - tl.min(A[i, k], axis=k), name="B")
    s = tl.Schedule(B)
    assert [tensor.name for tensor in s[B].reductions] == ["B_sum", "B_min"]
    other = tl.Schedule(B)
    assert other[other.cache_write(B)].reductions == other[B].reductions
    for reduction in s[B].reductions:
        s[reduction].compute_at(B, s[B].axes[0]).vectorize(k, 4)
    a = data(3, 11)
    check(tl.build(s), [a], a * a.sum(1, keepdims=True) - a.min(1, keepdims=True))


def test_a_schedule_lists_the_tensors_that_have_stages():
    A, P, Q = blur()
    s = tl.Schedule(Q)
    cache = s.cache_read(A)
    assert list(s) == [cache, P, Q]
    assert P in s and A not in s
    with pytest.raises(tl.DefinitionError, match="A_cache belongs to a schedule"):
        tl.evaluate(cache)


def test_a_stage_may_share_the_loops_of_one_that_it_reads_at_its_own_index():
    X = tl.Placeholder(20, "float16", name="X")
    speed = tl.Compute(20, lambda i: X[i] / 3, name="speed")
    height = tl.Compute(20, lambda j: X[j] + speed[j], name="height")
    s = tl.Schedule([height, speed])
    s[height].compute_with(speed)
    assert str(tl.lower(s)).count(" for (") == 1 and "compute_with" in str(tl.autoschedule([height, speed]))
    x = np.arange(20, dtype=np.float16)
    np.testing.assert_array_equal(tl.build(s)(x), [x + x / 3, x / 3])

    halved = tl.Compute(20, lambda i: speed[i] / 2)
    for reader in (tl.Compute(20, lambda i: speed[19 - i]), tl.Compute(20, lambda i: speed[i] + halved[i])):
        with pytest.raises(tl.ScheduleError, match="one needs the other"):
            tl.Schedule([reader, speed])[reader].compute_with(speed)
