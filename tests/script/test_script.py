"""Scripts read well, and give the kernel's bits. The fuzzer runs them on random programs too."""

import ast
import inspect
import re

import ml_dtypes
import numpy as np
import pytest

import tensorlang as tl
from tensorlang.ir import make
from tensorlang.ir.expr import Buffer, Int, Load, Var
from tensorlang.ir.stmt import Allocate, Block, Let, Procedure, Repeat, Store
from tensorlang.ir.types import INT64
from tensorlang.lowering.pipeline import PASS_NAMES
from tensorlang.mathlib.table import NAMES

H, W, N = tl.Dim("H"), tl.Dim("W"), tl.Dim("N")
IMAGE, V = tl.Placeholder((H, W), name="I"), tl.Placeholder((N,), name="V")
rng = np.random.default_rng(0)
image, v = rng.normal(size=(7, 37)).astype("f"), rng.normal(size=19).astype("f")


def raw(array):
    return array.data if isinstance(array, tl.QuantizedArray) else array


def agrees(what, *arrays, after=None, fast_math=False, **sizes):
    function = tl.lower(what, after=after, fast_math=fast_math)
    source = function.script()
    assert max(map(len, source.splitlines())) <= 100
    expected = tl.build(what, fast_math=fast_math)(*arrays, sizes=sizes)
    expected = [raw(each) for each in (expected if isinstance(expected, tuple) else [expected])]
    found = [np.ones_like(each) for each in expected]
    exec(source, module := {})
    module[function.name](*map(raw, arrays), *found, **sizes)
    for ours, theirs in zip(found, expected, strict=True):
        wide = "f" if ours.dtype == ml_dtypes.bfloat16 else ours.dtype
        np.testing.assert_array_equal(ours.astype(wide), theirs.astype(wide))
    return source


def blurs(mode):
    padded = tl.pad(IMAGE, 1, mode=mode)
    dy, dx = tl.ReduceAxis(3, "dy"), tl.ReduceAxis(3, "dx")
    rows = tl.Compute(
        (H + 2, W), lambda y, x: (padded[y, x] + padded[y, x + 1] + padded[y, x + 2]) / 3, "rows"
    )
    formulas = [
        lambda y, x: (rows[y, x] + rows[y + 1, x] + rows[y + 2, x]) / 3,
        lambda y, x: sum(padded[y + a, x + b] for a in range(3) for b in range(3)) / 9,
        lambda y, x: tl.sum(padded[y + dy, x + dx], axis=[dy, dx]) / 9,
    ]
    return [tl.Compute((H, W), formula, name="blur") for formula in formulas]


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric", "wrap"])
def test_a_blur_is_short(mode):
    for blur in blurs(mode):
        assert len(agrees(tl.Schedule(blur), image).splitlines()) < 20
        assert len(tl.lower(blur).script().splitlines()) < 50
    agrees(blur, image)


def test_how_a_scheduled_stencil_reads():
    padded = tl.pad(IMAGE, 1)
    out = tl.Compute((H, W), lambda y, x: 0.1 * (padded[y + 1, x] - (IMAGE[y, x] - 1e-8)), name="out")
    s = tl.Schedule(out)
    y, x = s[out].axes
    _, row = s[out].split(y, 2, names=("y_block", "y_in_block"))
    s[out].parallel(_).unroll(row).vectorize(x, 8)
    assert agrees(s, image) == inspect.cleandoc("""
        import numpy as np


        def out(I: "float32[H, W]", out: "float32[H, W]"):
            H, W = I.shape
            for y_block in range((H + 1) // 2):  # parallel
                for y_in_block in range(min(2, H - 2 * y_block)):  # unrolled
                    y = 2 * y_block + y_in_block
                    for xo in range((W + 7) // 8):
                        for xi in range(min(8, W - 8 * xo)):  # vector of 8
                            x = 8 * xo + xi
                            I_0 = I[y, x - 1] if x >= 1 else np.float32(0)
                            out[y, x] = 0.1 * (I_0 - (I[y, x] - 1e-08))
    """)


def test_it_has_only_the_parentheses_that_python_needs():
    k = tl.ReduceAxis(W, name="k")
    for what in (*blurs("reflect"), tl.Compute((H,), lambda i: tl.argmax(-IMAGE[i, k] * (i - 2), axis=k))):
        source = tl.lower(what).script()
        for line in source.splitlines():
            if assigned := re.fullmatch(r" *\S+ = (.*?)(  # .*)?", line):
                assert assigned[1].count("(") <= ast.unparse(ast.parse(assigned[1])).count("(")


def test_automatic_loops_say_what_they_are():
    A, B = tl.Placeholder((512, 256), name="A"), tl.Placeholder((256, 512), name="B")
    k = tl.ReduceAxis(256, name="k")
    C = tl.Compute((512, 512), lambda i, j: tl.sum(A[i, k] * B[k, j], axis=k), name="C")
    loops = set(re.findall(r"for (\w+) in", tl.lower(C, target="avx2").script()))
    assert {"i_in_tile", "j_lane"} <= loops
    assert not [name for name in loops if re.fullmatch(r".[oi]+|.*(outer|inner).*", name)]


