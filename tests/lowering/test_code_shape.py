"""What makes the code fast, read off the last IR, beside a check that it is still right."""

import re

import numpy as np
import pytest

import tensorlang as tl
from tensorlang.ir.expr import TRUE, Binary, Load, Op, Select, Shuffle
from tensorlang.ir.stmt import Assert, If, Let, Store, statements_of
from tests.fuzz.harness import fenced
from tests.samples import (
    M,
    N,
    accesses,
    check,
    data,
    final,
    innermost_loops,
    is_plain,
    matmul,
    nodes,
    runnable,
    vectorized,
)


@pytest.mark.parametrize("lanes", [5, 8, 64])
def test_tails_stay_vector_code(lanes):
    A = tl.Placeholder((N,))
    s = vectorized(tl.Compute((N,), lambda i: A[i] * 2 + i), lanes)
    assert {access.indices[0].lanes for access in accesses(final(s))} <= {lanes, lanes - 1}
    assert all(map(is_plain, accesses(innermost_loops(final(s))[0])))
    kernel = tl.build(s)
    for n in (0, 1, lanes - 1, lanes, lanes + 1, 3 * lanes + 2):
        check(kernel, [data(n)], data(n) * 2 + np.arange(n, dtype="f"))


def packed_matmul():
    _, B, C = matmul()
    s = tl.Schedule(C)
    io, jo, ii, ji = s[C].tile(*s[C].axes, 6, 16)
    ko, ki = s[C].split(s[C].reduce_axes[0], 32)
    s[C].reorder(jo, ko, io, ki, ii, ji).unroll(ii).vectorize(ji).parallel(jo)
    packed = s[s.cache_read(B, [C])]
    packed.compute_at(C, ko).vectorize(packed.axes[1])
    return s


def test_accumulators_stay_in_registers_when_the_reduction_is_blocked():
    assembly = tl.build(packed_matmul(), target=runnable("avx2")).assembly
    blocks = [block for block in re.split(r"^\.LBB\w+:", assembly, flags=re.M) if block.count("vfmadd") == 12]
    loops = [block[: block.index("\tj")] for block in blocks]
    assert any(
        loop.count("vfmadd") == 12 and not re.search(r"%ymm\d+, .*\(|vmaskmov", loop) for loop in loops
    )


def test_a_short_last_block_ends_early():
    *_, C = matmul()
    s = tl.Schedule(C)
    s[C].unroll(s[C].split(s[C].reduce_axes[0], 512)[1], 4)
    assert "serial for (kio, 0, min(128, " in str(tl.lower(s))


@pytest.mark.parametrize("target", ["avx2", "x86-64"])
def test_lesser_targets(target):
    kernel = tl.build(packed_matmul(), target=runnable(target))
    assert ("ymm" in kernel.assembly, "zmm" in kernel.assembly) == (target == "avx2", False)
    for m, k, n in [(13, 70, 35), (1, 1, 1), (6, 32, 16)]:
        check(kernel, [data(m, k), data(k, n)], data(m, k) @ data(k, n))


