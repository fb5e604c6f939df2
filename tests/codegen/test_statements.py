import numpy as np
import pytest

from tensorlang.errors import BoundsError
from tensorlang.ir import make
from tensorlang.ir.expr import Binary, Cast, Failure, Int, Op, Select, Var
from tensorlang.ir.stmt import Allocate, Assert, For, If, Let, LoopKind
from tensorlang.ir.types import INDEX, INT32, INT64
from tensorlang.runtime.host import host_target
from tests.codegen.handmade import (
    N,
    block,
    buffer,
    dense,
    elementwise,
    function,
    kernel,
    llvm_ir,
    load,
    loop,
    parallel,
    store,
)

A, B = buffer("A", INT64), buffer("B", INT64)


def number(value):
    return Int(value, INT64)


def run(body, size=4, initial=0):
    return kernel(function([A], [B], body))(np.arange(size), np.full(size, initial)).tolist()


def test_a_load_is_repeated_after_a_store_and_a_let_is_not():
    before, plus_one = Var.fresh("before", INT64), make.add(load(B, 0), 1)
    body = block(Let(before, plus_one), store(B, 0, plus_one), store(B, 1, plus_one), store(B, 2, before))
    assert run(body, initial=10) == [11, 12, 11, 10]


@pytest.mark.parametrize("kind", [LoopKind.SERIAL, LoopKind.PARALLEL])
def test_a_load_does_not_outlive_a_loop_that_stores(kind):
    plus_one = make.add(load(B, 0), 1)
    repeats = 3 if kind is LoopKind.SERIAL else 1
    body = block(
        Let(Var.fresh("x", INT64), plus_one),
        loop(repeats, lambda _: store(B, 0, plus_one), kind),
        store(B, 1, plus_one),
    )
    assert run(body) == [repeats, repeats + 1, 0, 0]


@pytest.mark.parametrize(("size", "expected"), [(2, [5, 6]), (3, [0, 1, 1])])
def test_a_load_does_not_outlive_a_branch_that_stores(size, expected):
    plus_one = make.add(load(B, 0), 1)
    branch = If(make.eq(N, 2), store(B, 0, number(5)), store(B, 2, plus_one))
    assert run(block(Let(Var.fresh("x", INT64), plus_one), branch, store(B, 1, plus_one)), size) == expected


def test_names_may_be_bound_again():
    x, tile = Var.fresh("x", INT64), buffer("T", INT64, 1)
    total = make.add(make.mul(x, 10), load(tile, 0))

    def scope(n, *inner):
        return block(Let(x, number(n)), Allocate(tile, on_stack=n != 2), store(tile, 0, number(n)), *inner)

    body = block(
        scope(1, store(B, 0, total), scope(2, store(B, 1, total)), store(B, 2, total)),
        scope(3, store(B, 3, total)),
    )
    assert run(body) == [11, 22, 11, 33]


@pytest.mark.parametrize("kind", [LoopKind.SERIAL, LoopKind.PARALLEL])
def test_loops_start_anywhere_and_may_be_empty(kind):
    i = Var.fresh("i")
    fill = store(B, make.add(i, 2), Cast(INT64, i))
    body = block(For(i, Int(-1), Int(3), kind, fill), For(i, Int(-2), make.sub(N, 9), kind, fill))
    assert run(body, 5, initial=7) == [7, -1, 0, 1, 7]


def test_tasks_capture_values_and_stack_buffers():
    flag, value, tile = (
        Var.fresh("flag", make.lt(N, 9).dtype),
        Var.fresh("value", INT64),
        buffer("T", INT64, 1),
    )
    body = block(
        Let(flag, make.lt(N, 9)),
        Let(value, load(A, 3)),
        Allocate(tile, on_stack=True),
        store(tile, 0, number(100)),
        parallel(
            2,
            lambda i: parallel(
                2,
                lambda j: store(
                    B, make.add(make.mul(i, 2), j), Select(flag, make.add(value, load(tile, 0)), number(0))
                ),
            ),
        ),
    )
    assert run(body) == [103] * 4


@pytest.mark.parametrize("lanes", [1, 8])
def test_rare_selects(lanes):
    def formula(a):
        shared = make.mul(a, a)
        value = shared
        for limit in (40, 30, 20, 10):
            value = Select(make.gt(a, limit), make.add(value, 1), make.const(limit, INT32), rare=True)
        return [value, shared]

    a = np.arange(50, dtype="i4")
    value, shared = kernel(elementwise(formula, [INT32], lanes))(a)
    np.testing.assert_array_equal(shared, a * a)
    np.testing.assert_array_equal(
        value, np.select([a > 40, a > 30, a > 20, a > 10], [a * a + 4, 43, 32, 21], 10)
    )


@pytest.mark.parametrize("lanes", [1, 8])
def test_an_assert_reports_its_first_failing_lane(lanes):
    a, b = buffer("A", INT32), buffer("B", INT32)

    def body(i):
        index = dense(make.mul(i, lanes), lanes)
        value = load(a, index)
        failure = Failure("BoundsError", ("A[", "] is {", "} of ", " %s"), (index, Cast(INDEX, value), N))
        return block(Assert(make.ge(value, 0), failure), store(b, index, value))

    checked = kernel(function([a], [b], loop(make.floordiv(N, lanes), body)))
    data = np.arange(16, dtype="i4")
    np.testing.assert_array_equal(checked(data), data)
    data[[11, 13]] = -5, -6
    for call in (lambda: checked(data), lambda: checked(A=data)):
        with pytest.raises(BoundsError, match=r"^A\[11\] is \{-5\} of 16 %s \(In kernel f\.\)$"):
            call()


def test_deep_expressions():
    def formula(a):
        value = a
        for n in range(6000):
            value = Binary(Op.XOR if n % 2 else Op.ADD, value, a)
        return value

    expected = a = np.arange(5)
    for n in range(6000):
        expected = expected ^ a if n % 2 else expected + a
    np.testing.assert_array_equal(kernel(elementwise(formula, [INT64], tail=False))(a), expected)


def test_deep_nests():
    body = store(B, 0, number(1))
    for _ in range(75):
        body = For(Var.fresh("i"), Int(0), Int(1), LoopKind.SERIAL, block(If(make.gt(N, 0), body)))
    assert run(body, 1) == [1]


def test_shared_values_are_emitted_once_across_stores():
    value = load(A, 0)
    for _ in range(200):
        value = Binary(Op.MUL, value, value)
    text = llvm_ir(function([A], [B], block(*[store(B, n, value) for n in range(50)])), host_target())
    assert text.count("= mul ") == 200


def test_chains_of_rare_selects_do_not_explode():
    value = load(A, 0)
    for n in range(20):
        sides = [
            Select(make.eq(N, 2 * n + side), make.add(value, 1), number(0), rare=True) for side in (0, 1)
        ]
        value = make.add(*sides)
    text = llvm_ir(function([A], [B], store(B, 0, value)), host_target())
    assert text.count("\n") < 20_000