def test_a_guard_appears_once_above_all_that_it_guards():
    def formula(i):
        return tl.where(i > 1, sum(tl.sqrt(abs(V[i - 1 - n % 2] * n + V[i - 1])) for n in range(6)), V[0])

    source = agrees(tl.Schedule(tl.Compute((N,), formula)), v)
    assert source.count("i >= 2") == source.count("if ") == 1


@pytest.mark.parametrize("after", [None, *PASS_NAMES])
def test_after_each_pass(after):
    weights = tl.Constant(rng.normal(size=(37, 5)).astype("f"), name="weights")
    k = tl.ReduceAxis(37, name="k")
    X = tl.Placeholder((H, 37), name="X")
    agrees(
        tl.Compute((H, 5), lambda i, j: tl.tanh(tl.sum(X[i, k] * weights[k, j], axis=k))), image, after=after
    )


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "int16", "complex64"])
def test_element_functions(dtype):
    X = tl.Placeholder((N,), dtype, name="X")
    values = {}
    for name in sorted(set(NAMES.values()) - {"convert"})[:: 3 if dtype == "float32" else 9]:
        function = getattr(tl, name)
        count = len(inspect.signature(function).parameters)
        try:
            made = tl.Compute((N - 2,), lambda i, f=function, n=count: f(*(X[i + k] for k in range(n))), name)
        except tl.DefinitionError:
            continue
        values[name] = made[0] if isinstance(made, tuple) else made
    x = np.array(
        [0.3, -2.5, 0, 7, np.inf, 1e-3, -1, 40, 2] if "int" not in dtype else [3, -7, 0, 9, 2**15 - 1, 2]
    )
    with np.errstate(all="ignore"):
        agrees(tl.Schedule(list(values.values())), x.astype(X.dtype))


def test_quantized_types_random_numbers_and_fast_math():
    Q = tl.Placeholder((N,), tl.qint8(0.1, -3), name="Q")
    out = tl.Compute((N,), lambda i: Q[i] * 1.5 + tl.random.normal(7, i), dtype=tl.quint8(0.25, 100))
    agrees(out, tl.QuantizedArray(np.int8([-128, 0, 5, 127]), Q.dtype))
    agrees(tl.Compute((N,), lambda i: V[i] * V[i] + V[0] * 3 + V[i]), v, fast_math=True)


def test_long_sums_rankings_and_scalars():
    scale, k = tl.Placeholder((), name="scale"), tl.ReduceAxis(N, name="k")
    total = tl.Compute((), lambda: tl.sum(V[k] * scale + 1, axis=k), name="total")
    for what in (total, tl.Schedule(total)):
        agrees(what, rng.normal(size=3000).astype("f"), 0.1)
    agrees(list(tl.ops.topk(tl.Placeholder((7, 37)), 3)), image)


def test_a_dim_that_no_array_gives_is_a_keyword():
    k = tl.ReduceAxis(tl.Dim("steps"))
    source = agrees(tl.Compute((N,), lambda i: tl.max(V[i] * k, axis=k), name="peak"), v, steps=3)
    assert 'def peak(V: "float32[N]", peak: "float32[N]", *, steps: int):' in source


