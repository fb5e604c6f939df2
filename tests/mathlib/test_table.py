"""A row of the table means the same by every route to it."""

import inspect
import pickle

import numpy as np
import pytest

import tensorlang as tl
from tensorlang.mathlib.table import TABLE, TypeRule
from tests.mathlib import kernels, truth
from tests.onnx.models import model

UFUNCS = {name: row.ufunc for name, row in TABLE.items() if isinstance(row.ufunc, np.ufunc)}
ON_FLOATS = [name for name, ufunc in UFUNCS.items() if any(each[0] == "f" for each in ufunc.types)]
IN_ONNX = {
    **{
        name: name.title()
        for name in [
            "abs",
            "ceil",
            "floor",
            "sign",
            "sqrt",
            "reciprocal",
            "exp",
            "log",
            "erf",
            "sigmoid",
            "pow",
        ]
    },
    **{name: name.title() for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]},
    **{f"arc{name}": f"A{name}" for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]},
    "rint": "Round",
    "negative": "Neg",
    "hardswish": "HardSwish",
    "fmod": "Mod<fmod = 1>",
}


def operands(name, pair):
    return pair[: len(TABLE[name].parameters)]


def by_each_name(function_of, names, *pair):
    return tuple(function_of(name)(*operands(name, pair)) for name in names)


@pytest.fixture(scope="module", params=["float16", "float32", "float64"])
def in_a_compute(request):
    """Two inputs, and what each function gives for them."""
    x = truth.every_value("f2")[::23] if request.param == "float16" else truth.hard_inputs(request.param, 200)
    pair, names = (x.copy(), np.random.default_rng(0).permutation(x)), list({*ON_FLOATS, *IN_ONNX})
    formulas = [lambda *pair, name=name: getattr(tl, name)(*operands(name, pair)) for name in sorted(names)]
    return pair, dict(zip(sorted(names), kernels.compute(formulas, *pair), strict=True))


def assert_same(names, results, expected):
    for name, found in zip(names, results, strict=True):
        try:
            truth.assert_same_bits(found, expected[name])
        except AssertionError as error:
            raise AssertionError(f"{name}: {error}") from None


def test_under_jit(in_a_compute):
    pair, expected = in_a_compute
    assert_same(ON_FLOATS, tl.jit(lambda x, y: by_each_name(UFUNCS.get, ON_FLOATS, x, y))(*pair), expected)


def test_in_onnx(in_a_compute):
    pair, expected = in_a_compute
    kind = {2: "float16", 4: "float", 8: "double"}[pair[0].itemsize]
    outputs = ", ".join(f"{kind}[n] {name}_" for name in IN_ONNX)
    nodes = " ".join(f"{name}_ = {op}({', '.join(operands(name, 'xy'))})" for name, op in IN_ONNX.items())
    graph = tl.onnx.load(model(f"m ({kind}[n] x, {kind}[n] y) => ({outputs}) {{ {nodes} }}"))
    assert_same(IN_ONNX, tl.build(graph)(*pair), expected)


def test_as_operators(in_a_compute):
    pair, expected = in_a_compute
    names = ["sinh", "tan", "log10", "arctanh", "fmax"]
    assert_same(names, by_each_name(vars(tl.ops).get, names, *pair), expected)


def test_a_ufunc_on_a_graph_records_the_operator_of_its_row():
    g = tl.Graph()
    x = g.input(3, "int16")
    assert [each.node.op for each in by_each_name(UFUNCS.get, UFUNCS, x, x)] == list(UFUNCS)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int32", "uint64", "float32"])
def test_each_ufunc_gives_numpys_type_and_value(dtype):
    values = np.array([1, 2, 3, 7, 100, -1, -2, -7, -128, 0]).astype(dtype)
    x, y = (grid.ravel() for grid in np.meshgrid(values, values))
    for name, ufunc in UFUNCS.items():
        pair = operands(name, (x, abs(y % 5).astype(dtype) if name == "pow" else y))
        try:
            with np.errstate(all="ignore"):
                expected = ufunc(*pair)
        except TypeError:
            with pytest.raises(tl.DefinitionError):
                kernels.evaluate([getattr(tl, name)], *pair)
            continue
        (found,) = kernels.evaluate([getattr(tl, name)], *pair)
        is_defined = (x != 0) | (name != "reciprocal") | (expected.dtype.kind == "f")
        error = 2 * np.finfo(expected.dtype).eps if expected.dtype.kind == "f" else 0
        np.testing.assert_allclose(found[is_defined], expected[is_defined], error, err_msg=name, strict=True)


def test_each_row_is_a_function_and_an_operator():
    for name, row in TABLE.items():
        function, operator = getattr(tl, name), getattr(tl.ops, name)
        assert (function.__name__, tuple(inspect.signature(function).parameters)) == (name, row.parameters)
        assert function.__doc__
        assert bool(row.doc) == (row.type_rule is not TypeRule.COMPOSED)
        assert operator.function is function
        assert pickle.loads(pickle.dumps((function, operator))) == (function, operator)


def test_arguments_go_by_name_too():
    x = tl.Placeholder((), name="X")
    assert repr(tl.atan2(x=2, y=x)) == repr(tl.atan2(x, 2))
    with pytest.raises(TypeError, match=r"exp\(x\): too many"):
        tl.exp(x, x)
