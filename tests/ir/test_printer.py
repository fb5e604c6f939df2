"""The text of expressions, statements and functions."""

import textwrap

import pytest

import tensorlang as tl
from tensorlang.ir import make
from tensorlang.ir.expr import Buffer, Int, Load, Ramp, Var
from tensorlang.ir.stmt import Allocate, Block, For, Free, Function, If, Let, LoopKind, Store
from tensorlang.ir.types import FLOAT32

X = tl.Placeholder(("N", 20), name="X")
i, k = tl.Var("i"), tl.ReduceAxis("N", name="k")
x = X[i, 0]


@pytest.mark.parametrize(
    ("expr", "text"),
    [
        (x * 124.5 + 0.1, "((X[i, 0] * 124.500000f) + 0.100000001f)"),
        (x.astype("float64") - 0.1, "(float64(X[i, 0]) - 0.1)"),
        (tl.maximum(-x, float("-inf")), "max(-X[i, 0], -inf)"),
        (X[-1, i // 2 % 3], "X[(N - 1), ((i // 2) % 3)]"),
        (
            tl.where(~(x < 0) | True, x.view("int32"), 1),
            "where((~(X[i, 0] < 0.00000000f) | True), view(X[i, 0], int32), 1)",
        ),
        (tl.sum(X[k, i], k), "sum(X[k, i] for k < N)"),
        (tl.argmax(X[k, i], k), "argmax(X[k, i] for k < N)"),
        (tl.reduce(lambda s, v: s - v, k, k, 0), "reduce((a, b) -> ((a - b)), (int64(k)) for k < N, 0)"),
        (tl.Placeholder((), name="a b\n") + tl.Placeholder((), name="größe"), "('a b\\n' + größe)"),
        (i + tl.Var("i"), "(i + i_1)"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_expressions(expr, text):
    assert str(expr) == text


def test_function():
    N, row, other, t = Var.size("N"), Var.fresh("i"), Var.fresh("i"), Var.fresh("t", FLOAT32)
    out, scratch = Buffer("X", FLOAT32, (N,)), Buffer("T", FLOAT32, (Int(8),))
    lanes = Ramp(Int(0), Int(1), tuple(range(8)))
    body = (
        Allocate(scratch),
        Let(t, Load(X.buffer, (row, Int(0)))),
        For(other, Int(0), Int(8), LoopKind.VECTORIZE, Store(scratch, (other,), t), 8),
        If(make.lt(row, 3), Store(out, (lanes,), Load(scratch, (lanes,)), make.lt(lanes, N)), Free(scratch)),
    )
    function = Function(
        "f", (X.buffer,), (out,), (), (N,), For(row, Int(0), N, LoopKind.PARALLEL, Block(body))
    )
    assert str(function) == textwrap.dedent("""\
        function f (X, X_1)
        {
          parallel for (i, 0, N)
          {
            allocate T: float32[8]
            let t = X[i, 0]
            vectorize[8] for (i_1, 0, 8)
            {
              T[i_1] = t
            }
            if (i < 3)
            {
              X_1[ramp(0, 1, 8) if (ramp(0, 1, 8) < N)] = T[ramp(0, 1, 8)]
            }
            else
            {
              free T
            }
          }
        }""")


def test_long_shared_text_gets_a_name():
    long = sum(X[i, n] for n in range(9))
    assert str(long * long) == f"let t0 = {long}\n(t0 * t0)"
