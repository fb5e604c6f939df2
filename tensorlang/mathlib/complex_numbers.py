"""Complex arithmetic and functions, on the two parts of each number."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import NamedTuple, cast

from tensorlang.ir.expr import Binary, Call, Cast, Complex, Expr, Op, Select
from tensorlang.ir.node import IRNode
from tensorlang.ir.types import FLOAT32, FLOAT64
from tensorlang.mathlib import exponential, logarithm, powers, rounding, trigonometric
from tensorlang.mathlib.floats import MathContext, any_exact_sum, exact_product, exceeds, format_of
from tensorlang.mathlib.lane import Lane, at_least, at_most, call, constant, copysign, muladd, rarely, where
from tensorlang.target import Target


class Parts(NamedTuple):
    real: Lane
    imag: Lane

    def each(self, change: Callable[..., Lane], *others: Parts) -> Parts:
        return Parts(*map(change, self, *others))

    def scaled(self, factor: Lane | float) -> Parts:
        return self.each(lambda part: part * factor)

    @property
    def larger(self) -> Lane:
        """The magnitude of the larger part."""
        return at_least(abs(self.real), abs(self.imag))

    @property
    def is_zero(self) -> Lane:
        return self.real.equals(0) & self.imag.equals(0)

    @property
    def is_infinite(self) -> Lane:
        return abs(self.real).equals(math.inf) | abs(self.imag).equals(math.inf)

    @property
    def swapped(self) -> Parts:
        """`i conj(z)`, which takes an odd circular function to its hyperbolic one, and back."""
        return Parts(self.imag, self.real)


Function = Callable[..., Parts]


def multiply(context: MathContext, z: Parts, w: Parts) -> Parts:
    return Parts(muladd(z.real, w.real, -(z.imag * w.imag)), muladd(z.real, w.imag, z.imag * w.real))


def multiply_add(context: MathContext, z: Parts, w: Parts, total: Parts) -> Parts:
    return Parts(
        muladd(-z.imag, w.imag, muladd(z.real, w.real, total.real)),
        muladd(z.imag, w.real, muladd(z.real, w.imag, total.imag)),
    )


def divide(context: MathContext, z: Parts, w: Parts) -> Parts:
    """Smith's method, as in NumPy. Near the ends of the range, each side is scaled first."""
    layout = format_of(z.real)
    huge, tiny = 2.0 ** (layout.bias - 3), 2.0 ** (layout.precision - layout.bias)

    def scale(size: Lane) -> Lane:
        return where(size > huge, 2.0**-4, where(size < tiny, 2.0 ** (2 * layout.precision), size.like(1)))

    above, below = scale(z.larger), scale(w.larger)
    far = _smith(z.scaled(above), w.scaled(below)).scaled(below / above)
    far = z.each(lambda part, other: where(w.is_zero, part / abs(w.real), other), far)
    is_far = (at_least(z.larger, w.larger) > huge) | (w.larger < tiny) | ((z.larger < tiny) & (z.larger > 0))
    return far.each(functools.partial(rarely, is_far), _smith(z, w))


def _smith(z: Parts, w: Parts) -> Parts:
    is_flat = abs(w.real) >= abs(w.imag)
    major, minor = where(is_flat, w.real, w.imag), where(is_flat, w.imag, w.real)
    ratio = minor / major
    a, b = z.scaled(ratio)
    top = Parts(where(is_flat, z.real + b, a + z.imag), where(is_flat, z.imag - a, b - z.real))
    return top.scaled(1 / (major + minor * ratio))


def sign(context: MathContext, z: Parts) -> Parts:
    """One infinite part gives the direction, and two give none."""
    finite = z.scaled(where(z.larger > 1, 0.25, z.real.like(2.0 ** format_of(z.real).precision)))
    size = powers.hypot(context, *finite)
    unit = finite.each(lambda part: where(z.is_zero, 0, part / size))
    is_axis = abs(z.real).equals(math.inf) ^ abs(z.imag).equals(math.inf)
    return z.each(
        lambda part, other: where(is_axis, where(abs(part).equals(math.inf), copysign(1, part), 0), other),
        unit,
    )