def test_an_index_divided_by_zero_gives_zero():
    agrees(tl.Schedule(tl.Compute((N,), lambda i: V[i] + (7 // (i - 2) + i % (N - 19)))), v)


def test_bad_data_raises_as_the_kernel_does():
    codes, table = (
        tl.Placeholder((N,), "int8", name="codes"),
        tl.Constant([1.5, np.nan, -np.inf], name="{t}'\""),
    )
    source = agrees(tl.Compute((N,), lambda i: table[codes[i]], name="found"), np.int8([2, 1, 0]))
    exec(source, module := {})
    for bad in (3, -1):
        with pytest.raises(tl.BoundsError, match=f"found reads .* index {bad} "):
            module["found"](np.int8([bad]), np.empty(1))


@pytest.mark.parametrize(
    "name", ["np", "range", "min", "exp", "for", "a b", "", "3", "é\n'\"\\", "x" * 300, "int"]
)
def test_any_name(name):
    size = tl.Dim(name or "n")
    X, table = tl.Placeholder((size,), name=name), tl.Constant(np.float32([1, 2]), name=name)
    first = tl.Compute((size,), lambda min: tl.exp(X[min]) + table[min % 2], name=name)
    padded = tl.pad(first, 1, "edge")
    agrees(tl.Schedule(tl.Compute((size,), lambda np: padded[np + 2], name=name)), v)


def test_more_loops_than_python_nests():
    axes = [tl.ReduceAxis(N if n % 12 == 0 else H, name=f"k{n}") for n in range(45)]
    total = tl.Compute((), lambda: tl.max(V[axes[0]] * axes[12] - axes[36] + axes[44], axis=axes))
    agrees(tl.Schedule(total), v[:3], H=1)


def test_deep_expressions():
    def chain(i):
        value = V[i]
        for n in range(400):
            value = tl.where(i > n % 7, value + V[i - 1 - n % 7], value * 0.5)
        return value

    assert len(agrees(tl.Schedule(tl.Compute((N,), chain)), v[:9]).splitlines()) < 6 * 400


def test_a_plain_sum_of_any_length_needs_no_counter():
    A, k = tl.Placeholder(("N",), name="A"), tl.ReduceAxis("N", name="k")
    s = tl.Schedule(tl.Compute((), lambda: tl.sum(A[k], axis=k), name="S"))
    source, kernel = tl.lower(s).script(), tl.build(s)
    assert "_steps" not in source
    exec(source, module := {})
    for size in (0, 1, 512, 513, 5000):
        module["S"](a := np.full(size, 0.1, np.float32), out := np.empty((), np.float32))
        assert out == kernel(a) == pytest.approx(size / 10, rel=1e-5)


def test_the_members_of_a_tuple_name_what_they_share():
    A = tl.Placeholder(("N",), name="A")
    members = tl.Compute(A.shape, lambda i: tuple(n * tl.sqrt(A[i] * A[i] + 1) for n in (2, 3, 4)))
    assert tl.lower(tl.Schedule(members)).script().count("sqrt(") == 1


def smoothed(x):
    out, level = np.zeros_like(x), 0.0
    for i in range(len(x)):
        level = 0.1 * x[i] + 0.9 * level
        out[i] = level
    return out


def relaxed(u):
    steps, change = 0, 1.0
    while change > 0.05:
        new = (np.roll(u, 1) + u + np.roll(u, -1)) / 3
        u, change, steps = new, np.abs(new - u).max(), steps + 1
    return u, steps


def sorted_until_large(x):
    x = x.copy()
    for i in range(1, len(x)):
        if x[i] > 1:
            break
        j = i
        while j > 0 and x[j - 1] > x[j]:
            x[j], x[j - 1] = x[j - 1], x[j]
            j -= 1
    return x


@pytest.mark.parametrize("function", [smoothed, relaxed, sorted_until_large])
def test_jitted_loops(function):
    x = np.random.default_rng(1).normal(size=150)
    (region,) = tl.jit(function).build(x).kernels
    source = region.script()
    assert max(map(len, source.splitlines())) <= 100
    expected = region.kernel(x)
    expected = expected if isinstance(expected, tuple) else [expected]
    exec(source, module := {})
    module[function.__name__](x, *(found := [np.ones_like(each) for each in expected]))
    np.testing.assert_equal(found, list(expected))


def test_a_long_sum_and_a_while_loop_keep_the_users_names():
    k = tl.ReduceAxis(N, "k")
    assert "+= V[k]" in agrees(tl.Schedule(tl.Compute((), lambda: tl.sum(V[k], k))), v)
    halved = tl.Compute((N,), lambda i: tl.while_loop(lambda x: x > 0.1, lambda x: x / 2, V[i]))
    assert "x / 2.0" in agrees(tl.Schedule(halved), v)


@pytest.mark.parametrize(
    ("values", "text"), [([0.25] * 200, "np.full(200, 0.25"), ([0.0, -0.0], "[0.0, -0.0]")]
)
def test_a_constant_of_one_value_is_written_once(values, text):
    table = tl.Constant(np.float32(values))
    assert text in agrees(tl.Schedule(tl.Compute((N,), lambda i: V[i] * table[i % len(values)])), v)


def test_a_loop_whose_condition_is_no_flag():
    out, step = Buffer("out", INT64, (Int(5),)), Var.fresh("step")
    mark = Store(out, (step,), Int(7, INT64))
    loop = Repeat(step, Int(4), make.eq(Load(out, (step,)), Int(0, INT64)), mark)
    exec(Procedure("f", (), (out,), (), (), loop).script(), module := {})
    for given, expected in (([0, 0, 1, 0, 0], [7, 7, 1, 0, 0]), ([0] * 5, [7, 7, 7, 7, 0])):
        module["f"](found := np.array(given))
        assert found.tolist() == expected


def test_a_copy_of_a_copy_outlives_a_write():
    state, out = Buffer("state", INT64, ()), Buffer("out", INT64, ())
    old, kept = Var.fresh("old", INT64), Var.fresh("kept", INT64)
    one, two = (Store(state, (), Int(n, INT64)) for n in (1, 2))
    body = Block((Allocate(state), one, Let(old, Load(state, ())), Let(kept, old), two, Store(out, (), kept)))
    exec(Procedure("f", (), (out,), (), (), body).script(), module := {})
    module["f"](found := np.zeros((), int))
    assert found == 1


def test_a_literal_exponent_rounds_as_in_the_kernel():
    def powers(i):
        return abs(V[i]) ** 1.5, abs(V[i]) ** tl.where(V[i] > 0, 1.5, 2.5), tl.hypot(3.0, V[i])

    agrees(tl.Schedule(tl.Compute((N,), powers)), np.linspace(-9, 9, 101, dtype="f4"))
