import numpy as np
import pytest

from tensorlang.ir import make
from tensorlang.ir.expr import Cast, Int, Op, Ramp, Shuffle, Var
from tensorlang.ir.stmt import Allocate, Prefetch
from tensorlang.ir.types import BOOL, FLOAT32, FLOAT64, INDEX, INT8, INT16, INT32, UINT8
from tests.codegen.handmade import (
    N,
    block,
    buffer,
    dense,
    elementwise,
    fenced,
    function,
    kernel,
    load,
    loop,
    store,
)


@pytest.mark.parametrize("target", [None, "x86-64"])
@pytest.mark.parametrize(
    ("dtype", "lanes"),
    [(INT8, 64), (INT8, 3), (INT8, 130), (INT16, 16), (FLOAT32, 5), (FLOAT64, 1), (BOOL, 8)],
    ids=str,
)
def test_tails_touch_nothing_outside(dtype, lanes, target):
    add = kernel(elementwise(make.add, [dtype] * 2, lanes), target)
    for size in (0, 1, lanes - 1, lanes, lanes + 1, 3 * lanes - 1):
        a = (np.arange(size) % 3).astype(dtype.numpy)
        for side in ("start", "end"):
            found = add(fenced(a, side), fenced(a, side), fenced(np.zeros_like(a), side))
            np.testing.assert_array_equal(found, a + a)


@pytest.mark.parametrize("target", [None, "x86-64"])
@pytest.mark.parametrize(("dtype", "lanes"), [(UINT8, 16), (FLOAT32, 8), (INT16, 5)], ids=str)
@pytest.mark.parametrize("kind", ["dense", "strided", "data"])
def test_any_mask(kind, dtype, lanes, target):
    a, mask, places = buffer("A", dtype), buffer("M", BOOL, lanes), buffer("P", INT32, lanes)
    read, written = buffer("R", dtype, lanes), buffer("W", dtype)
    every = dense(0, lanes)
    rng = np.random.default_rng(1)
    index, offsets = {
        "dense": (dense(2, lanes), 2 + np.arange(lanes)),
        "strided": (Ramp(Int(40), Int(-2), every.steps), 40 - 2 * np.arange(lanes)),
        "data": (make.add(Cast(INDEX, load(places, every)), 3), rng.permutation(41)[:lanes]),
    }[kind]
    on = load(mask, every)
    body = block(store(read, every, load(a, index, on)), store(written, index, make.const(99, dtype), on))
    run = kernel(function([a, mask, places], [read, written], body), target)
    data = np.arange(1, 42).astype(dtype.numpy)
    for chosen in [np.zeros(lanes, bool), np.ones(lanes, bool), *(rng.random((20, lanes)) < 0.6)]:
        wild = np.where(chosen, offsets - 3, -(2**31)).astype(np.int32)
        found, after = run(data, chosen, wild, np.empty(lanes, dtype.numpy), data.copy())
        np.testing.assert_array_equal(found, np.where(chosen, data[offsets], 0))
        np.testing.assert_array_equal(after, np.where(np.isin(np.arange(41), offsets[chosen]), 99, data))


@pytest.mark.parametrize("dtype", [INT8, UINT8], ids=str)
def test_gathers_and_scatters_extend_narrow_indices_by_their_sign(dtype):
    table, places = buffer("T", FLOAT32, 384), buffer("P", dtype, 8)
    read, written = buffer("R", FLOAT32, 8), buffer("W", FLOAT32, 384)
    index = make.add(128, Cast(INDEX, load(places, dense(0, 8))))
    body = block(store(read, dense(0, 8), load(table, index)), store(written, index, make.const(1, FLOAT32)))
    given = np.array([0, 1, 127, 128, 200, 255, 7, 9], np.uint8).view(dtype.numpy)
    run = kernel(function([table, places], [read, written], body))
    found, marks = run(np.arange(384, dtype="f4"), given, out=(None, np.zeros(384, "f4")))
    assert found.tolist() == (given.astype(int) + 128).tolist()
    assert np.flatnonzero(marks).tolist() == sorted(found)


def test_ramps_with_any_stride_and_steps():
    a, b, steps = buffer("A"), buffer("B", FLOAT32, 4), (0, 0, 3, 1)
    stride = Var.size("S")
    body = store(b, Ramp(Int(3), Int(-1), (0, 1, 2, 3)), load(a, Ramp(Int(1), stride, steps)))
    run = kernel(function([a], [b], body, sizes=[N, stride]))
    assert run(np.arange(20, dtype="f4"), sizes={"S": 5}).tolist() == [6, 16, 1, 1]


