"""Each element function's first and second derivatives, against sympy's."""

import inspect

import numpy as np
import pytest
import sympy as sp

import tensorlang as tl
from tensorlang.mathlib.complex_numbers import OPERATIONS
from tensorlang.mathlib.table import NAMES, TABLE, TypeRule

x, y, z = SYMBOLS = sp.symbols("x y z", real=True)
REAL = {"x": [-7.3, -2.6, -0.8, -0.3, 0.2, 0.6, 1.4, 3.7, 11.1]}
REAL |= {"y": [1.7, -0.4, 2.2, -1.3, 0.9, 0.35, 2.9, -2.1, 0.5], "z": [2.5, 1.5, 3, 0.1, 4, 0.5, 3.5, 5, 12]}
COMPLEX = {
    "x": [0.3 + 0.4j, -1.7 + 0.2j, -0.5 - 2j, 2 - 0.1j],
    "y": [1 - 1j, 0.1 + 0.5j, 2 + 0.3j, -0.4 + 0.1j],
}


def where(condition, a, b):
    return sp.Piecewise((a, condition), (b, True))


# Each is constant near every point.
FLOOR, TRUNCATED, EXPONENT = sp.symbols("floor truncated exponent")
CONSTANTS = {
    FLOOR: lambda a, b: np.floor(a / b),
    TRUNCATED: lambda a, b: np.trunc(a / b),
    EXPONENT: lambda a, b: np.frexp(a)[1],
}
SIZE, SIGMOID = where(x > 0, x, -x), 1 / (1 + sp.exp(-x))
FORMULAS = {
    **{name: getattr(sp, name)(x) for name in "sqrt exp log sin cos tan sinh cosh tanh erf erfc".split()},  # noqa: SIM905
    **{f"arc{name}": getattr(sp, f"a{name}")(x) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "add": x + y,
    "subtract": x - y,
    "multiply": x * y,
    "divide": x / y,
    "fma": x * y + z,
    "remainder": x - y * FLOOR,
    "fmod": x - y * TRUNCATED,
    "negative": -x,
    "reciprocal": 1 / x,
    **dict.fromkeys(("positive", "real", "conjugate", "nextafter"), x),
    **dict.fromkeys(("abs", "fabs"), SIZE),
    **dict.fromkeys(("minimum", "fmin"), where(x < y, x, y)),
    **dict.fromkeys(("maximum", "fmax"), where(x > y, x, y)),
    **dict.fromkeys(("pow", "float_power"), x**y),
    **dict.fromkeys(("deg2rad", "radians"), x * sp.pi / 180),
    **dict.fromkeys(("rad2deg", "degrees"), x * 180 / sp.pi),
    **dict.fromkeys(("floor_divide", "sign", "heaviside", "imag", "angle", "spacing"), sp.S.Zero),
    **dict.fromkeys(("rint", "floor", "ceil", "trunc"), sp.S.Zero),
    "copysign": where(y > 0, SIZE, -SIZE),
    "clip": where(where(x > y, x, y) < z, where(x > y, x, y), z),
    "where": y,
    "ldexp": 8 * x,
    "convert": x,
    "frexp": x / 2**EXPONENT,
    "modf": x,
    "divmod": x - y * FLOOR,
    "square": x**2,
    "hypot": sp.sqrt(x**2 + y**2),
    "rsqrt": 1 / sp.sqrt(x),
    "cbrt": where(x > 0, 1, -1) * SIZE ** sp.Rational(1, 3),
    "exp2": 2**x,
    "expm1": sp.exp(x) - 1,
    "log2": sp.log(x, 2),
    "log10": sp.log(x, 10),
    "log1p": sp.log(1 + x),
    "logaddexp": sp.log(sp.exp(x) + sp.exp(y)),
    "logaddexp2": sp.log(2**x + 2**y, 2),
    "atan2": sp.atan2(x, y),
    "gammaln": sp.loggamma(x),
    "sigmoid": SIGMOID,
    "gelu": x * (1 + sp.erf(x / sp.sqrt(2))) / 2,
    "hardswish": where(x < -3, 0, where(x > 3, x, x * (x + 3) / 6)),
    "elu": where(x > 0, x, y * (sp.exp(x) - 1)),
    "leaky_relu": where(x < 0, y * x, x),
}
CALLS = {
    "ldexp": lambda a: tl.ldexp(a, 3),
    "convert": lambda a: tl.convert(a, "float64"),
    "frexp": lambda a: tl.frexp(a)[0],
    "modf": lambda a: sum(tl.modf(a)),
    "divmod": lambda a, b: sum(tl.divmod(a, b)),
}


def check(name, points, dtype):
    function = CALLS.get(name, getattr(tl, name))
    symbols = SYMBOLS[: len(inspect.signature(function).parameters)]
    given = {tl.Placeholder(len(points["x"]), dtype): np.array(points[str(each)], dtype) for each in symbols}
    inputs, ones = list(given), np.ones(len(points["x"]))
    result = tl.Compute(ones.shape, lambda i: function(*(each[i] for each in inputs)))
    first = tl.grad(result, inputs, ones)
    second = tl.grad(first[-1], inputs, ones)
    values, *found = tl.evaluate([result, *first, *second], given)
    slopes = [sp.diff(FORMULAS[name], each) for each in symbols]
    slopes += [sp.diff(slopes[-1], each) for each in symbols]
    compared = 0
    for slope, ours in zip(slopes, found, strict=True):
        evaluate = sp.lambdify([*SYMBOLS[: len(symbols)], *CONSTANTS], slope, "mpmath")
        for n in np.flatnonzero(np.isfinite(values)):
            point = [points[str(each)][n] for each in symbols]
            constants = [float(each(point[0].real, point[-1].real)) for each in CONSTANTS.values()]
            expected = complex(evaluate(*point, *constants))
            assert ours[n] == pytest.approx(expected, rel=1e-11, abs=1e-14), (slope, point)
            compared += 1
    assert compared >= 3 * len(slopes)


@pytest.mark.parametrize("name", FORMULAS)
def test_of_real_numbers(name):
    check(name, REAL, "float64")


@pytest.mark.parametrize("name", sorted(OPERATIONS.keys() & FORMULAS.keys() - {"conjugate", "sign"}))
def test_of_complex_numbers(name):
    check(name, COMPLEX, "complex128")


def test_each_function_that_gives_a_float_is_covered():
    def gives_a_float(name):
        function, element = getattr(tl, name), tl.Placeholder(())
        try:
            return function(*[element] * len(inspect.signature(function).parameters)).dtype.kind == "f"
        except tl.DefinitionError:
            return False

    assert not [name for name in set(NAMES.values()) - FORMULAS.keys() if gives_a_float(name)]
    lacking = {name for name, row in TABLE.items() if row.type_rule is TypeRule.FLOAT and not row.derivative}
    assert lacking == {"box_muller"}  # whose arguments come of integers


def test_where_there_is_no_one_derivative():
    X, Y = (tl.Placeholder((), "float64") for _ in range(2))
    for value, expected in [
        (tl.abs(X), (0, 0)),
        (tl.maximum(X, Y), (0.5, 0.5)),
        (tl.hypot(X, Y), (0, 0)),
        (X**Y, (0, 0)),
        (tl.sqrt(X), (np.inf, 0)),
        (tl.maximum(tl.log(X), Y), (0, 1)),
        (tl.logaddexp(X - np.inf, Y - np.inf), (0.5, 0.5)),
    ]:
        assert tl.evaluate(tl.grad(value, [X, Y]), {X: 0.0, Y: 0.0}) == expected, value
