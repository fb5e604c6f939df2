"""Interning, traversal and linear forms, on deep and shared expressions too."""

import functools
import math
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

import tensorlang as tl
from tensorlang.ir import make
from tensorlang.ir.expr import TRUE, Binary, Float, Int, Op, Select, Var
from tensorlang.ir.linear import Linear, normal_form
from tensorlang.ir.traverse import replace_nodes, rewrite, substitute, walk
from tensorlang.ir.types import FLOAT32, FLOAT64, INT32

i, j = Var.fresh("i"), Var.fresh("j")


def deep(start, levels=5000):
    return functools.reduce(lambda total, _: Binary(Op.ADD, total, Int(1)), range(levels), start)


def shared(start):
    return functools.reduce(lambda half, _: Binary(Op.ADD, half, half), range(500), start)


def test_equal_nodes_are_one_object():
    assert Binary(Op.ADD, i, Int(1)) is make.add(i, 1)
    assert Select(TRUE, i, j) is Select(TRUE, i, otherwise=j, rare=False)
    assert Float(math.nan, FLOAT32) is Float(float("nan"), FLOAT32)
    assert Var.size("N") is Var.size("N")
    loaded, total = pickle.loads(pickle.dumps((i, make.add(i, Var.size("N")))))
    assert total is make.add(loaded, Var.size("N"))
    assert loaded is not i


def test_nodes_that_python_finds_equal_stay_apart():
    nodes = [Int(0), Int(0, INT32), Float(0.0, FLOAT32), Float(-0.0, FLOAT32), Float(0.0, FLOAT64)]
    assert len({*nodes, i, Var.fresh("i"), Var.size("i")}) == 8


def test_threads_agree():
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(deep, [j] * 4, [1000] * 4))) == 1


def test_nodes_are_immutable():
    with pytest.raises(AttributeError):
        i.name = "k"


def test_a_deep_expression_is_freed():
    start = make.mul(i, j)
    alive = weakref.ref(start)
    deep(start, 20_000)
    del start
    assert alive() is None


@pytest.mark.parametrize(("build", "nodes", "value"), [(deep, 5002, 5000), (shared, 501, 0)])
def test_traversals_visit_each_node_once(build, nodes, value):
    expr = build(i)
    assert len(list(walk(expr))) == nodes
    assert substitute(expr, {i: j}) is build(j)
    assert rewrite(substitute(expr, {i: Int(0)}), make.fold) is Int(value)
    assert Linear.of(expr).constant == value
    assert len(str(expr)) < 50 * nodes


def test_substitution_is_simultaneous_and_skips_a_closed_reduction():
    assert substitute(make.sub(i, j), {i: j, j: i}) is make.sub(j, i)
    k = tl.ReduceAxis(4)
    total = tl.sum(k, k).node
    assert not total.variables and substitute(total, {k.node: i}) is total


def test_replacement_takes_the_outermost():
    inner = make.add(i, 1)
    assert replace_nodes(make.mul(inner, i), {inner: j, i: Int(7)}) is Binary(Op.MUL, j, Int(7))


@pytest.mark.parametrize(
    ("fn", "text"),
    [
        (lambda x, y: (x + 3) - x, "3"),
        (lambda x, y: 1 + y + 4 * (x - 1), "(((4 * x) + y) - 3)"),
        (lambda x, y: -x + 7, "(7 - x)"),
        (lambda x, y: x // 2 + y - x // 2, "y"),
    ],
)
def test_normal_form(fn, text):
    assert str(normal_form(fn(tl.Var("x"), tl.Var("y")).node)) == text