@pytest.mark.parametrize("lanes", [1, 4])
def test_a_scalar_mask_guards_the_whole_access(lanes):
    a, b, c = buffer("A"), buffer("B", FLOAT32, lanes), buffer("C")
    exists, every = make.ge(N, lanes), dense(0, lanes)
    body = block(store(b, every, load(a, every, exists)), store(c, every, make.const(7, FLOAT32), exists))
    run = kernel(function([a], [b, c], body))
    assert [part.tolist() for part in run(np.ones(lanes, "f4"))] == [[1] * lanes, [7] * lanes]
    nothing = np.empty(0, "f4")
    assert run(fenced(nothing, "end"), out=(None, fenced(nothing, "end")))[0].tolist() == [0] * lanes


def test_a_scalar_index_under_a_vector_mask():
    a, b = buffer("A"), buffer("B", FLOAT32, 4)
    run = kernel(function([a], [b], store(b, dense(0, 4), load(a, 0, make.lt(dense(0, 4), N)))))
    assert run(np.array([5, 6], "f4")).tolist() == [5, 5, 0, 0]


def test_masks_on_a_stack_buffer():
    a, b, tile = buffer("A"), buffer("B", FLOAT32, 8), buffer("T", FLOAT32, 8)
    every = dense(0, 8)
    inside = make.lt(every, N)
    body = block(
        Allocate(tile, on_stack=True),
        store(tile, every, make.const(9, FLOAT32)),
        store(tile, every, load(a, every, inside), inside),
        store(b, every, load(tile, every, make.lt(every, 6))),
    )
    assert kernel(function([a], [b], body))(np.ones(3, "f4")).tolist() == [1, 1, 1, 9, 9, 9, 0, 0]


@pytest.mark.parametrize(("stride", "lanes"), [(1, 8), (-3, 64), (1000, 16), (2**33, 4)])
def test_ramps_compare_with_limits_near_and_far(stride, lanes):
    ops = [Op.LT, Op.LE, Op.GT, Op.GE, Op.EQ, Op.NE]
    limit, result = buffer("L", INDEX, 1), buffer("R", BOOL, 12 * lanes)
    ramp, scalar = Ramp(Int(5), Int(stride), tuple(range(lanes))), load(limit, 0)
    tests = [make.binary(op, *operands) for op in ops for operands in ((ramp, scalar), (scalar, ramp))]
    run = kernel(
        function(
            [limit],
            [result],
            block(*[store(result, dense(n * lanes, lanes), t) for n, t in enumerate(tests)]),
        )
    )
    values = 5 + stride * np.arange(lanes)
    for n in (-(2**50), 2**50, 4, 5, 6, 261, values[2], values[-1] - 1, values[-1], values[-1] + 1):
        expected = [make.INTEGER_OPERATIONS[op](*pair) for op in ops for pair in ((values, n), (n, values))]
        np.testing.assert_array_equal(run(np.array([n])), np.concatenate(expected))


@pytest.mark.parametrize("seed", range(8))
def test_shuffles_of_mixed_widths(seed):
    rng = np.random.default_rng(seed)
    widths = rng.choice([1, 1, 3, 4, 8], seed + 1).tolist()
    starts = np.cumsum([0, *widths]).tolist()
    picks = tuple(rng.integers(0, starts[-1], rng.choice([1, 2, 7, 16])).tolist())
    a, b = buffer("A", INT32), buffer("B", INT32, len(picks))
    vectors = tuple(load(a, dense(start, width)) for start, width in zip(starts, widths, strict=False))
    run = kernel(function([a], [b], store(b, dense(0, len(picks)), Shuffle(vectors, picks))))
    assert tuple(run(np.arange(starts[-1], dtype="i4"))) == picks


def test_streaming_stores_at_every_alignment():
    copy = kernel(elementwise(lambda a: a, [FLOAT32], 8, streaming=True))
    a = np.arange(100, dtype="f4")
    for offset in range(33):
        out = np.zeros(500, np.uint8)[offset : offset + 400].view("f4")
        np.testing.assert_array_equal(copy(a, out), a)


def test_prefetches_may_point_anywhere():
    a, b = buffer("A"), buffer("B")

    def body(i):
        far = make.add(i, 1 << 45)
        hints = [Prefetch(a, (index,)) for index in (far, Ramp(far, Int(64), (0, 1)))]
        return block(*hints, store(b, i, load(a, i)))

    assert kernel(function([a], [b], loop(N, body)))(np.ones(3, "f4")).tolist() == [1, 1, 1]


@pytest.mark.parametrize("lanes", [4, 32])
def test_clamped_edges(lanes):
    a, b = buffer("A", UINT8), buffer("B", UINT8, lanes)
    index = make.add(make.minimum(make.maximum(dense(-2, lanes), 0), make.sub(N, 2)), 1)
    run = kernel(function([a], [b], store(b, dense(0, lanes), load(a, index))))
    data = np.arange(10, 19, dtype=np.uint8)
    np.testing.assert_array_equal(run(fenced(data, "end")), data[np.clip(np.arange(lanes) - 2, 0, 7) + 1])
