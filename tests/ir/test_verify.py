"""Each rule of the verifier refuses a function that breaks only it."""

import pytest

from tensorlang.ir.expr import (
    TRUE,
    Binary,
    Buffer,
    Call,
    Failure,
    Float,
    Int,
    Load,
    Op,
    Ramp,
    Select,
    Shuffle,
    Var,
    View,
)
from tensorlang.ir.stmt import NOTHING, Allocate, Assert, Block, For, Free, Function, If, Let, LoopKind, Store
from tensorlang.ir.types import FLOAT32, INT8
from tensorlang.ir.verify import MalformedIR, verify

N, i, t = Var.size("N"), Var.fresh("i"), Var.fresh("t", FLOAT32)
A, B, T = (Buffer(name, FLOAT32, (N, Int(8), Int(2))) for name in "ABT")
ZERO, ONE = Int(0), Float(1.0, FLOAT32)


def lanes(count):
    return Ramp(ZERO, Int(1), tuple(range(count)))


def store(value=ONE, index=ZERO, buffer=B, mask=TRUE):
    return Store(buffer, (index,), value, mask)


def loop(body, kind=LoopKind.SERIAL, extent=N, width=0):
    return For(i, ZERO, extent, kind, body, width)


def block(*statements):
    return Block(statements)


def function(body, checks=NOTHING):
    return Function("f", (A,), (B,), (), (N,), body, checks)


def test_accepts_a_sound_function():
    vector = Binary(Op.MUL, Load(A, (i, lanes(8), ZERO), Binary(Op.LT, lanes(8), N)), t)
    body = block(
        Allocate(T),
        Let(t, Load(A, (ZERO,))),
        loop(If(Binary(Op.LT, i, N), store(vector, lanes(8), T))),
        loop(store(Shuffle((vector, ONE), (8,)), i), LoopKind.UNROLL, width=4),
        Free(T),
    )
    verify(function(body, Assert(Binary(Op.GT, N, ZERO), Failure("BoundsError", ("N is ", ""), (N,)))))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (store(Binary(Op.ADD, ONE, ZERO)), "expected float32, found index"),
        (store(Call("copysign", (ONE, ZERO))), "expected float32, found index"),
        (store(Select(TRUE, ONE, ZERO)), "expected float32, found index"),
        (store(ZERO), "expected float32, found index"),
        (store(Binary(Op.AND, ONE, ONE)), "& does not take float32"),
        (store(index=Binary(Op.DIV, N, N)), "/ does not take index"),
        (store(index=Int(1 << 63)), "does not fit index"),
        (store(index=Int(1, INT8)), "expected index, found int8"),
        (store(View(FLOAT32, N)), "differ in width"),
        (store(index=Binary(Op.ADD, lanes(4), lanes(8))), r"\[4, 8\] lanes"),
        (store(Load(A, (lanes(4),))), "several lanes are stored to one element"),
        (store(index=Shuffle((lanes(4),), (4,))), "outside the 4 lanes"),
        (store(mask=ZERO), "expected bool, found index"),
        (store(Load(A, (ZERO,), ZERO)), "expected bool, found index"),
        (store(Select(ZERO, ONE, ONE)), "expected bool, found index"),
        (If(Binary(Op.LT, lanes(4), N), store()), "expected a scalar"),
        (Assert(TRUE, Failure("BoundsError", ("",), (N,))), "cannot stand between"),
        (store(Load(A, (ZERO, ZERO))), "A has rank 3, but 2 indices"),
        (store(buffer=A), "A is an input"),
        (block(loop(store()), store(index=i)), "variable i is not in scope"),
        (loop(store(), extent=i), "variable i is not in scope"),
        (block(block(Let(t, ONE)), store(t)), "variable t is not in scope"),
        (block(Allocate(Buffer("U", FLOAT32, (i,)))), "variable i is not in scope"),
        (block(store(buffer=T), Allocate(T)), "buffer T is not in scope"),
        (block(Allocate(T), Free(T), store(Load(T, (ZERO,)))), "buffer T is not in scope"),
        (loop(store(), LoopKind.VECTORIZE), "width 0 does not bound"),
        (loop(store(), LoopKind.UNROLL, Int(5), 4), "width 4 does not bound"),
    ],
)
def test_refuses(body, message):
    with pytest.raises(MalformedIR, match=message):
        verify(function(body))


def test_checks_touch_no_buffer():
    with pytest.raises(MalformedIR, match="buffer B is not in scope"):
        verify(function(NOTHING, store()))
