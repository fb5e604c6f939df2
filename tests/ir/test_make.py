"""Folding keeps NumPy's bits."""

import itertools

import numpy as np
import pytest

from tensorlang.ir import make
from tensorlang.ir.expr import COMPARISONS, Binary, Call, Cast, Float, Int, Op, Var
from tensorlang.ir.traverse import rewrite, substitute
from tensorlang.ir.types import BOOL, ELEMENT_TYPES, FLOAT32
from tensorlang.reference import arithmetic
from tests.lang.samples import TYPES, assert_same_bits, edge_values


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def operations_on(dtype):
    if dtype == BOOL:
        return [Op.AND, Op.OR, Op.XOR, *sorted(COMPARISONS)]
    return [
        op
        for op in Op
        if op not in ((Op.AND, Op.OR, Op.XOR, Op.SHL, Op.SHR) if dtype.is_float else (Op.DIV,))
    ]


def constants(values):
    return [make.const(value, ELEMENT_TYPES[values.dtype.name]) for value in values.tolist()]


def as_array(nodes):
    assert all(isinstance(node, Int | Float) for node in nodes)
    return np.array([node.value for node in nodes], nodes[0].dtype.numpy)


@pytest.mark.parametrize("name", TYPES)
def test_binary_operations_with_either_operand_known_first(name):
    values, dtype = edge_values(name), ELEMENT_TYPES[name]
    x, pairs = Var.fresh("x", dtype), list(itertools.product(constants(values), repeat=2))

    def finished(partial, value):
        return rewrite(substitute(partial, {x: value}), make.fold)

    for op in operations_on(dtype):
        expected = arithmetic.OPERATIONS[op].outer(values, values).ravel()
        for folded in (
            [make.binary(op, a, b) for a, b in pairs],
            [finished(make.binary(op, x, b), a) for a, b in pairs],
            [finished(make.binary(op, a, x), b) for a, b in pairs],
        ):
            zero = values.dtype.type(0)  # adding it hides which zero a minimum picks
            sides = (side + zero if op in (Op.MIN, Op.MAX) else side for side in (as_array(folded), expected))
            assert_same_bits(*sides, op)


@pytest.mark.parametrize(("source", "middle"), list(itertools.product(TYPES, TYPES)))
def test_casts_there_and_back(source, middle):
    values, narrow, wide = edge_values(source), ELEMENT_TYPES[source], ELEMENT_TYPES[middle]
    there = arithmetic.cast(values, narrow, wide)
    for constant, expected in zip(constants(values), there, strict=True):
        folded = make.cast(wide, constant)
        if isinstance(folded, Cast):
            assert abs(constant.value) >= 2**53
        else:
            assert_same_bits(as_array([folded])[0], expected)
    x = Var.fresh("x", narrow)
    if make.cast(narrow, make.cast(wide, x)) is x:
        assert_same_bits(arithmetic.cast(there, wide, narrow), values)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        *itertools.product(["negative", "abs"], ["int8", "int64", "float32"]),
        ("sqrt", "float16"),
        ("sqrt", "float32"),
    ],
)
def test_calls(name, dtype):
    values = edge_values(dtype)
    values = values[values >= 0] if name == "sqrt" else values
    folded = [make.fold(Call(name, (constant,))) for constant in constants(values)]
    assert_same_bits(as_array(folded), getattr(np, name)(values))


def test_only_neutral_constants_are_dropped():
    x = Var.fresh("x", FLOAT32)
    assert make.mul(x, 1) is x and make.sub(x, 0) is x
    assert isinstance(make.add(x, 0), Binary) and isinstance(make.mul(x, 0), Binary)


def test_negating_a_float_comparison_respects_nan():
    x, i = Var.fresh("x", FLOAT32), Var.fresh("i")
    assert make.negate(make.lt(i, 3)) is make.ge(i, 3)
    assert make.negate(make.lt(x, 3)) is Call("invert", (make.lt(x, 3),))
