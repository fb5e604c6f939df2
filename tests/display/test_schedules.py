"""The recomputation that a schedule shows, and the picture of its order."""

import re

import pytest

import tensorlang as tl
from tensorlang.display import recomputation
from tests.display.pages import parsed, two_stages


def row(s, name, **sizes):
    lines = str(tl.show(s, sizes=sizes or None)).splitlines()
    return next(re.split(r"   +", line)[1:] for line in lines if line.startswith(f"{name} "))


def grids(s, **sizes):
    *blocks, _ = str(tl.show(s, "order", sizes=sizes or None)).split("\n\n")
    return [[line.split() for line in block.splitlines()[1:]] for block in blocks]


def test_storage_and_recomputation_at_each_level():
    s, B, C = two_stages()
    assert row(s, "B", H=10, W=256) == ["whole", "float32(H, W)", "10 KiB", "once"]
    s[B].inline()
    assert row(s, "B", H=10, W=256) == ["inline", "nothing", "2.40 times"]  # 3 * 8 rows for 10
    yo, yi = s[C].split(s[C].axes[0], 3)
    s[B].compute_at(C, yo)
    assert row(s, "B", H=10, W=256) == [
        "in loop yo of C",
        "float32(5, W)",
        "5 KiB",
        "1.40 times",
    ]  # 5 + 5 + 4
    s[B].compute_at(C, yi).store_at(C, yo)
    assert row(s, "B", H=10, W=256)[1:] == ["float32(3, W)", "3 KiB", "1.40 times"]
    s[B].store_root()
    assert row(s, "B", H=10, W=256) == ["in loop yi of C, kept throughout", "float32(3, W)", "3 KiB", "once"]


def test_reductions_count_elements_and_not_steps():
    A = tl.Placeholder((6, 5), name="A")
    B = tl.Compute((6, 5), lambda i, j: A[i, j] + 1, name="B")
    k = tl.ReduceAxis(5, name="k")
    C = tl.Compute((6, 7), lambda i, j: tl.sum(B[i, k] * j, axis=k), name="C")
    s = tl.Schedule(C)
    s[C].reorder(k, *s[C].axes)  # which accumulates in place
    s[B].inline()
    assert (row(s, "B")[-1], row(s, "C")[-1]) == ("7.00 times", "once")


def test_a_blocked_sum_finishes_each_element_once():
    A = tl.Placeholder(("M", "K"), name="A")
    k = tl.ReduceAxis("K", name="k")
    C = tl.Compute(("M",), lambda i: tl.sum(A[i, k], axis=k), name="C")
    s = tl.Schedule(C)
    (io, ii), (ko, ki) = s[C].split(s[C].axes[0], 4), s[C].split(k, 8)
    s[C].reorder(ko, io, ki, ii).vectorize(ii)
    assert [row(s, "C", M=10, K=depth)[-1] for depth in (0, 8, 100)] == ["once"] * 3
    assert row(s, "C_acc") == ["as an accumulator", "float32(4,)", "16 B"]


def test_huge_shapes_are_counted_at_once():
    s, B, C = two_stages()
    s[B].compute_at(C, s[C].axes[1])
    assert row(s, "B", H=1 << 30, W=1 << 30)[-1] == "3.00 times"


def test_an_empty_tensor_is_never_computed():
    assert row(two_stages()[0], "C", H=2)[-2:] == ["0 B", "never"]


def test_counting_gives_up_in_time(monkeypatch):
    monkeypatch.setattr(recomputation, "_MOST_STEPS", 100)
    s, B, C = two_stages()
    s[B].compute_at(C, s[C].axes[0]).store_root()
    assert (row(s, "B", H=50)[-1], row(s, "B", H=500)[-1]) == ("once", "not known")


def test_loops_that_depend_on_data():
    lengths = tl.Placeholder((4,), "int32", name="lengths")
    B = tl.Compute((9,), lambda n: n * 2.0, name="B")

    def total(i):
        k = tl.ReduceAxis(lengths[i], name="k")
        return tl.sum(B[k], axis=k)

    C = tl.Compute((4,), total, name="C")
    s = tl.Schedule(C)
    assert row(s, "B")[-1] == "once"
    s[B].compute_at(C, s[C].reduce_axes[0])
    assert row(s, "B")[-1] == "not known"
    with pytest.raises(tl.ArgumentError, match="depends on data"):
        tl.show(s, "order")