def strided(A):
    return vectorized(tl.Compute((M, N // 2), lambda y, x: A[y, 2 * x + 1])), lambda a: a[:, 1::2]


def reverse(A):
    return vectorized(tl.Compute((M, N), lambda y, x: A[y, N - 1 - x])), lambda a: a[:, ::-1]


def upsampled(A):
    return vectorized(tl.Compute((M, 2 * N), lambda y, x: A[y, x // 2])), lambda a: a.repeat(2, 1)


def from_rgb(A):
    gray = tl.Compute((M, N // 3), lambda y, x: A[y, 3 * x] + A[y, 3 * x + 1] + A[y, 3 * x + 2])
    return vectorized(gray), lambda a: sum(a[:, c : a.shape[1] // 3 * 3 : 3] for c in range(3))


def to_rgb(A):
    B = tl.Compute((M, N, 3), lambda y, x, c: A[y, x] + c.astype(A.dtype))
    s = tl.Schedule(B)
    s[B].vectorize(s[B].axes[1], 8).unroll(s[B].axes[2])
    return s, lambda a: a[..., None] + np.arange(3, dtype=a.dtype)


def transposed(A):
    B = tl.Compute((N, M), lambda x, y: A[y, x])
    s = tl.Schedule(B)
    _, _, xi, yi = s[B].tile(*s[B].axes, 8, 8)
    s[B].unroll(xi).vectorize(yi)
    return s, np.transpose


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("pattern", [strided, reverse, upsampled, from_rgb, to_rgb, transposed])
def test_regular_accesses_become_loads_and_shuffles(pattern, dtype):
    s, expected = pattern(tl.Placeholder((M, N), dtype))
    steady = [loop for loop in innermost_loops(final(s)) if all(map(is_plain, accesses(loop)))]
    assert any(nodes(loop, Shuffle) for loop in steady)
    kernel = tl.build(s)
    for shape in [(17, 53), (1, 1), (8, 48)]:
        check(kernel, [data(*shape, dtype=dtype)], expected(data(*shape, dtype=dtype)))


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_the_interior_of_a_pad_has_no_clamp_or_mask(mode):
    A = tl.Placeholder((M, N))
    P = tl.pad(A, 2, mode=mode)
    s = vectorized(tl.Compute((M, N), lambda y, x: P[y, x + 2] + P[y + 2, x] + P[y + 4, x + 4]))

    def is_bare(loop):
        *lets, store = statements_of(loop.body)
        changing = {loop.var, *(let.var for let in lets if isinstance(let, Let))}
        clamps = [node for node in nodes(store, Binary) if node.op in (Op.MIN, Op.MAX, Op.MOD)]
        moving = [node for node in clamps + nodes(store, Select | If) if changing & node.variables]
        return all(map(is_plain, accesses(loop))) and not moving and len(nodes(loop, Load)) == 3

    assert any(map(is_bare, innermost_loops(final(s))))
    kernel = tl.build(s)
    for shape in [(9, 37), (1, 1), (2, 3), (5, 8)]:
        p = np.pad(data(*shape), 2, mode=mode)
        check(kernel, [data(*shape)], p[:-4, 2:-2] + p[2:-2, :-4] + p[4:, 4:])


@pytest.mark.parametrize(
    ("size", "dtype", "index", "is_proved"),
    [
        (256, "uint8", lambda n, xp: n, True),
        (16, "uint8", lambda n, xp: n >> 4, True),
        (8, "int32", lambda n, xp: n & 7, True),
        (7, "int64", lambda n, xp: n % 7, True),
        (5, "int32", lambda n, xp: xp.clip(n - 3, 0, 4), True),
        (5, "float32", lambda n, xp: xp.clip(n * 0.7, 0, 4).astype("int32"), True),
        (255, "uint8", lambda n, xp: n, False),
        (256, "int8", lambda n, xp: n, False),
    ],
)
def test_a_gather_is_checked_only_where_it_is_not_proved(size, dtype, index, is_proved):
    table, codes = tl.Placeholder((size,)), tl.Placeholder((N,), dtype)
    s = vectorized(tl.Compute((N,), lambda i: table[index(codes[i], tl)]))
    assert (not nodes(final(s), Assert)) == is_proved
    given = data(21, dtype=dtype)
    check(tl.build(s), [data(size), given], data(size)[index(given, np)])


def test_a_clip_to_a_symbolic_size_needs_no_check_in_the_loop():
    table, codes = tl.Placeholder((M,)), tl.Placeholder((N,), "int32")
    s = vectorized(tl.Compute((N,), lambda i: table[tl.clip(codes[i], 0, M - 1)]))
    assert not any(check.ok.reads_memory for check in nodes(final(s), Assert))
    kernel = tl.build(s)
    check(kernel, [data(4), data(21, dtype="i")], data(4).take(data(21, dtype="i"), mode="clip"))
    with pytest.raises(tl.BoundsError):
        kernel(data(0), data(3, dtype="i"))


def test_a_fused_loop_is_one_dense_vector_loop():
    A = tl.Placeholder((M, N))
    B = tl.Compute((M, N), lambda y, x: A[y, x] + 1)
    s = tl.Schedule(B)
    s[B].vectorize(s[B].fuse(*s[B].axes), 8)
    steady = innermost_loops(final(s))[0]
    assert all(map(is_plain, accesses(steady))) and nodes(steady, Store)[0].value.lanes == 8
    check(tl.build(s), [data(7, 3)], data(7, 3) + 1)


@pytest.mark.parametrize("columns", [50, "n"])
def test_an_accumulator_of_an_odd_length_is_several_vectors(columns):
    X, k = tl.Placeholder((9, columns), name="X"), tl.ReduceAxis(9)
    Y = tl.Compute(X.shape[1:], lambda j: tl.max(X[k, j], k), name="Y")
    s = tl.Schedule(Y)
    outer, lane = s[Y].split(s[Y].axes[0], 50)
    s[Y].reorder(outer, k, lane).vectorize(lane)
    assert "Y_acc[ramp(0, 1, 32)" in str(tl.lower(s, after="memory"))
    kernel = tl.build(s)
    for n in (50, 1, 32, 33, 49, 99)[: 1 if columns == 50 else None]:
        x = np.random.default_rng(n).random((9, n), np.float32)
        np.testing.assert_array_equal(kernel(x), x.max(0))


def test_the_border_rows_of_a_pad_compute_nothing():
    X = tl.Placeholder((40, 50), name="X")
    P = tl.pad(tl.Compute(X.shape, lambda y, x: X[y, x] * 3, name="T"), 1)
    s = tl.Schedule(P)
    s[s.tensor("T")].inline()
    s[P].vectorize(s[P].axes[1], 8)
    _, border_rows = str(tl.lower(s, after="partition")).split("else")
    assert "X[" not in border_rows
    x = np.random.default_rng(0).random((40, 50), np.float32)
    np.testing.assert_array_equal(tl.build(s)(x), np.pad(x * 3, 1))


def test_a_filter_along_rows_stores_whole_pieces_of_them():
    X, k = tl.Placeholder((M, N), "int32", name="X"), tl.ReduceAxis(2)
    Y = tl.Recurrence((M, N), lambda Y, c, t: X[c, t] - tl.sum(Y[c, t - 1 - k], k, "int32"), name="Y")
    s = tl.Schedule(Y)
    (rows, lanes), (tiles, steps) = (s[Y].split(axis, 8) for axis in s[Y].axes)
    s[Y].reorder(rows, tiles, steps, k, lanes).vectorize(lanes).unroll(steps).unroll(k)
    stores = [nodes(loop, Store) for loop in innermost_loops(final(s))]
    assert any(len(each) == 16 and all(map(is_plain, each)) for each in stores)
    x = data(19, 37, dtype="int32")
    check(tl.build(s), [x], tl.evaluate(Y, {X: x}))


def test_unrolled_steps_of_several_members_share_their_transposition():
    X, k = tl.Placeholder((32, 8)), tl.ReduceAxis(8)
    s = tl.Schedule(Y := tl.Compute(32, lambda i: tl.argmax(X[i, k], k)))
    outer, lane = s[Y].split(s[Y].axes[0], 8)
    s[Y].reorder(outer, k, lane).unroll(k).vectorize(lane)
    assert all(map(is_plain, accesses(final(s))))
    x = data(32, 8)
    x[3], x[4, 5:], x[5, 2:4] = -np.inf, np.nan, 9
    check(tl.build(s), [x], x.argmax(1))


def test_offsets_from_a_constant_are_compiled_into_the_unrolled_steps():
    X, k = tl.Placeholder(1100), tl.ReduceAxis(3)
    offsets, weights = tl.Constant(np.int32([1021, 7, 515])), tl.Constant(np.float32([1, 2, 4]))
    s = tl.Schedule(Y := tl.Compute(64, lambda i: tl.sum(X[i + offsets[k]] * weights[k], k)))
    outer, lane = s[Y].split(s[Y].axes[0], 8)
    s[Y].reorder(outer, k, lane).unroll(k).vectorize(lane)
    kernel, x = tl.build(s), data(1100)
    assert re.search(r"\b(1021|4084)\b", kernel.assembly)
    check(kernel, [x], x[1021:1085] + 2 * x[7:71] + 4 * x[515:579])


@pytest.mark.parametrize("width", [7, 23, 62])
def test_a_row_of_an_odd_length_is_right_on_both_sides_of_a_rare_branch(width):
    X = tl.Placeholder((3, width))
    s = tl.Schedule(Y := tl.Compute(X.shape, lambda i, j: tl.exp(X[i, j])))
    s[Y].vectorize(s[Y].axes[1])
    x = data(3, width)
    x[1, -1], x[2, 0] = -200, np.nan
    np.testing.assert_allclose(tl.build(s)(x), np.exp(x), rtol=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("divisor", [255, -3, 0.1, 2**24 - 1])
def test_an_integer_over_a_constant_has_the_bits_of_a_division(dtype, divisor):
    X = tl.Placeholder((N,), "int64")
    s = vectorized(tl.Compute((N,), lambda i: X[i].astype(dtype) / divisor), 8)
    assert not [x for x in nodes(tl.lower(s, after="math", target="avx2").body, Binary) if x.op is Op.DIV]
    x = np.concatenate(
        [np.arange(-1 << 16, 1 << 16), np.random.default_rng(0).integers(-(2**63), 2**63, 1 << 16)]
    )
    assert tl.build(s)(x).tobytes() == (x.astype(dtype) / divisor).tobytes()


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 0, 2), (2, 1, 0), (0, 2, 1)])
@pytest.mark.parametrize("is_factored", [False, True])
def test_the_first_of_equal_extremes_wins_in_any_order_of_the_loops(order, is_factored):
    X, axes = tl.Placeholder((12, 2, 3, 4)), [tl.ReduceAxis(n) for n in (2, 3, 4)]
    s = tl.Schedule(Y := tl.Compute(12, lambda i: tl.argmax(X[i, *axes], axes)))
    s[Y].reorder(*(axes[n] for n in order))
    if is_factored:
        s.rfactor(Y, axes[order[0]])
    x = np.random.default_rng(0).integers(0, 3, X.shape).astype("f")
    x[0], x[1, 1], x[2, 0] = -np.inf, np.nan, -np.inf
    check(tl.build(s), [x], x.reshape(12, -1).argmax(1))


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "complex64"])
def test_the_last_few_rows_of_a_sweep_are_transposed_like_the_others(dtype):
    X = tl.Placeholder((M, 32), dtype, name="X")
    Y = tl.Recurrence(X.shape, lambda Y, c, t: X[c, t] + Y[c, t - 1], dtype=dtype)
    s = tl.Schedule(Y)
    (rows, lanes), (tiles, steps) = (s[Y].split(axis, 8) for axis in s[Y].axes)
    s[Y].reorder(rows, tiles, steps, lanes).vectorize(lanes).unroll(steps)
    assert all(is_plain(x.replace(mask=TRUE)) for x in accesses(final(s)) if x.buffer.name == "X")
    kernel = tl.build(s)
    for count in (1, 7, 8, 13):
        x = np.random.default_rng(count).integers(0, 7, (count, 32)).astype(dtype)
        found = kernel(fenced(x, True), out=fenced(np.empty_like(x), True))
        np.testing.assert_array_equal(found, x.cumsum(1, dtype))


def test_a_function_of_a_row_is_computed_once_for_it_and_never_for_no_elements():
    X, T = tl.Placeholder((M, N)), tl.Placeholder("K", name="T")
    s = vectorized(tl.Compute((M, N), lambda i, j: X[i, j] * tl.sin(tl.exp(T[i]))), 8)
    assert not any(each.buffer.name == "T" for each in accesses(innermost_loops(final(s))[0]))
    kernel, x, t = tl.build(s, [X, T]), data(3, 29), np.float32([0.5, -200, np.nan])
    np.testing.assert_allclose(kernel(x, t), x * np.sin(np.exp(t))[:, None], rtol=1e-6)
    assert kernel(x[:, :0], fenced(t[:0], True)).shape == (3, 0)


def test_a_function_of_what_the_loop_stores_stays_in_it():
    X = tl.Placeholder(9)
    Y = tl.Recurrence((3, 9), lambda Y, t, i: X[i] + tl.exp(-Y[t - 1, 0]))
    x = np.linspace(0, 1, 9, dtype="f")
    np.testing.assert_allclose(tl.build(tl.Schedule(Y))(x), tl.evaluate(Y, {X: x}), rtol=1e-6)
