"""A row of the table means the same by every route to it."""

import inspect
import pickle

import numpy as np
import pytest

import tensorlang as tl
from tensorlang.mathlib.table import NAMES, PAIRS, TABLE, TypeRule, function_of
from tests.mathlib import kernels, truth
from tests.onnx.models import model

UFUNCS = {name: row.ufunc for name, row in TABLE.items() if isinstance(row.ufunc, np.ufunc)}
ON_FLOATS = [name for name, ufunc in UFUNCS.items() if {"f->", "ff-"} & {each[:3] for each in ufunc.types}]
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


def by_each_name(look_up, names, *pair):
    return tuple(look_up(name)(*operands(name, pair)) for name in names)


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
    if kind == "float16":  # a model computes in float32
        formulas = [lambda *xy, n=n: getattr(tl, n)(*operands(n, xy)).astype("float16") for n in IN_ONNX]
        expected = dict(zip(IN_ONNX, kernels.compute(formulas, *(x.astype("f4") for x in pair)), strict=True))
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
        second = y.astype("int64") if (name, dtype) == ("ldexp", "uint64") else y  # we take either
        pair = operands(name, (x, abs(y % 5).astype(dtype) if name == "pow" else second))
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
    for name in NAMES.keys() & TABLE.keys():
        row = TABLE[name]
        function, operator = getattr(tl, name), getattr(tl.ops, name)
        assert (function.__name__, tuple(inspect.signature(function).parameters)) == (name, row.parameters)
        assert function.__doc__
        assert bool(row.doc) == (row.type_rule is not TypeRule.COMPOSED)
        assert operator.function is function
        assert pickle.loads(pickle.dumps((function, operator))) == (function, operator)


def test_each_ufunc_of_numpy_has_each_of_its_names():
    for name, ufunc in vars(np).items():
        if isinstance(ufunc, np.ufunc) and name != "isnat":
            assert getattr(tl.ops, name) is getattr(tl.ops, function_of(ufunc))
            assert ufunc.signature or getattr(tl, name) is getattr(tl.ops, name).function


@pytest.mark.parametrize("name", PAIRS)
def test_a_function_of_two_results_by_every_route(name):
    ufunc, operator = getattr(np, name), pickle.loads(pickle.dumps(getattr(tl.ops, name)))
    given = (np.float32([-7.5, 0.25, 12, -0.0]), np.float32([2, 3, -5, 1]))[: ufunc.nin]
    expected = ufunc(*given)

    def in_place(*arrays):
        first = arrays[0] * 1
        return ufunc(first, *arrays[1:], out=(first, None))

    first = given[0].copy()
    for found in (
        kernels.evaluate([lambda *x, n=n: ufunc(*x)[n] for n in (0, 1)], *given),
        tl.evaluate(ufunc(*map(tl.Constant, given))),
        operator(*given),
        operator(first, *given[1:], out=(first, np.empty_like(expected[1]))),
        tl.jit(in_place)(*given),
    ):
        assert_same([0, 1], found, expected)
    with pytest.raises(tl.ArgumentError, match="out= takes two arrays"):
        operator(*given, out=first)


@pytest.mark.parametrize(
    ("name", "shapes"),
    [("vecdot", [(2, 1, 4), (3, 4)]), ("matvec", [(3, 4), (2, 4)]), ("vecmat", [(4,), (2, 4, 3)])],
)
def test_the_contractions_among_the_ufuncs(name, shapes):
    ufunc = getattr(np, name, None) or pytest.skip("NumPy has it from 2.2 on")
    a, b = (np.random.default_rng(1).integers(-9, 9, shape).astype("f4") for shape in shapes)
    for found in getattr(tl.ops, name)(a, b), tl.jit(lambda a, b: ufunc(a, b))(a, b):
        np.testing.assert_array_equal(found, ufunc(a, b), strict=True)
    with pytest.raises(tl.ArgumentError, match="the inner sizes"):
        getattr(tl.ops, name)(a[..., :3], b)


def test_arguments_go_by_name_too():
    x = tl.Placeholder((), name="X")
    assert repr(tl.atan2(x=2, y=x)) == repr(tl.atan2(x, 2))
    with pytest.raises(TypeError, match=r"exp\(x\): too many"):
        tl.exp(x, x)