def test_the_order_of_tiles_vectors_and_threads():
    B = tl.Compute((2, 5), lambda y, x: y + x, name="B")
    s = tl.Schedule(B)
    y, x = s[B].axes
    xo, xi = s[B].split(x, 3)
    s[B].reorder(xo, y, xi)
    assert grids(s) == [[["1", "2", "3", "7", "8"], ["4", "5", "6", "9", "10"]]]
    s[B].vectorize(xi)
    assert grids(s) == [[list("11133"), list("22244")]]
    s[B].parallel(xo)
    assert grids(s) == [[list("11111"), list("22222")]]
    assert len(parsed(s, "order").of_class("tl-lane")) == 6  # all but the first lane of four vectors


def test_lanes_down_a_column_are_joined():
    B = tl.Compute((3, 2), lambda y, x: y + x)
    s = tl.Schedule(B)
    s[B].vectorize(s[B].axes[0])
    assert len(parsed(s, "order").of_class("tl-lane-below")) == 4


def test_the_order_of_a_reduction_shows_each_step():
    A, k = tl.Placeholder((2, 3), name="A"), tl.ReduceAxis(3, name="k")
    rows = tl.Compute((2,), lambda i: tl.sum(A[i, k], axis=k), name="rows")
    s = tl.Schedule(rows)
    assert grids(s) == [[list("123"), list("456")]]
    s[rows].reorder(k, s[rows].axes[0])
    assert grids(s) == [[list("135"), list("246")]]
    gram = tl.Compute((2, 2), lambda i, j: tl.sum(A[i, k] * A[j, k], axis=k), name="gram")
    s = tl.Schedule(gram)
    i, j = s[gram].axes
    s[gram].reorder(i, k, j).vectorize(j)
    assert grids(s) == [[[a, a], [b, b]] for a, b in ("14", "25", "36")]
    assert "gram[i, j] at k = 2" in str(tl.show(s, "order"))


def test_a_triangular_reduction_and_one_with_too_many_steps():
    def total(i):
        k = tl.ReduceAxis(i * tl.Dim("K") + 1, name="k")
        return tl.max(k + i, axis=k)

    s = tl.Schedule(tl.Compute((2,), total))
    assert grids(s, K=1) == [[["1", "·"], ["2", "3"]]]
    assert grids(s, K=2000) == [[["1", "2"]]]
    assert "steps of reductions are left out" in str(tl.show(s, "order", sizes={"K": 2000}))


def test_the_order_of_a_producer_and_its_window():
    s, B, C = two_stages()
    s[B].compute_at(C, s[C].axes[0])
    assert grids(s, H=4, W=1) == [[["1"], ["2×2"], ["3×2"], ["7"]], [["4"], ["8"]]]
    s[B].store_root()
    assert grids(s, H=4, W=1) == [[["1"], ["2"], ["3"], ["5"]], [["4"], ["6"]]]


def test_a_backward_sweep_and_an_element_that_nobody_needs():
    B = tl.Compute((4,), lambda i: i * 1.0)
    R = tl.Recurrence((3,), lambda R, i: R[i + 1] + B[i])
    s = tl.Schedule(R)
    s[B].compute_at(R, s[R].axes[0])
    assert grids(s) == [[["5", "3", "1", "·"]], [["6", "4", "2"]]]


@pytest.mark.parametrize("sizes", [{"H": 100, "W": 100}, {"H": 2}, {"H": 1}, {"Z": 3}, {"H": -1}, 7])
def test_sizes_that_make_no_picture(sizes):
    with pytest.raises(tl.ArgumentError):
        tl.show(two_stages()[0], "order", sizes=sizes)


def test_each_step_shows_its_change():
    s, B, C = two_stages(10, 8)
    y, x = s[C].axes
    s[B].store_at(C, y)  # illegal until B is computed there too
    s[B].compute_at(C, y)
    s[C].vectorize(x)
    _, stored, computed, vectorized = str(tl.show(s, "steps")).split("\n\n")
    assert "cannot be lowered yet" in stored
    assert "B = np.empty((3, 8), np.float32)" in computed
    changed = [" ".join(line.split()) for line in vectorized.splitlines() if line.strip()[0] in "+-"]
    assert vectorized.startswith("s[C].vectorize(x)")
    assert changed == ["- for x in range(8):", "+ for x in range(8): # vector of 8"]
    assert len(s.steps) == 3


def test_each_pass_shows_its_change():
    s, _, C = two_stages(10, 8)
    s[C].vectorize(s[C].axes[1])
    sections = {part.split()[0]: part for part in str(tl.show(s, "passes")).split("\n\n")}
    assert sections["unroll"] == "unroll  # no change"
    assert "np.arange(8)" in sections["vectorize"]


def test_a_half_written_schedule_says_what_it_lacks():
    s, B, C = two_stages()
    s[B].store_at(C, s[C].axes[0])
    assert "cannot be lowered yet" in s._repr_mimebundle_()["text/plain"]