def sqrt(context: MathContext, z: Parts) -> Parts:
    layout, size = format_of(z.real), z.larger
    is_huge, is_tiny = size > 2.0 ** (layout.bias - 3), size < 2.0 ** (layout.precision - layout.bias)
    a, b = z.scaled(where(is_huge, 2.0**-4, where(is_tiny, 4.0**layout.precision, size.like(1))))
    major = call("sqrt", (abs(a) + powers.hypot(context, a, b)) * 0.5)
    major *= where(is_huge, 4, where(is_tiny, 2.0**-layout.precision, size.like(1)))
    minor = where(z.is_zero, 0, where(abs(z.imag).equals(math.inf), math.inf, abs(z.imag) / (major * 2)))
    major = where(z.is_infinite, math.inf, major)  # even beside a NaN
    return Parts(where(z.real < 0, minor, major), copysign(where(z.real < 0, major, minor), z.imag))


def exp(context: MathContext, z: Parts) -> Parts:
    """Where the magnitude alone would overflow, it is applied in two halves."""
    is_huge = z.real > (format_of(z.real).bias - 1) * math.log(2)
    size = exponential.exp(context, where(is_huge, z.real * 0.5, z.real))
    return _polar(context, size, z.imag).each(
        lambda part: where(is_huge & part.differs(0), part * size, part)
    )


def exp2(context: MathContext, z: Parts) -> Parts:
    return _polar(context, exponential.exp2(context, z.real), z.imag * math.log(2))


def expm1(context: MathContext, z: Parts) -> Parts:
    half_sine = trigonometric.sin(context, z.imag * 0.5)
    growth = exponential.expm1(context, z.real) * trigonometric.cos(context, z.imag)
    return Parts(muladd(half_sine * -2, half_sine, growth), exp(context, z).imag)


def _polar(context: MathContext, size: Lane, angle: Lane) -> Parts:
    """A size of 0 or infinity shows, though the angle is not finite."""
    real, imag = (_times(size, wave(context, angle)) for wave in (trigonometric.cos, trigonometric.sin))
    return Parts(_kept_infinite(size, real), imag)


def _times(a: Lane, b: Lane) -> Lane:
    """A product in which zero outweighs infinity and NaN."""
    product = a * b
    return where(
        product.differs(product) & (a.equals(0) | b.equals(0)), copysign(0, a) * copysign(1, b), product
    )


def _kept_infinite(size: Lane, part: Lane) -> Lane:
    return where(part.differs(part) & abs(size).equals(math.inf), math.inf, part)


def log(context: MathContext, z: Parts) -> Parts:
    """The squared magnitude is a sum of two floats, so that nothing is lost near the unit circle."""
    bias = format_of(z.real).bias
    is_huge, is_tiny, shift = z.larger > 2.0 ** (bias // 3), z.larger < 2.0 ** -(bias // 3), 3 * bias // 4
    a, b = z.scaled(where(is_huge, 2.0**-shift, where(is_tiny, 2.0**shift, z.real.like(1))))
    (first, first_low), (second, second_low) = exact_product(context, a, a), exact_product(context, b, b)
    square, lost = any_exact_sum(first, second)
    doubled = logarithm.log(context, square) + _small((lost + (first_low + second_low)) / square)
    unscaling = where(is_huge, shift * math.log(2), where(is_tiny, -shift * math.log(2), a.like(0)))
    real = where(z.is_infinite, math.inf, muladd(doubled, 0.5, unscaling))
    return Parts(real, trigonometric.atan2(context, z.imag, z.real))


def log1p(context: MathContext, z: Parts) -> Parts:
    """`log(1 + z)`, and the derivative times what the sum has lost."""
    a, lost = any_exact_sum(z.real, z.real.like(1))
    real, imag = log(context, Parts(a, z.imag))
    return Parts(real + _small(lost * a / muladd(a, a, z.imag * z.imag)), imag)


def _small(correction: Lane) -> Lane:
    """Nothing, where a zero or an infinity has made it meaningless."""
    return where(abs(correction) < 1, correction, 0)


def power(context: MathContext, z: Parts, w: Parts) -> Parts:
    """The exponential multiplies the error of the logarithm, so complex64 is computed in complex128."""
    wide = MathContext(FLOAT64, context.target)
    base, exponent = (each.each(lambda part: part.astype(FLOAT64)) for each in (z, w))
    result = exp(wide, multiply(wide, exponent, log(wide, base))).each(
        lambda part: part.astype(context.dtype)
    )
    result = result.each(lambda part: where(z.is_zero, where(w.real > 0, 0, part.like(math.nan)), part))
    return Parts(where(w.is_zero, 1, result.real), where(w.is_zero, 0, result.imag))


def sinh(context: MathContext, z: Parts) -> Parts:
    return _hyperbolic(context, z, exponential.sinh, exponential.cosh)


def cosh(context: MathContext, z: Parts) -> Parts:
    return _hyperbolic(context, z, exponential.cosh, exponential.sinh)


def _hyperbolic(
    context: MathContext, z: Parts, own: Callable[..., Lane], other: Callable[..., Lane]
) -> Parts:
    """Beyond where they overflow, each is half of `exp(|x|)`, which is applied in two halves."""
    is_huge = abs(z.real) > (format_of(z.real).bias - 1) * math.log(2)
    x = where(is_huge, z.real * 0.5, z.real)
    first, second = own(context, x), other(context, x)
    real = _kept_infinite(first, _times(first, trigonometric.cos(context, z.imag)))
    parts = Parts(real, _times(second, trigonometric.sin(context, z.imag)))
    return parts.each(lambda part: where(is_huge & part.differs(0), part * (abs(first) * 2), part))


def tanh(context: MathContext, z: Parts) -> Parts:
    """Kahan's formula. Past a limit the real part stays 1, and the other only decays."""
    limit = 12 if context.dtype == FLOAT32 else 24
    s = exponential.sinh(context, copysign(at_most(abs(z.real), limit), z.real))
    t = trigonometric.tan(context, z.imag)
    secant_square = muladd(t, t, 1)
    divisor = muladd(secant_square * s, s, 1)
    real = where(
        abs(z.real) > limit, copysign(1, s), secant_square * s * call("sqrt", muladd(s, s, 1)) / divisor
    )
    decay = exponential.exp(context, at_most((limit - abs(z.real)) * 2, 0))
    return Parts(where(s.equals(0), s, real), where(t.equals(0), t, _times(t / divisor, decay)))


def arcsin(context: MathContext, z: Parts) -> Parts:
    (x, _), below, above, height = _kahan_terms(context, z)
    run = below.real * above.real - below.imag * above.imag
    return Parts(trigonometric.atan2(context, x, run), copysign(height, z.imag))


def arccos(context: MathContext, z: Parts) -> Parts:
    _, below, above, height = _kahan_terms(context, z)
    return Parts(trigonometric.atan2(context, below.real, above.real) * 2, -copysign(height, z.imag))


def arccosh(context: MathContext, z: Parts) -> Parts:
    angle, height = arccos(context, z)
    return Parts(abs(height), copysign(angle, z.imag))


def _kahan_terms(context: MathContext, z: Parts) -> tuple[Parts, Parts, Parts, Lane]:
    """`z`, scaled down if it is huge; `sqrt(1 - z)` and `sqrt(1 + z)` of that; and `|imag(arcsin(z))|`."""
    most = 2.0 ** (format_of(z.real).bias - 4)
    is_huge = exceeds(z.larger, most)
    scaled = z.scaled(where(z.is_infinite, 0, where(is_huge, 2.0**-8, z.real.like(1))))
    a, b = z.each(lambda part, other: where(abs(part).equals(math.inf), copysign(most, part), other), scaled)
    below, above = sqrt(context, Parts(1 - a, -b)), sqrt(context, Parts(1 + a, b))
    height = abs(logarithm.arcsinh(context, below.real * above.imag - below.imag * above.real))
    height = where(z.is_infinite, math.inf, where(is_huge, height + 8 * math.log(2), height))
    return Parts(a, b), below, above, height


def arctanh(context: MathContext, z: Parts) -> Parts:
    """A quarter of `log1p(4 x / |1 - z|**2)`, and half of the angle of `(1 + z) conj(1 - z)`."""
    x, y = abs(z.real), z.imag
    distance = powers.hypot(context, 1 - x, y)
    is_close = distance < 2.0**-54  # where the quotient could overflow, and the 1 beside it is lost
    close = (math.log(2) - logarithm.log(context, distance)) * 0.5
    grown = rarely(is_close, close, logarithm.log1p(context, x / distance / distance * 4) * 0.25)
    angle = trigonometric.atan2(context, y, muladd(-y, y, (1 - x) * (1 + x)) * 0.5) * 0.5
    is_endless = z.is_infinite & y.equals(y)
    return Parts(
        copysign(where(z.is_infinite, 0, grown), z.real), where(is_endless, copysign(math.pi / 2, y), angle)
    )


def _by_parts(operation: Callable[..., Lane]) -> Function:
    return lambda context, z, *others: z.each(operation, *others)


def _in_base(base: float) -> Function:
    return lambda context, z: log(context, z).scaled(1 / math.log(base))


def _swapped(function: Function) -> Function:
    return lambda context, z: function(context, z.swapped).swapped


# What a Binary or a Call of complex numbers expands to.
OPERATIONS: dict[str, Function] = {
    Op.ADD: _by_parts(operator.add),
    Op.SUB: _by_parts(operator.sub),
    Op.MUL: multiply,
    Op.DIV: divide,
    "muladd": multiply_add,
    "negative": _by_parts(operator.neg),
    "conjugate": lambda context, z: Parts(z.real, -z.imag),
    "rint": lambda context, z: z.each(functools.partial(rounding.rint, context)),
    "sign": sign,
    "sqrt": sqrt,
    "pow": power,
    "exp": exp,
    "exp2": exp2,
    "expm1": expm1,
    "log": log,
    "log2": _in_base(2),
    "log10": _in_base(10),
    "log1p": log1p,
    "sinh": sinh,
    "cosh": cosh,
    "tanh": tanh,
    "sin": _swapped(sinh),
    "cos": lambda context, z: cosh(context, Parts(-z.imag, z.real)),
    "tan": _swapped(tanh),
    "arcsin": arcsin,
    "arccos": arccos,
    "arctan": _swapped(arctanh),
    "arcsinh": _swapped(arcsin),
    "arccosh": arccosh,
    "arctanh": arctanh,
}


def parts_of(z: Expr) -> Parts:
    match z:
        case Call("complex", (real, imag)):
            return Parts(Lane(real), Lane(imag))
        case Complex(value, dtype):
            return Parts(constant(value.real, dtype.part), constant(value.imag, dtype.part))
    return Parts(call("real", Lane(z)), call("imag", Lane(z)))


def joined(parts: Parts) -> Expr:
    match parts.real.node, parts.imag.node:
        case Call("real", (z,)), Call("imag", (same,)) if z is same:
            return z
    return call("complex", *parts).node


def expand_complex(node: IRNode, target: Target) -> IRNode:
    """Expand one node whose children are expanded already, so that a complex one is only read or joined."""
    match node:
        case Call("real" | "imag" as name, (z,)):
            return parts_of(z)[name == "imag"].node
        case Binary(Op.EQ | Op.NE as op, z, w) if z.dtype.is_complex:
            real, imag = parts_of(z).each(Lane.equals if op is Op.EQ else Lane.differs, parts_of(w))
            return (real & imag if op is Op.EQ else real | imag).node
        case Expr(dtype=dtype) if not dtype.is_complex:
            return node
        case Binary(name) | Call(name) if name != "complex":
            operands = [parts_of(cast(Expr, each)) for each in node.children]
            return joined(OPERATIONS[name](MathContext(node.dtype.part, target), *operands))
        case Cast(dtype, value) if value.dtype.is_complex:
            return joined(parts_of(value).each(lambda part: part.astype(dtype.part)))
        case Cast(dtype, value):
            return joined(Parts(Lane(value).astype(dtype.part), constant(0, dtype.part)))
        case Select(condition, then, otherwise, rare):
            choose = functools.partial(rarely if rare else where, Lane(condition))
            return joined(parts_of(then).each(choose, parts_of(otherwise)))
        case Complex():
            return joined(parts_of(node))
    return node
